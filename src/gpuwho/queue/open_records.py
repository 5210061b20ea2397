"""The record of a job that has not ended. Its wrapper keeps it in the spool, so that it outlives a kill or a reboot."""

import contextlib
import os

from gpuwho import files, kvlines
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job, Result, parse_job
from gpuwho.live.runtime.shared_folders import SPOOL, names_in
from gpuwho.queue.job_log import Hold, month_of

_PREFIX = "job-"


class OpenRecord:
    """Best effort: a job runs even where it cannot be recorded."""

    def __init__(self, state_dir: str, job: Job) -> None:
        self._path = f"{state_dir}/{SPOOL}/{_PREFIX}{month_of(job.arrived)}.{job.uid}.{job.id}"
        self._descriptor = -1
        with contextlib.suppress(OSError):
            self._descriptor, _ = files.open_regular(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(self._descriptor, 0o644)
        self.update(job, job.arrived)

    def update(self, job: Job, now: float) -> None:
        """In place, which is quick. Only the first line counts, and only once the wrapper is dead."""
        with contextlib.suppress(OSError):
            os.pwrite(self._descriptor, kvlines.encode(job.to_fields() | {"t": now}), 0)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1


def _read(path: str) -> tuple[Job, float] | None:
    """The job, and when its wrapper was last known to live."""
    content, status = files.read_authored(path, leases.FILE_LIMIT) or (b"", None)
    for fields in kvlines.decode(content)[:1]:
        with contextlib.suppress(KeyError, ValueError):
            job, seen = status and parse_job(fields, status.st_uid), kvlines.number(fields["t"])
            return (job, seen) if job and 0 <= seen - job.since < 1e8 and seen < 1e11 else None
    return None


def _paths(state_dir: str) -> list[str]:
    return [f"{state_dir}/{SPOOL}/{name}" for name in names_in(f"{state_dir}/{SPOOL}") if name.startswith(_PREFIX)]


def read_all(state_dir: str) -> list[tuple[Job, float]]:
    return list(filter(None, map(_read, _paths(state_dir))))


def lost_jobs(state_dir: str, runtime_dir: str) -> list[tuple[Job, Hold | None]]:
    """The jobs that were granted lanes and vanished, oldest first, each with the hold that the job log lacks."""
    lost = []
    for path in _paths(state_dir):
        job, seen = _read(path) or (None, 0.0)
        if not job or not job.gpus or leases.is_running(job.wrapper, job.uid) is not False:
            continue
        # A job that has just ended in good order has removed its record.
        if not (leases.is_locked(runtime_dir, job) or leases.read_lease(runtime_dir, job.id)) and os.path.exists(path):
            hold = Hold.of_holder(job, seen) if job.state == "held" else None
            lost.append((job.entering("done", seen).finished(Result("lost"), seen), hold))
    return sorted(lost, key=lambda entry: entry[0].ended)
