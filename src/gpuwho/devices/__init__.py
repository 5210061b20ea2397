"""The cards, and the back ends that read them. Vendors' codes, variables and bindings go no further than here."""

import posix
from time import monotonic

from gpuwho import places
from gpuwho.errors import InputError
from gpuwho.units import is_digits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from gpuwho.devices.interface import Backend
    from gpuwho.devices.nvidia.checkpoint import Checkpointer
    from gpuwho.settings import Settings


class Device:
    """One card, or a part of one. It is known by its `id`; the `index` is only for display and for typing."""

    __slots__ = ("id", "index", "model", "mem_total", "vendor", "parent", "slot", "profile", "share", "instance")

    def __init__(
        self,
        id: str | None,  # noqa: A002
        index: int,
        model: str | None = None,
        mem_total: int | None = None,
        vendor: str = "nvidia",
        parent: str | None = None,
        slot: int | None = None,
        profile: str | None = None,
        share: float | None = 1.0,
        instance: int | None = None,
    ) -> None:
        self.id = id
        """The UUID. None, like the model, where the card cannot be reached."""
        self.index = index
        self.model = model
        self.mem_total = mem_total
        """In bytes."""
        self.vendor = vendor
        self.parent = parent
        """The id of the card that this is a part of. A slice has its card's index and model."""
        self.slot = slot
        """A slice's number on its card."""
        self.profile = profile
        self.share = share
        """Of the card's compute: 3/7 for a 3g.40gb. None: unknown."""
        self.instance = instance
        """Slices of one card that have the same instance share their memory."""

    @property
    def label(self) -> str:
        """What users see and type: 0 for a card, 0:2 for a slice of it."""
        return str(self.index) if self.slot is None else f"{self.index}:{self.slot}"

    @property
    def key(self) -> str:
        """The id, or a stand-in while there is none."""
        return self.id or f"unknown-{self.label}"

    def is_same(self, other: "Device") -> bool:
        """A card that cannot be reached has no id, and then only its index is left to go by."""
        return self.id == other.id if self.id and other.id else self.label == other.label

    def may_share_memory(self, other: "Device") -> bool:
        """Of one card's slices. If the driver gives no instances, any two such as 1c.3g.40gb and 2c.3g.40gb may."""
        if self.instance is not None and other.instance is not None:
            return self.instance == other.instance
        own, others = [(each.profile or "").partition("c.")[2] for each in (self, other)]
        return self is other or (bool(own) and own == others)

    def id_starts_with(self, text: str) -> bool:
        return bool(text) and (self.id or "").lower().startswith(text.lower())


def select(names: "Iterable[int | str]", devices: "Sequence[Device]") -> list[Device]:
    """The devices that labels, ids or the starts of ids name: each once, in the order of `devices`.

    That is all the cards, and any of their slices.
    """
    named = [_named(name, devices) for name in names]
    return [device for device in devices if device in named]


def _named(name: int | str, devices: "Sequence[Device]") -> Device:
    if isinstance(name, int) or is_digits(name):
        cards = [device for device in devices if device.slot is None]
        index, count = int(name), len(cards)
        if not 0 <= index < count:
            present = f"GPUs 0 to {count - 1}" if count > 1 else "only GPU 0" if count else "none"
            raise InputError(f"there is no GPU {index}: this machine has {present}")
        return cards[index]
    matches = [d for d in devices if name in (d.id, d.label)] or [d for d in devices if d.id_starts_with(name)]
    if not matches and ":" in name:
        labels = ", ".join([device.label for device in devices if device.slot is not None])
        raise InputError(f"there is no slice {name:.80}: this machine has {labels or 'none'}")
    if len(matches) != 1:
        raise InputError(f"{name!r:.80} is the index or UUID of {'several GPUs' if matches else 'no GPU'} here")
    return matches[0]


# Looking for a library that is not there is slow, so once AMD's cards have taken its place that holds for a while.
_AMD_CHOICE_LIFE_S = 1.0
# While only AMD's cards count: on what grounds, and until when that need not be checked.
_amd_choice: tuple[object, float] | None = None


def backend(settings: "Settings | None" = None) -> "Backend":
    """That of the cards which count. Without `devices.vendors`, AMD's count only where NVIDIA's is not installed."""
    global _amd_choice
    if settings is None:
        from gpuwho.settings import salvage_settings

        settings = salvage_settings()[0]
    vendors = settings.vendors
    if _counts_only_amd(vendors):
        import gpuwho.devices.amd

        return gpuwho.devices.amd
    if _amd_choice:
        _amd_choice = None
        ask_ahead()  # in place of any answer from before AMD's cards were chosen
    if "amd" in vendors:
        import gpuwho.devices.mixed

        return gpuwho.devices.mixed
    import gpuwho.devices.nvidia

    return gpuwho.devices.nvidia


def _counts_only_amd(vendors: tuple[str, ...]) -> bool:
    global _amd_choice
    import gpuwho._native

    if vendors == ("nvidia",) or (vendors != ("amd",) and gpuwho._native.driver_started()):
        return False
    root = places.sys_root()
    if _amd_choice and _amd_choice[0] == (vendors, root) and monotonic() < _amd_choice[1]:
        return True
    if vendors != ("amd",):
        # The module stays loaded while an upgrade replaces the library, and shows in a container that lacks it.
        if posix.access(f"{root}/module/nvidia", posix.F_OK) or not posix.access(f"{root}/class/drm", posix.F_OK):
            return False
        if gpuwho._native.is_library_installed(b"libnvidia-ml.so.1"):
            return False
        from gpuwho.devices.amd import has_cards

        if not has_cards():
            return False
    _amd_choice = (vendors, root), monotonic() + _AMD_CHOICE_LIFE_S
    return True


def checkpointer(pid: int, is_persistent: bool, is_alive: "Callable[[], bool]") -> "Checkpointer":
    """Moves that process's GPU state to host memory and back. Only NVIDIA's driver can."""
    from gpuwho.devices.nvidia.checkpoint import Checkpointer

    return Checkpointer(pid, is_persistent, is_alive)


def ask_ahead(with_details: bool = False) -> None:
    """Begin this thread's next `Backend.read` now, so that NVIDIA's driver starts while the caller imports."""
    import gpuwho._native

    if not _amd_choice:
        gpuwho._native.ask_ahead(with_details)
