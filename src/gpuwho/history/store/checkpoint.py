"""What the collector carries from one tick to the next: state.json."""

import os
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import orjson

from gpuwho.errors import GpuwhoError
from gpuwho.history import Line, Warn
from gpuwho.history.store.lines import open_plain, parse_leniently
from gpuwho.history.times import LATEST
from gpuwho.procs.clock import step_between

STATE_NAME = "state.json"
SCHEMA = 1
# The timer ticks each minute, and systemd may let it slip by another.
ONE_SHOT_ALLOWANCE_S = 150.0
_SIZE_LIMIT = 64 << 20


@dataclass(slots=True)
class Who:
    uid: int = -1
    user: str = "unknown"
    cmd: str = ""
    owner: str | None = None
    guess: bool = False
    evidence: str | None = None
    access: str = "unknown"
    job: str | None = None
    container: str | None = None

    def to_line(self) -> Line:
        optional = {"guess": self.guess, "evidence": self.evidence, "job": self.job, "container": self.container}
        line = {"uid": self.uid, "user": self.user, "cmd": self.cmd, "owner": self.owner or self.user}
        return line | {"access": self.access} | {key: value for key, value in optional.items() if value}


@dataclass(slots=True)
class Stay:
    """One process's unbroken time on one GPU, while it is open."""

    gpu: int
    pid: int
    pst: int
    t0: int
    who: Who = field(default_factory=Who)
    id: str = ""
    uuid: str | None = None
    boot: str | None = None
    ticks: int | None = None
    booted: float | None = None
    """The boot time on the clock that `seen` goes by."""
    seen: float = 0.0
    step_s: float = 0.0
    """How far the clock has been stepped since `t0`."""
    latest: float = 0.0
    """The furthest that the clock had got before it was stepped."""
    mem_bytes: int | None = None
    peak_bytes: int | None = None
    sampled: bool = False
    sampled_s: float = 0.0
    util_seconds: float = 0.0
    """Percent times seconds, over `sampled_s`."""

    def __post_init__(self) -> None:
        self.id = self.id or make_stay_id(self.t0, self.gpu, self.pid)
        self.seen = self.seen or self.t0

    def follow_clock(self, booted: float) -> None:
        step_s = step_between(self.booted, booted)
        self.latest = max(self.latest, self.seen) if step_s else self.latest
        self.seen, self.step_s, self.booted = self.seen + step_s, self.step_s + step_s, booted


def make_stay_id(begin: float, gpu: int, pid: int) -> str:
    return f"{int(begin * 1000):x}.{gpu}.{pid}"


@dataclass(slots=True)
class Use:
    """One stay's part of the minute in progress."""

    first: float
    held_s: float = 0.0
    byte_seconds: float | None = None
    peak_bytes: int | None = None
    idle_s: float | None = None


@dataclass(slots=True)
class Minute:
    begin: float
    end: float
    booted: float | None = None
    """Tells it from the same minute lived through again after the clock went back."""
    uses: dict[str, Use] = field(default_factory=dict)


@dataclass(slots=True)
class Blindness:
    since: float
    reason: str


@dataclass(slots=True)
class Checkpoint:
    open: list[Stay] = field(default_factory=list)
    observed_until: float | None = None
    allowance_s: float = ONE_SHOT_ALLOWANCE_S
    """How long after that the next tick may come without leaving a gap."""
    boot: str | None = None
    booted: float | None = None
    minute: Minute | None = None
    blind: dict[str, Blindness] = field(default_factory=dict)
    """By GPU index; the empty key is the whole machine."""
    accounted: dict[str, float] = field(default_factory=dict)
    """By `card/pid`: accounting records that began by then have been dealt with."""
    accounted_before: float = 0.0
    log_warned: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    """The recent files' sizes: what lies beyond was written after this state was."""
    last_lines: dict[str, str] = field(default_factory=dict)
    """What was last added to each, in case it is torn off."""
    server_id: str | None = None
    """A second copy, in case server.json is lost."""
    gauges: str = ""
    """The line of the gauge file that is in progress."""

    def step_to(self, booted: float) -> float:
        """How far the clock was stepped, if this is the boot time now."""
        return step_between(self.booted, booted)

    def follow_clock(self, boot: str | None, booted: float) -> None:
        step_s = self.step_to(booted) if boot == self.boot else 0.0
        if self.observed_until is not None:
            self.observed_until += step_s
        for blindness in self.blind.values():
            blindness.since += step_s
        self.boot, self.booted = boot, booted


class CorruptState(GpuwhoError):
    """state.json cannot be used; the log can stand in for it."""


Stored = TypeVar("Stored")


def _checked(kind: Any, value: Any) -> Any:
    if isinstance(kind, UnionType):
        return None if value is None else _checked(get_args(kind)[0], value)
    if get_origin(kind) is list and isinstance(value, list):
        return [_checked(get_args(kind)[0], item) for item in value]
    if get_origin(kind) is dict and isinstance(value, dict):
        return {key: _checked(get_args(kind)[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return from_line(kind, value)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{value!r:.40} is out of place")


def from_line(kind: type[Stored], line: Line) -> Stored:
    """Raises ValueError or TypeError. Unknown keys are skipped; a stay's `who` is spread among its own keys."""
    known = [f for f in fields(kind) if f.name in line and f.name != "who"]  # type: ignore[arg-type]
    values = {f.name: _checked(f.type, line[f.name]) for f in known}
    if kind is Stay:
        values["who"] = from_line(Who, line)
    return kind(**values)


def _stay_line(stay: Stay) -> Line:
    return {f.name: getattr(stay, f.name) for f in fields(Stay) if f.name != "who"} | stay.who.to_line()


def serialise(checkpoint: Checkpoint) -> bytes:
    document = {"schema": SCHEMA, "last_tick": int(checkpoint.observed_until or 0)}
    document |= {f.name: getattr(checkpoint, f.name) for f in fields(Checkpoint)}
    return orjson.dumps(document | {"open": [_stay_line(stay) for stay in checkpoint.open]}) + b"\n"


def _check_ranges(checkpoint: Checkpoint) -> None:
    moments = [checkpoint.observed_until or 0, *(moment for stay in checkpoint.open for moment in (stay.t0, stay.seen))]
    moments += [blindness.since for blindness in checkpoint.blind.values()]
    moments += [checkpoint.minute.begin, checkpoint.minute.end] if checkpoint.minute else []
    offsets = [
        checkpoint.booted or 0,
        *(x for stay in checkpoint.open for x in (stay.booted or 0, stay.step_s, stay.latest)),
    ]
    if not all(0 <= moment <= LATEST for moment in [*moments, *map(abs, offsets)]):
        raise ValueError("a time is out of range")
    for use in checkpoint.minute.uses.values() if checkpoint.minute else ():
        amounts = use.first, use.byte_seconds or 0, use.peak_bytes or 0, use.idle_s or 0
        if not (0 < use.held_s <= 61 and all(0 <= amount < 1e18 for amount in amounts)):
            raise ValueError("the minute in progress is out of range")
    if min(checkpoint.sizes.values(), default=0) < 0 or not all(name.isprintable() for name in checkpoint.last_lines):
        raise ValueError("a file's size or name is impossible")


def _from_document(document: Line) -> Checkpoint:
    # 0.1.2 may have written this one as a flag or a size; it only saves a repeated warning.
    warned = document.get("log_warned")
    checkpoint = from_line(Checkpoint, document | {"log_warned": warned if type(warned) is int else 0})
    if "open" not in document:
        raise ValueError("no list of open jobs")
    if "observed_until" not in document:
        checkpoint.observed_until = _checked(float, document.get("last_tick")) or None
        checkpoint.accounted_before = checkpoint.observed_until or 0.0
        for stay in checkpoint.open:
            stay.seen = max(stay.t0, checkpoint.accounted_before)
    _check_ranges(checkpoint)
    return checkpoint


def load_checkpoint(state_dir: str) -> Checkpoint | None:
    """None if there is no state.json. Raises CorruptState."""
    path = f"{state_dir}/{STATE_NAME}"
    try:
        with open_plain(path) as file:
            if os.fstat(file.fileno()).st_size > _SIZE_LIMIT:
                raise CorruptState(f"{path} is corrupt (over the limit of {_SIZE_LIMIT >> 20} MiB)")
            content = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        document = parse_leniently(content)
        if not isinstance(document, dict) or type(document.get("schema")) is not int:
            raise ValueError("no schema number")
        if document["schema"] > SCHEMA:
            raise GpuwhoError(f"{path} has schema {document['schema']}, which needs a newer gpuwho")
        return _from_document(document)
    except (ValueError, TypeError) as error:
        raise CorruptState(f"{path} is corrupt ({error})") from None


def load_checkpoint_if_sound(state_dir: str, warn: Warn) -> Checkpoint | None:
    """For readers, who can do without."""
    try:
        return load_checkpoint(state_dir)
    except (GpuwhoError, OSError) as error:
        warn(f"{error}; going by the log alone")
        return None
