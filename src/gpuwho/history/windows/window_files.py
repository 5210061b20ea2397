"""The marks that users leave at the start and stop of a job: a file for each window, in a sticky folder."""

import os
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

from gpuwho import files, kvlines
from gpuwho.devices import Device
from gpuwho.devices.readings import COUNTERS, FAILED, Reading
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.runtime.shared_folders import MARKS, names_in
from gpuwho.procs.clock import Clock

ID_LIMIT = 64
_OPEN = "open"
_SIZE_LIMIT = 1 << 17
_LATEST = 1e11


class Mark(NamedTuple):
    clock: Clock
    counters: dict[str, list[Reading]]
    """By UUID. A card that could not be read is missing."""
    blind: bool = False
    """The driver could not be asked, which says nothing about the cards."""


class SlurmRun(NamedTuple):
    job: str
    sluid: str | None
    account: str | None
    host: str | None

    def is_named(self, job: str | None) -> bool:
        """A process goes by its job's SLUID where nothing told the number."""
        return job is not None and job in (self.job, self.sluid)


class Window(NamedTuple):
    id: str
    uid: int
    cards: list[Device]
    start: Mark
    stop: Mark | None = None
    new_processes_only: bool = False
    run_as: str | None = None
    """The id in the queue of the `gpuwho run --job` that opened it."""
    lost: bool = False
    """That job was killed, or Slurm's ended without an epilog, and the window closed at the last sign of it."""
    pids: tuple[int, ...] = ()
    """Processes that are known to be the job's. Not stored."""
    slurm: SlurmRun | None = None
    """The job whose prolog opened it."""
    slices: tuple[str, ...] = ()
    """The ids of the slices that it is for. Counters and gauges are a card's, so `cards` has their cards."""
    parkings: int | None = None
    parked_s: float | None = None
    """These two are known only of a job of the queue. Not stored."""


def check_id(job_id: object) -> str:
    if not (isinstance(job_id, str) and 0 < len(job_id) <= ID_LIMIT and job_id.isprintable()):
        raise InputError(f"a job's id is printable text of 1 to {ID_LIMIT} characters, not {job_id!r:.100}")
    return job_id


def _encode(window: Window) -> bytes:
    lines: list[dict[str, object]] = [{"v": 1, "id": window.id, "new_only": window.new_processes_only or None}]
    lines[0] |= {"run_as": window.run_as, "lost": window.lost or None, "slices": window.slices or None}
    if window.slurm:
        lines[0] |= {f"slurm_{key}": value for key, value in window.slurm._asdict().items()}
    lines += [
        {"ev": "gpu", "uuid": card.id, "gpu": card.index, "name": card.model or "unknown"} for card in window.cards
    ]
    for kind, mark in (("start", window.start), ("stop", window.stop)):
        if mark:
            lines.append({"ev": kind, **mark.clock._asdict(), "blind": mark.blind or None})
            for uuid, readings in mark.counters.items():
                lines.append({"ev": "counters", "uuid": uuid, **dict(zip(COUNTERS, readings, strict=True))})
    return b"".join(map(kvlines.encode, lines))


def _reading(text: str) -> Reading:
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else text[:20]


def _decode(content: bytes, uid: int, is_open: bool) -> Window:
    """Raises KeyError or ValueError."""
    head, *lines = kvlines.decode(content + b"\n") or [{"v": "1"}]
    if head["v"] != "1":
        raise ValueError(f"format version {head['v']:.8} needs a newer gpuwho")
    cards, marks = [], []
    for line in lines:
        if line.get("ev") == "gpu":
            cards.append(Device(line["uuid"][:96], int(kvlines.number(line["gpu"])), line["name"][:96]))
        elif line.get("ev") in ("start", "stop"):
            now, booted = float(line["now"]), float(line["booted"])
            if not (0 <= now < _LATEST and abs(booted) < _LATEST):
                raise ValueError("a time is out of range")
            marks.append(Mark(Clock(now, booted, line.get("boot"), line.get("driver")), {}, "blind" in line))
        elif line.get("ev") == "counters" and marks:
            marks[-1].counters[line["uuid"]] = [_reading(line.get(name, FAILED)) for name in COUNTERS]
    if not cards or len(marks) != 2 - is_open:
        raise ValueError("part of it is missing")
    start, stop = marks[0], marks[1] if marks[1:] else None
    job_id, details = check_id(head["id"]), [head.get(f"slurm_{key}") for key in SlurmRun._fields[1:]]
    slurm = SlurmRun(head["slurm_job"], *details) if "slurm_job" in head else None
    window = Window(job_id, uid, cards, start, stop, "new_only" in head, head.get("run_as"), "lost" in head)
    return window._replace(slurm=slurm, slices=tuple(kvlines.items(head.get("slices", ""))))


def as_stored(window: Window) -> Window:
    """The window as it will be read back: the file keeps fewer decimals than the clock has."""
    return _decode(_encode(window), window.uid, not window.stop)


def digest(job_id: str) -> str:
    """Part of a file's name, to narrow a search. Digests can collide, so readers check the id inside the file."""
    return f"{zlib.crc32(job_id.encode()):08x}"


class Marks:
    """Names are `STAGE.UID.DIGEST.RANDOM`, so that nobody can take one first. STAGE is `open` or the stop's month."""

    def __init__(self, state_dir: str, warn: Callable[[str], None]) -> None:
        self.folder, self._warn = f"{state_dir}/{MARKS}", warn

    def _names(self, uid: int | None, job_id: str | None) -> list[str]:
        middle = ("" if uid is None else f".{uid}") + ("." if job_id is None else f".{digest(job_id)}.")
        return [name for name in names_in(self.folder) if middle in name and not name.startswith(".")]

    def _read(self, uid: int | None, job_id: str | None, stage: str = "") -> dict[str, Window]:
        found = {}
        for name in [name for name in self._names(uid, job_id) if name.startswith(stage)]:
            content, status = files.read_authored(f"{self.folder}/{name}", _SIZE_LIMIT) or (b"", None)
            if status and name.split(".")[1] == str(status.st_uid) and uid in (None, status.st_uid):
                try:
                    window = _decode(content, status.st_uid, name.startswith(_OPEN))
                except (KeyError, ValueError) as error:
                    self._warn(f"{self.folder}/{name}: skipped, as it is no job's mark ({error})")
                    continue
                if job_id in (None, window.id):
                    found[name] = window
        return found

    def windows(self, uid: int | None = None, job_id: str | None = None) -> list[Window]:
        """Oldest first. A stop that was interrupted leaves both files, of which the stopped one counts."""
        found = sorted(self._read(uid, job_id).values(), key=lambda window: window.stop is not None)
        return sorted({(w.uid, w.id): w for w in found}.values(), key=lambda window: window.start.clock.now)

    def open_windows(self, uid: int | None) -> list[Window]:
        """Without reading the closed ones, of which a Slurm node has thousands."""
        opened = {(window.uid, window.id) for window in self._read(uid, None, _OPEN).values()}
        return [window for key in sorted(opened) for window in self.windows(*key) if not window.stop]

    def add(self, window: Window) -> bool:
        """False if that id has been started, or stopped, already. Of several that try at once, one succeeds."""

        def duplicates() -> set[str]:
            return {name for name, other in self._read(window.uid, window.id).items() if other.stop or not window.stop}

        stage = time.strftime("%Y-%m", time.gmtime(window.stop.clock.now)) if window.stop else _OPEN
        while not duplicates():
            name = f"{stage}.{window.uid}.{digest(window.id)}.{os.urandom(6).hex()}"
            self._write(name, window)
            if not duplicates() - {name}:
                self._unlink([other for other in self._read(window.uid, window.id) if other != name and window.stop])
                return True
            self._unlink([name])
            time.sleep(os.urandom(1)[0] / 10_000)
        return False

    def check_writable(self) -> None:
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise GpuwhoError(
                f"jobs cannot be marked in {self.folder}: ask the administrator to run `gpuwho collect` once as root, "
                "or set GPUWHO_STATE_DIR to a folder of your own"
            )

    def _write(self, name: str, window: Window) -> None:
        self.check_writable()
        owner = window.uid if window.uid != os.geteuid() else None
        draft = f"{self.folder}/.{name}"
        files.replace(f"{self.folder}/{name}", _encode(window), 0o600, durable=True, draft=draft, owner=owner)

    def remove(self, uid: int, job_id: str | None) -> int:
        """Without an id, all of this user's, damaged ones too. Returns how many windows there were."""
        found = self._read(uid, job_id)
        names = list(found) if job_id else [name for name in self._names(uid, None) if self._is_owned(name, uid)]
        # The open file goes first: if only it were left, a stopped window would look open again.
        self._unlink(sorted(names, reverse=True))
        return len({window.id for window in found.values()})

    def _is_owned(self, name: str, uid: int) -> bool:
        path = f"{self.folder}/{name}"
        return os.path.isfile(path) and os.lstat(path).st_uid == uid

    def _unlink(self, names: list[str]) -> None:
        for name in names:
            files.remove(f"{self.folder}/{name}")
