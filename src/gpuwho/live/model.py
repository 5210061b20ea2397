"""What a snapshot is made of. Attributes are named as in the JSON; None means unknown."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import Any, Literal

    from gpuwho.devices import Device
    from gpuwho.live.runtime.job import Job
    from gpuwho.live.runtime.slurm_jobs import SlurmJob
    from gpuwho.procs.table import Record

    State = Literal["free", "busy", "unknown"]


class _Value:
    __slots__ = ()
    _json_keys: tuple[str, ...]
    _detail_keys: tuple[str, ...] = ()
    has_details = False
    """Internal. Without details their attributes are None, and the JSON lacks their keys."""

    def _keys(self) -> tuple[str, ...]:
        return self._json_keys + self._detail_keys * self.has_details

    def to_dict(self) -> "dict[str, Any]":
        """The same data as `gpuwho --json` prints."""
        fields = {key: getattr(self, key) for key in self._keys()}
        for key, value in fields.items():
            if isinstance(value, list):
                fields[key] = [item if type(item) is int else item.to_dict() for item in value]
            elif isinstance(value, tuple):
                fields[key] = list(value)
        return fields

    def _fill(self, fields: "dict[str, Any]") -> None:
        if any(key in fields for key in self._detail_keys):
            vars(self)["has_details"] = True
        for key in self._keys():
            setattr(self, key, fields.get(key))

    def __repr__(self) -> str:
        fields = ", ".join([f"{key}={getattr(self, key)!r}" for key in self._keys()])
        return f"{type(self).__name__}({fields})"


class Process(_Value):
    """One compute process on one GPU."""

    _json_keys: tuple[str, ...] = ("pid", "uid", "user", "mem", "start", "uptime_s", "cmd", "mig")
    _json_keys += ("owner", "guess", "evidence", "access", "job", "container")
    __slots__ = (*_json_keys, "record", "__dict__")
    _json_keys += ("idle_s",)
    _detail_keys = ("util", "cpu_percent", "cpu_s", "host_mem")

    idle_s: int | None = None
    """For how long the resident collector has seen it do no work on this GPU."""
    util: int | None = None
    """Its own utilization of this GPU in the last two seconds, in percent."""
    cpu_percent: float | None = None
    cpu_s: float | None = None
    host_mem: int | None = None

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

    _json_keys = ("id", "uid", "user", "label", "since")
    __slots__ = (*_json_keys, "is_moving", "is_adopted")

    def __init__(self, job: "Job", user: str) -> None:
        self.id: str = job.public_id
        self.uid: int = job.uid
        self.user: str = user
        self.label: str = job.label
        self.since: int = int(job.since)
        """Epoch seconds."""
        self.is_moving = job.parking is not None
        """Internal: it is being parked, or is coming back."""
        self.is_adopted = job.is_adopted
        """Internal: it is no job, but a process from outside the queue that is being moved."""


class Parked(_Value):
    """A process whose GPU state is in host memory, or is on its way there or back."""

    _json_keys: tuple[str, ...] = ("id", "uid", "user", "label", "cmd")
    _json_keys += ("step", "pid", "by", "since", "bytes", "progress", "wants_back", "attended", "trouble")
    __slots__ = _json_keys

    id: str
    """What `gpuwho unpark` takes."""
    uid: int
    user: str
    label: str
    cmd: str
    step: "Literal['parking', 'parked', 'returning', 'failed']"
    pid: int
    by: str | None
    """Who parked it. None: the queue."""
    since: int
    bytes: int
    progress: float | None
    """From 0 to 1, while it moves."""
    wants_back: bool
    """Whether it comes back with nobody asking."""
    attended: bool
    """Whether the process that is to bring it back lives."""
    trouble: str | None

    def __init__(self, fields: "dict[str, Any]") -> None:
        self._fill(fields)


class Gpu(_Value):
    """One card. Memory is in bytes."""

    _json_keys: tuple[str, ...] = (
        *("index", "name", "uuid", "state", "reason", "util"),
        *("mem_used", "mem_total", "mem_free", "mem_reserved", "mem_unattributed", "mig", "procs", "leases"),
        *("failing", "drained", "kept_for", "vendor", "slices", "parked"),
    )
    __slots__ = (*_json_keys, "device", "ignored", "listed", "mem_available", "ecc_uncorrected", "__dict__")
    _detail_keys = (
        *("temperature_c", "power_w", "power_limit_w"),
        *("sm_clock_mhz", "mem_clock_mhz", "fan_percent", "throttled", "unavailable"),
    )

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
    vendor: str
    """nvidia or amd."""
    slices: "list[Slice]"
    """Empty unless MIG is on. Their processes are in `procs` too."""
    parked: list[Parked]
    """The processes that were parked from this card. They do not make it busy."""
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
    slurm_jobs: "tuple[SlurmJob, ...]" = ()
    """Internal: the jobs that Slurm has given this card to."""
    has_other_slices = False
    """Internal: whether `slices` has only those that were named."""
    filtered_out = 0
    """How many processes were left out for being other users'."""

    temperature_c: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    sm_clock_mhz: int | None = None
    mem_clock_mhz: int | None = None
    fan_percent: int | None = None
    throttled: tuple[str, ...] | None = None
    """Why its clocks are held down."""
    unavailable: dict[str, str] | None = None
    """On an AMD card, why each unknown figure is, by its name."""

    def _keys(self) -> tuple[str, ...]:
        return super()._keys() + ("filtered_out",) * bool(self.filtered_out)

    @property
    def label(self) -> str:
        """What users see and type: 0 for a card, 0:2 for a slice of it."""
        return str(self.index)

    @property
    def units(self) -> "Sequence[Gpu]":
        """What a job can be on: the card's slices, or else the card."""
        return self.slices or [self]

    def utils_from(self, worked: dict[int, float] | None) -> dict[int, float]:
        """Internal: each process's utilization where it is known, given that of those that did some work."""
        # A daemon's clients look idle, because their work is put down to the daemon.
        if worked is None or any(process.record.is_daemon for process in self.ignored):
            return worked or {}
        # Of several that work, the driver often names one alone, and puts the whole card's work down to it.
        idle = [each.pid for each in self.procs + self.ignored if not worked or each.record.is_at_rest()]
        return dict.fromkeys(idle, 0.0) | worked


class Slice(Gpu):
    """One MIG slice. Its `index` and `vendor` are its card's, and its `util` is never known."""

    _json_keys = (
        *("slot", "uuid", "profile", "share", "state", "reason", "util"),
        *("mem_used", "mem_total", "mem_free", "mem_reserved", "mem_unattributed", "pids", "leases"),
        *("failing", "drained", "kept_for"),
    )
    __slots__ = ("slot", "profile", "share")

    slot: int
    """Its number on its card."""
    profile: str | None
    """Such as 3g.40gb."""
    share: float | None
    """Of the card's compute."""

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.procs]

    @property
    def label(self) -> str:
        return f"{self.index}:{self.slot}"

    def name_after(self, card: Gpu) -> None:
        """Internal."""
        self.index, self.vendor, self.mig = card.index, card.vendor, True
        self.name = f"{card.name} MIG {self.profile or 'slice'}"


def with_slices(gpus: "Sequence[Gpu]") -> list[Gpu]:
    """Each card, followed by its slices."""
    return [each for gpu in gpus for each in (gpu, *gpu.slices)]


def _slice_from(fields: "dict[str, Any]", card: Gpu) -> Slice:
    part, pids = Slice(), set(fields["pids"])
    for key in set(Slice._json_keys) - {"pids"}:
        setattr(part, key, fields.get(key))
    part.name_after(card)
    part.parked = []
    part.procs, part.slices = [process for process in card.procs if process.pid in pids], []
    return part


class Snapshot(_Value):
    """Every GPU at one moment."""

    __slots__ = _json_keys = ("t", "gpus", "waiting")

    def __init__(self, t: int, gpus: list[Gpu], waiting: int | None = None) -> None:
        self.t: int = t
        """Epoch seconds."""
        self.gpus: list[Gpu] = gpus
        self.waiting: int | None = waiting
        """How many jobs wait for a GPU in the queue."""

    @staticmethod
    def from_dict(document: "dict[str, Any]") -> "Snapshot":
        """Internal: another server's snapshot, for showing. It has no devices and no records."""
        gpus = [Gpu() for _ in document["gpus"]]
        for gpu, fields in zip(gpus, document["gpus"], strict=True):
            gpu._fill(fields)
            gpu.vendor = gpu.vendor or "nvidia"
            gpu.procs = [Process.__new__(Process) for _ in fields["procs"]]
            for process, process_fields in zip(gpu.procs, fields["procs"], strict=True):
                process._fill(process_fields)
            gpu.parked = [Parked(each) for each in fields.get("parked") or ()]
            gpu.slices = [_slice_from(each, gpu) for each in fields.get("slices") or ()]
            for unit, unit_fields in zip(with_slices([gpu]), [fields, *(fields.get("slices") or ())], strict=True):
                unit.mem_available, unit.listed = unit.mem_free, not (unit.slices and "cannot be read" in unit.reason)
                unit.filtered_out = unit_fields.get("filtered_out", 0)
                unit.leases = [Lease.__new__(Lease) for _ in unit_fields["leases"]]
                for lease, lease_fields in zip(unit.leases, unit_fields["leases"], strict=True):
                    lease._fill(lease_fields)
        return Snapshot(document["t"], gpus, document["waiting"])

    def keep_users(self, users: "Collection[str]") -> None:
        """Internal: leaves out the processes of other owners, names and uids. The cards' states stay as they are."""
        for gpu in with_slices(self.gpus):
            kept = [each for each in gpu.procs if each.owner in users or each.user in users or str(each.uid) in users]
            gpu.procs, gpu.filtered_out = kept, gpu.filtered_out + len(gpu.procs) - len(kept)
            gpu.parked = [each for each in gpu.parked if each.user in users or str(each.uid) in users]


def short_name(name: str) -> str:
    for brand in ("NVIDIA ", "GeForce ", "Tesla ", "AMD "):
        name = name.removeprefix(brand)
    return name
