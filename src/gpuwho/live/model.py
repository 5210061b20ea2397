"""What a snapshot is made of. Attributes are named as in the JSON; None means unknown."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from gpuwho.devices import Device
    from gpuwho.live.runtime.job import Job
    from gpuwho.procs.table import Record

    State = Literal["free", "busy", "unknown"]


class _Value:
    __slots__ = ()
    _json_keys: tuple[str, ...]

    def to_dict(self) -> "dict[str, Any]":
        """The same data as `gpuwho --json` prints."""
        fields = {key: getattr(self, key) for key in self._json_keys}
        for key, value in fields.items():
            if isinstance(value, list):
                fields[key] = [item.to_dict() for item in value]
        return fields

    def __repr__(self) -> str:
        fields = ", ".join([f"{key}={getattr(self, key)!r}" for key in self._json_keys])
        return f"{type(self).__name__}({fields})"


class Process(_Value):
    """One compute process on one GPU."""

    _json_keys: tuple[str, ...] = ("pid", "uid", "user", "mem", "start", "uptime_s", "cmd", "mig")
    _json_keys += ("owner", "guess", "evidence", "access", "job", "container")
    __slots__ = (*_json_keys, "record")

    def __init__(self, record: "Record", mem: int | None, mig: bool, now: int) -> None:
        self.pid: int = record.pid
        self.uid: int = record.uid
        """The real uid; -1 if the process cannot be read."""
        self.user: str = record.user
        self.mem: int | None = mem
        """GPU memory, in bytes."""
        self.start: int = record.start
        """Epoch seconds; 0 if the process cannot be read."""
        self.uptime_s: int = now - record.start if 0 < record.start < now else 0
        self.cmd: str = record.cmd
        """As the process wrote it: it may hold control characters."""
        self.mig: bool = mig
        attribution = record.attribution
        self.owner: str = attribution.owner
        """The person behind it, who need not be `user`."""
        self.guess: bool = attribution.guess
        """Whether `owner` rests on something that a user could have forged."""
        self.evidence: str = attribution.evidence
        self.access: str = attribution.access
        """shell, slurm, jupyter, container, service or unknown."""
        self.job: str | None = attribution.job
        self.container: str | None = attribution.container
        self.record = record
        """Internal."""


class Lease(_Value):
    """A job of the queue that has been granted a GPU."""

    __slots__ = _json_keys = ("id", "uid", "user", "label", "since")

    def __init__(self, job: "Job", user: str) -> None:
        self.id: str = job.public_id
        self.uid: int = job.uid
        self.user: str = user
        self.label: str = job.label
        self.since: int = int(job.since)
        """Epoch seconds."""


class Gpu(_Value):
    """One card. Memory is in bytes."""

    _json_keys = (
        *("index", "name", "uuid", "state", "reason", "util"),
        *("mem_used", "mem_total", "mem_free", "mem_reserved", "mem_unattributed", "mig", "procs", "leases"),
        *("failing", "drained", "kept_for"),
    )
    __slots__ = (*_json_keys, "device", "ignored", "listed", "mem_available", "ecc_uncorrected")

    index: int
    name: str
    uuid: str | None
    state: "State"
    reason: str
    util: int | None
    """The whole card's utilization now, in percent."""
    mem_used: int | None
    mem_total: int | None
    mem_free: int | None
    mem_reserved: int | None
    mem_unattributed: int | None
    """Used memory that no listed process accounts for."""
    mig: bool
    procs: list[Process]
    leases: list[Lease]
    failing: str | None
    """Why the card is taken to be broken."""
    drained: str | None
    """Who has taken the card out of use, and why."""
    kept_for: str | None
    """The id of the waiting job that the queue is handing the card to, or gathering it for."""
    device: "Device"
    """Internal."""
    mem_available: int | None
    """Internal: `mem_free`, plus the pages that the system keeps on a free card and would give up."""
    ecc_uncorrected: int | None
    """Internal: the errors since the driver was loaded, those that were cleared included."""
    ignored: list[Process]
    """Internal: the processes that rules hide, and the driver's daemons."""
    listed: bool
    """Internal: whether the driver gave a process list that can be trusted."""


class Snapshot(_Value):
    """Every GPU at one moment."""

    __slots__ = _json_keys = ("t", "gpus")

    def __init__(self, t: int, gpus: list[Gpu]) -> None:
        self.t: int = t
        """Epoch seconds."""
        self.gpus: list[Gpu] = gpus


def short_name(name: str) -> str:
    for brand in ("NVIDIA ", "GeForce ", "Tesla "):
        name = name.removeprefix(brand)
    return name
