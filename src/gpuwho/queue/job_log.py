"""The queue's history: each user's own files in the spool. Read as untrusted, and never billed from."""

import posix
import time

from gpuwho import files, kvlines
from gpuwho.live.runtime.job import LABEL_LIMIT, Job, parse_share, stored_share
from gpuwho.live.runtime.shared_folders import SPOOL, names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_PREFIX = "queue-"
_BLOCK_SIZE = 1 << 16
_READ_LIMIT = 64 << 20
_LONGEST_HOLD_S = 366 * 86400


class Hold:
    """One unbroken stretch for which a job had its lanes."""

    def __init__(
        self, label: str, gpus: tuple[str, ...], begin: float, end: float, wait_s: float | None, share: float = 1.0
    ) -> None:
        self.label, self.gpus, self.begin, self.end, self.wait_s = label, gpus, begin, end, wait_s
        self.share = share

    @classmethod
    def of_holder(cls, job: Job, now: float) -> "Hold":
        wait_s = None if job.held_s else max(job.since - job.arrived, 0)
        return cls(job.label, job.gpus, job.since, now, wait_s, job.share)

    def to_line(self, job_id: str) -> dict[str, object]:
        line: dict[str, object] = {"ev": "hold", "t": self.end, "id": job_id, "label": self.label}
        return line | {"gpus": self.gpus, "begin": self.begin, "wait_s": self.wait_s, "share": stored_share(self.share)}


def first_granted(job: Job) -> float:
    """Of a job that has a lease. Later than the truth by the time for which it has lent its lanes."""
    return max((job.parking.began if job.parking else job.since) - job.held_s - job.parked_s, job.arrived)


def unlogged_holds(job: Job, now: float) -> list[Hold]:
    """What the log lacks of a job that has a lease. No hold includes a parking or its moves."""
    holds = [Hold.of_holder(job, now)] * (job.state == "held" and not job.parking)
    # With no wrapper to note them, the holds before its latest parking are known only by their sum.
    if job.in_process and job.held_s:
        began = first_granted(job)
        wait_s = max(began - job.arrived, 0)
        holds.insert(0, Hold(job.label, job.gpus, began, began + job.held_s, wait_s, job.share))
    return holds


def result_line(job: Job) -> dict[str, object]:
    """For a job that is done."""
    line: dict[str, object] = {"ev": "job" if job.gpus else "unstarted", "t": job.ended, "id": job.id}
    line |= {"label": job.label, "class": job.job_class, "cmd": job.cmd, "budget_s": job.budget_s or None}
    line |= {"task": job.task or None, "pids": job.pids or None}
    return line | (job.result.to_fields() if job.result else {})


def parkings_in(line: dict[str, str]) -> tuple[int, float]:
    """How often a job was parked, and for how long, from its result. Raises ValueError."""
    return int(kvlines.number(line.get("parkings", "0"))), kvlines.number(line.get("parked_s", "0"))


def month_of(moment: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(max(moment, 0)))


def _open_own(stem: str) -> int:
    # Another user can take the plain name first, so a random name is the fallback.
    for path in (f"{stem}.log", f"{stem}-{posix.urandom(6).hex()}.log"):
        try:
            descriptor, status = files.open_regular(path, posix.O_RDWR | posix.O_APPEND | posix.O_CREAT)
        except OSError as error:
            failure = error
            continue
        if status.st_uid == posix.geteuid():
            posix.fchmod(descriptor, 0o644)
            return descriptor
        posix.close(descriptor)
    raise failure


def append(state_dir: str, lines: list[dict[str, object]]) -> None:
    """Raises OSError."""
    descriptor = _open_own(f"{state_dir}/{SPOOL}/{_PREFIX}{month_of(time.time())}.{posix.geteuid()}")
    try:
        files.append_lines(descriptor, b"".join([kvlines.encode({"v": 1} | line) for line in lines]))
    finally:
        posix.close(descriptor)


def _newest_first(descriptor: int, size: int) -> "Iterator[dict[str, str]]":
    position, rest = size, b""
    while position > max(size - _READ_LIMIT, 0):
        length = min(position, _BLOCK_SIZE)
        position -= length
        block = posix.pread(descriptor, length, position) + rest[:_BLOCK_SIZE]
        first, line_end, whole = block.partition(b"\n") if position else (b"", b"", block)
        rest = first + line_end
        yield from reversed(kvlines.decode(whole))


def read_since(state_dir: str, since: float) -> "Iterator[tuple[int, dict[str, str]]]":
    """Each line written since then, with its author. Invalid lines are skipped."""
    folder, first_name = f"{state_dir}/{SPOOL}", _PREFIX + month_of(since)
    for name in [name for name in names_in(folder) if name.startswith(_PREFIX) and name >= first_name]:
        try:
            descriptor, status = files.open_regular(f"{folder}/{name}")
        except OSError:
            continue
        try:
            for line in _newest_first(descriptor, status.st_size * (status.st_mtime >= since - 1)):
                try:
                    moment = kvlines.number(line["t"])
                except (KeyError, ValueError):
                    continue
                # Lines are in order, except for jobs that ended at much the same time.
                if moment < since - 600:
                    break
                if since <= moment <= time.time() + 86400 and line.get("v") == "1":
                    yield status.st_uid, line
        finally:
            posix.close(descriptor)


def holds_in(lines: list[tuple[int, dict[str, str]]]) -> list[Hold]:
    holds = []
    for line in [line for _, line in lines if line.get("ev") == "hold"]:
        try:
            begin, end = kvlines.number(line["begin"]), kvlines.number(line["t"])
            wait_s = kvlines.number(line["wait_s"]) if "wait_s" in line else None
            if 0 <= end - begin <= _LONGEST_HOLD_S:
                gpus = tuple(kvlines.items(line["gpus"]))
                holds.append(Hold(line["label"][:LABEL_LIMIT], gpus, begin, end, wait_s, parse_share(line)))
        except (KeyError, ValueError):
            continue
    return holds
