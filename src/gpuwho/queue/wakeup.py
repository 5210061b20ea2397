"""Each waiter sleeps on a FIFO of its own, so that a free lane wakes one process and not all of them.

An unread byte in the FIFO shows everyone how long its waiter has not responded.
"""

import posix
import stat
import time

from gpuwho import _native, files
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import QUEUE

# The first asks the waiter to look at the queue. The second it only has to read, to show that it is not stopped.
WAKE, PING = b"!", b"?"
# A waiter that is well answers sooner than this.
SLOW_S = 0.25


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
        self.descriptor = make_fifo(self._path, 0o622)

    def woken_within(self, seconds: float) -> bool:
        """False may come early."""
        from select import POLLIN, poll

        poller = poll()
        poller.register(self.descriptor, POLLIN)
        if not poller.poll(max(seconds, 0) * 1000):
            return False
        # Nobody adds a wake-up to a ping that has long gone unread, so such a ping stands for one.
        is_late = abs(time.time() - posix.fstat(self.descriptor).st_mtime) >= SLOW_S / 2
        return posix.read(self.descriptor, 65536) != PING or is_late

    def let_go(self) -> None:
        """Leaves the FIFO to another process."""
        if self.descriptor >= 0:
            posix.close(self.descriptor)
        self.descriptor = -1

    def close(self) -> None:
        self.let_go()
        files.remove(self._path)


def unanswered_for(runtime_dir: str, job: Job, send: bytes | None = None) -> float | None:
    """Seconds for which this job's FIFO has gone unread. None: no process has it open."""
    try:
        descriptor = posix.open(wakeup_path(runtime_dir, job.id), posix.O_WRONLY | posix.O_NONBLOCK | posix.O_NOFOLLOW)
    except OSError:
        return None
    try:
        status = posix.fstat(descriptor)
        if not stat.S_ISFIFO(status.st_mode) or status.st_uid != job.uid:
            return None
        unread = _native.unread_bytes(descriptor)
        unanswered_s = abs(time.time() - status.st_mtime) if unread > 0 else 0.0
        # Each write restarts the time, so only a wake-up may follow a ping, and only at once.
        if send and (unread <= 0 or (send == WAKE and unread == 1 and unanswered_s < SLOW_S)):
            posix.write(descriptor, send)
        return unanswered_s
    except OSError:
        return None
    finally:
        posix.close(descriptor)
