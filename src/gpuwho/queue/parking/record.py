"""What a parker writes down: the job's lease, and messages to its wrapper."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from gpuwho import files
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import QUEUE
from gpuwho.queue import job_files
from gpuwho.queue.turns.api import message, open_ranks
from gpuwho.text import inert


@contextlib.contextmanager
def sole_right(runtime_dir: str, job_id: str, patience_s: float | None) -> Iterator[bool]:
    """Whether this process alone may now replace the job's lease. It is the lock that a turn takes.

    The kernel frees it when its holder dies, which is how a standby learns of that. None waits for ever.
    """
    descriptor = open_ranks(f"{runtime_dir}/{QUEUE}/{job_id}.ranks", os.geteuid())
    try:
        deadline, is_held = time.monotonic() + (patience_s or 0), False
        while not is_held:
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if patience_s is None else fcntl.LOCK_NB))
                is_held = True
            except (BlockingIOError, PermissionError):
                if time.monotonic() >= deadline:
                    break
                time.sleep(0.001)
        yield is_held
    finally:
        os.close(descriptor)


def write_unlocked_ticket(runtime_dir: str, job: Job) -> None:
    """For a job that has begun. It names the command, so nobody takes it for a waiter's."""
    files.remove(f"{runtime_dir}/{QUEUE}/.{job.id}")
    os.close(job_files.write_ticket(runtime_dir, job.entering("waiting", job.since)))


def store(runtime_dir: str, job: Job) -> None:
    has_ticket = os.path.exists(leases.ticket_path(runtime_dir, job.id))
    # A parked process must never be left with no record, whoever has tidied the folder.
    if job.parking and not has_ticket:
        write_unlocked_ticket(runtime_dir, job)
    job_files.write_lease(runtime_dir, job)
    # One that runs may have left the queue meanwhile.
    if not os.path.exists(leases.ticket_path(runtime_dir, job.id)):
        job_files.release(runtime_dir, job.id)


def tell_wrapper(runtime_dir: str, job: Job, kind: str, text: str = "") -> None:
    """It may be dead, or there may be none."""
    with contextlib.suppress(OSError):
        descriptor = os.open(f"{runtime_dir}/{QUEUE}/{job.id}.turns", os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            os.write(descriptor, message(kind, inert(text)))
        finally:
            os.close(descriptor)
