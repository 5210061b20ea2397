"""Each waiter sleeps on a FIFO of its own, so that a free lane wakes one process and not all of them.

An unread byte in the FIFO shows everyone how long its waiter has not responded.
"""

import posix
import stat
import time

from gpuwho import _native, files
from gpuwho.live.runtime.leases import Job
from gpuwho.live.runtime.shared_folders import QUEUE


def wakeup_path(runtime_dir: str, job_id: str) -> str:
    return f"{runtime_dir}/{QUEUE}/{job_id}.bell"


def make_fifo(path: str, mode: int) -> int:
    """A descriptor that reads it, and never sees an end of file."""
    files.remove(path)
    posix.mkfifo(path, 0o600)
    descriptor = posix.open(path, posix.O_RDWR | posix.O_NONBLOCK | posix.O_NOFOLLOW)
    posix.fchmod(descriptor, mode)
    return descriptor


class Wakeup:
    def __init__(self, runtime_dir: str, job_id: str) -> None:
        self._path = wakeup_path(runtime_dir, job_id)
        self._descriptor = make_fifo(self._path, 0o622)

    def woken_within(self, seconds: float) -> bool:
        from select import POLLIN, poll

        poller = poll()
        poller.register(self._descriptor, POLLIN)
        return bool(poller.poll(max(seconds, 0) * 1000) and posix.read(self._descriptor, 65536))

    def close(self) -> None:
        posix.close(self._descriptor)
        files.remove(self._path)


def unanswered_for(runtime_dir: str, job: Job, wake: bool = False) -> float | None:
    """Seconds for which a wake-up of this job has gone unread. None: no process has its FIFO open."""
    try:
        descriptor = posix.open(wakeup_path(runtime_dir, job.id), posix.O_WRONLY | posix.O_NONBLOCK | posix.O_NOFOLLOW)
    except OSError:
        return None
    try:
        status = posix.fstat(descriptor)
        if not stat.S_ISFIFO(status.st_mode) or status.st_uid != job.uid:
            return None
        if _native.unread_bytes(descriptor) > 0:
            return abs(time.time() - status.st_mtime)
        if wake:
            posix.write(descriptor, b"!")
    except OSError:
        return None
    finally:
        posix.close(descriptor)
    return 0.0
