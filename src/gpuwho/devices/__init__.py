"""The cards, and the back ends that read them. Vendors' codes, variables and bindings go no further than here."""


class Device:
    """One card, or a part of one. It is known by its `id`; the `index` is only for display and for typing."""

    __slots__ = ("id", "index", "model", "mem_total", "vendor", "parent")

    def __init__(
        self,
        id: str | None,  # noqa: A002
        index: int,
        model: str | None = None,
        mem_total: int | None = None,
        vendor: str = "nvidia",
        parent: str | None = None,
    ) -> None:
        self.id = id
        """The UUID. None, like the model, where the card cannot be reached."""
        self.index = index
        self.model = model
        self.mem_total = mem_total
        """In bytes."""
        self.vendor = vendor
        self.parent = parent
        """The id of the card that this is a part of."""
