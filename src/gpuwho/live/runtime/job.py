"""A job of the queue, and the keys that it is stored under. docs/formats.md describes them."""

from gpuwho import kvlines
from gpuwho.live.runtime.parking import MARGIN_BYTES, REASON_LIMIT, Parking, parse_parking

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from gpuwho.devices import Device
    from gpuwho.live.model import Gpu

    State = Literal["waiting", "claimed", "held", "lent", "parked", "done"]
    Ending = Literal["exited", "signalled", "stopped", "lost"]

CLASSES = ("interactive", "normal", "bench", "background")
LABEL_LIMIT = 64
COMMAND_LIMIT = 1024
STOPPED_EXIT_CODE = 124
NEVER = float("inf")

# A process's pid and start ticks.
Identity = tuple[int, int]

_LIVE_STATES: "tuple[State, ...]" = ("waiting", "claimed", "held", "lent", "parked")


class Result:
    """How a job ended. `lost`: its wrapper was killed, or the machine went down, so nobody saw the end."""

    def __init__(self, ending: "Ending", number: int | None = None, why: str | None = None) -> None:
        self.ending, self.why = ending, why
        self.number = number
        """The command's exit code, or the signal that ended it."""

    @property
    def exit_code(self) -> int | None:
        """That of `gpuwho run`."""
        if self.ending == "stopped":
            return STOPPED_EXIT_CODE
        return None if self.number is None else self.number + 128 * (self.ending == "signalled")

    def to_fields(self) -> dict[str, object]:
        signal = self.number if self.ending == "signalled" else None
        return {"result": self.ending, "exit": self.exit_code, "signal": signal, "stopped": self.why}


def parse_result(fields: dict[str, str]) -> Result:
    """Raises KeyError or ValueError. 0.2.0 wrote no `result`."""
    if fields.get("result") == "lost":
        return Result("lost")
    if "stopped" in fields:
        return Result("stopped", why=fields["stopped"][:COMMAND_LIMIT])
    if "signal" in fields:
        return Result("signalled", int(kvlines.number(fields["signal"])))
    return Result("exited", int(kvlines.number(fields["exit"])))


class Job:
    """waiting → claimed → held → done. From held it may go to lent or parked, and then back through claimed.

    Times are epoch seconds.
    """

    label = ""
    job_class = "normal"
    cmd = ""
    arrived = 0.0
    count = 1
    """How many GPUs it needs."""
    among: tuple[str, ...] = ()
    """The ids that it may use; none means any."""
    vram = 0
    profile = ""
    """Of the slice that it needs."""
    any_kind = False
    """Its waiter can take a slice, or another vendor's card. 0.2.0 knows only NVIDIA's whole cards."""
    budget_s = time_s = 0.0
    task = ""
    """If it was submitted: the id that users know it by. Each attempt has an `id` of its own."""
    name = ""
    submitted = 0.0
    more = 0
    """How many further tasks of its sweep could start with it."""
    in_process = False
    """It is a `gpuwho.lease`: the user's own program is both wrapper and command."""
    is_preemptible = False
    is_adopted = False
    """It is a process from outside the queue, and is a job only while it is parked. It has no wrapper."""
    tag = 0
    """What its processes bear: see procs/tags.py."""
    window = ""
    """A digest of the id of its job window."""
    rules = ""
    """A digest of how its ignore rules and settings were chosen. Jobs with the same one see the cards alike."""
    wrapper: Identity = (0, 0)

    state: "State" = "waiting"
    gpus: tuple[str, ...] = ()
    share = 1.0
    """How much of a card each of those is."""
    claimed = 0.0
    """Seconds since boot."""
    since = 0.0
    """When the present hold, loan or wait to return began."""
    held_s = 0.0
    """Over its earlier holds."""
    command: Identity | None = None
    ending = False
    """Its command is over or being stopped, and the wrapper is seeing to the rest of its processes."""
    stopping = 0
    """While it is being stopped: its command's pid."""
    has_outlived_command = False
    """As a reader found. Not stored."""
    peak_bytes = 0
    """The most that it has been seen to use on each of its cards."""

    parking: Parking | None = None
    """From before it moves off its card until it is back. It holds its lane while it moves."""
    parkings = 0
    parked_s = 0.0
    """Over its earlier parkings, moves included."""
    parkable_at = 0.0
    """The queue does not park it before this."""
    refusal = ""
    """Why it could not be parked, when that was last tried."""
    refused_at = 0.0

    pids: tuple[int, ...] = ()
    """Those of its processes that were seen on its cards. Stored with its result."""

    result: Result | None = None
    ended = 0.0

    def __init__(self, job_id: str, uid: int) -> None:
        self.id, self.uid = job_id, uid

    @property
    def public_id(self) -> str:
        return self.task or self.id

    @property
    def limit_s(self) -> float:
        """The time with its lanes after which it is stopped."""
        return min(self.time_s or NEVER, 2 * self.budget_s or NEVER)

    @property
    def needed_bytes(self) -> int:
        """On each of its cards."""
        return (
            max(self.vram, self.parking.gpu_bytes + MARGIN_BYTES) if self.parking and self.parking.is_out else self.vram
        )

    def is_on(self, device: "Device") -> bool:
        """A job that was granted a card before it was partitioned could be on any of the slices."""
        return (device.key in self.gpus or device.parent in self.gpus) and self.state != "parked"

    def unlisted_bytes(self, gpu: "Gpu") -> int:
        """The card's unattributed memory that is this job's: the driver does not list a process that it is moving."""
        if not (parking := self.parking) or (parking.is_out and not parking.is_restoring) or not self.is_on(gpu.device):
            return 0
        is_listed = any(process.pid == parking.process[0] for process in gpu.procs + gpu.ignored)
        return 0 if is_listed else min(gpu.mem_unattributed or 0, parking.gpu_bytes)

    def copy(self) -> "Job":
        job = Job(self.id, self.uid)
        vars(job).update(vars(self))
        return job

    def entering(self, state: "State", now: float) -> "Job":
        job = self.copy()
        job.state, job.since = state, now
        job.held_s += max(now - self.since, 1e-3) if self.state == "held" and not self.parking else 0
        return job

    def finished(self, result: Result, now: float) -> "Job":
        job = self.copy()
        job.state, job.result, job.ended = "done", result, now
        return job

    def wrapper_fields(self) -> dict[str, object]:
        """What the wrapper may add to a lease, whose other keys belong to whoever claims or lends."""
        fields: dict[str, object] = {"pid": self.wrapper[0], "ticks": self.wrapper[1], "peak": self.peak_bytes or None}
        # 0.2.0 takes a job for over once the process in `job_pid` is.
        if watched := self.wrapper if self.ending else self.command:
            fields |= {"job_pid": watched[0], "job_ticks": watched[1], "ending": int(self.ending) or None}
        return fields | {"stopping": self.stopping or None}

    def parking_fields(self) -> dict[str, object]:
        """What stays in the lease after a parking, or after a refusal."""
        fields: dict[str, object] = {"parkings": self.parkings, "parked_s": self.parked_s}
        fields |= {"parkable_at": self.parkable_at, "refusal": self.refusal[:REASON_LIMIT]}
        return fields | {"refused_at": self.refused_at} if self.parkings or self.refused_at else {}

    def to_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "v": 1,
            "id": self.id,
            "label": self.label,
            "job_class": self.job_class,
            "cmd": self.cmd,
            "arrived": self.arrived,
            "count": self.count,
            # With the profile among its cards, 0.2.0 offers it no whole card.
            "among": (self.profile, *self.among) if self.profile else self.among or None,
            "profile": self.profile or None,
            "any_kind": int(self.any_kind) or None,
            "vram": min(self.vram, int(kvlines.LARGEST)) or None,
            "budget_s": float(self.budget_s) or None,
            "time_s": float(self.time_s) or None,
            "task": self.task or None,
            "name": self.name or None,
            "submitted": self.submitted or None,
            "more": self.more or None,
            "in_process": int(self.in_process) or None,
            "preemptible": int(self.is_preemptible) or None,
            "adopted": int(self.is_adopted) or None,
            "tag": self.tag or None,
            "window": self.window or None,
            "rules": self.rules or None,
        }
        if self.state != "waiting":
            # 0.2.0 can mistake a confirmed claim for a void one, so to it a claim is a hold.
            state, unconfirmed = ("held", 1) if self.state == "claimed" else (self.state, None)
            fields |= {"state": state, "unconfirmed": unconfirmed, "gpus": self.gpus, "claimed": self.claimed}
            fields |= {"since": self.since, "held_s": self.held_s, "share": stored_share(self.share)}
            fields |= self.parking_fields() | (self.parking.to_fields() if self.parking else {})
        return fields | self.wrapper_fields()


# Appended to a claim, this makes it a hold.
CONFIRMATION: dict[str, object] = {"unconfirmed": 0}


def _number(text: str) -> float:
    """0.2.0 wrote budgets too large for `kvlines.number`, and such a job holds its lane like any other."""
    if not (value := float(text)) >= 0:
        raise ValueError(f"{text} is out of range")
    return value if value < kvlines.LARGEST else kvlines.LARGEST


def stored_share(share: float) -> str | None:
    """With all its digits, so that sevenths add up."""
    return None if share == 1 else repr(share)


def parse_share(fields: dict[str, str]) -> float:
    return min(_number(fields.get("share", "1")), 1.0)


def parse_job(fields: dict[str, str], uid: int) -> Job | None:
    """None for fields that make no sense."""
    get, job = fields.get, Job(fields.get("id", ""), uid)
    try:
        job.arrived, job.count = _number(get("arrived", "0")), int(_number(get("count", "1")))
        job.vram, job.budget_s = int(_number(get("vram", "0"))), _number(get("budget_s", "0"))
        job.wrapper, job.tag = (int(_number(get("pid", "0"))), int(_number(get("ticks", "0")))), int(get("tag", "0"))
        job.time_s, job.in_process = _number(get("time_s", "0")), "in_process" in fields
        if "submitted" in fields:
            job.submitted, job.more = _number(fields["submitted"]), int(_number(get("more", "0")))
            job.task, job.name = get("task", "")[:LABEL_LIMIT], get("name", "")[:LABEL_LIMIT]
        job.state = _LIVE_STATES[
            _LIVE_STATES.index("claimed" if get("unconfirmed") == "1" else get("state", "waiting"))
        ]
        if command_pid := int(_number(get("job_pid", "0"))):
            job.command, job.ending = (command_pid, int(_number(get("job_ticks", "0")))), "ending" in fields
            job.stopping = int(_number(get("stopping", "0")))
        if job.state != "waiting":
            job.claimed, job.since = _number(get("claimed", "0")), _number(get("since", "0"))
            job.held_s, job.peak_bytes = _number(get("held_s", "0")), int(_number(get("peak", "0")))
            job.gpus, job.share = tuple(kvlines.items(get("gpus", ""))), parse_share(fields)
            job.parking = parse_parking(fields) if "park_pid" in fields else None
        if "parkings" in fields:
            job.parkings, job.parked_s = int(_number(fields["parkings"])), _number(fields["parked_s"])
            job.parkable_at, job.refused_at = _number(fields["parkable_at"]), _number(fields["refused_at"])
            job.refusal = fields["refusal"][:REASON_LIMIT]
    except (KeyError, ValueError):
        return None
    job.label, job.cmd = get("label", "")[:LABEL_LIMIT], get("cmd", "")[:COMMAND_LIMIT]
    job.job_class, job.among = get("job_class", "normal"), tuple(kvlines.items(get("among", "")))
    job.profile, job.any_kind = get("profile", "")[:LABEL_LIMIT], "any_kind" in fields
    job.among = job.among[bool(job.profile) :]
    job.window, job.rules = get("window", ""), get("rules", "")
    job.is_preemptible, job.is_adopted = "preemptible" in fields, "adopted" in fields
    if job.state == "parked" and not (job.parking and job.command):
        return None
    is_named = get("v") == "1" and job.id.isalnum() and len(job.id) <= 32
    is_sound = job.job_class in CLASSES and job.count >= 1 and max(job.wrapper[0], command_pid) < 1 << 31
    return job if is_named and is_sound else None
