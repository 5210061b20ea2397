"""Cancelling a job. This reads only that job's files, so that it works whatever state the rest of the queue is in."""

import contextlib
import os
import signal
import time

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.procs import tree
from gpuwho.queue import job_files
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.state import QueueReader
from gpuwho.queue.wakeup import WAKE, unanswered_for

CANCEL_SIGNAL = signal.SIGRTMIN + 1
_MARGIN_S = 5.0


def find_live(runtime_dir: str, job_id: str) -> Job | None:
    if not job_id.isalnum():
        return None
    if job := leases.read_lease(runtime_dir, job_id):
        return job
    job = leases.read_job(leases.ticket_path(runtime_dir, job_id), job_id)
    return job if job and leases.is_locked(runtime_dir, job) else None


def signal_wrapper(job: Job) -> None:
    # A ticket can name any pid, so check that the process is its author's before root signals it.
    if leases.is_running(job.wrapper, job.uid) and not job.in_process:
        with contextlib.suppress(ProcessLookupError):
            os.kill(job.wrapper[0], CANCEL_SIGNAL)
            os.kill(job.wrapper[0], signal.SIGCONT)


def _leave_to_wrapper(runtime_dir: str, job: Job, patience_s: float) -> Job | None:
    """The job, if it is still there when its wrapper has gone or has had its time."""
    deadline, signalled = time.monotonic() + patience_s, None
    while leases.is_running(job.wrapper, job.uid) and not job.in_process and time.monotonic() < deadline:
        # The wrapper is another process once the command has left survivors.
        if job.wrapper != signalled:
            signalled = job.wrapper
            signal_wrapper(job)
        time.sleep(0.01)
        found = find_live(runtime_dir, job.id)
        if not found or found.uid != job.uid:
            return None
        job = found
    return job


def _processes(job: Job) -> list[int]:
    roots = [process[0] for process in (job.wrapper, job.command) if process and leases.is_running(process, job.uid)]
    roots += leases.survivors(job)
    # A job may cancel itself.
    return [pid for root in roots for pid in (root, *tree.descendants(root)) if pid != os.getpid()]


def cancel(reader: QueueReader, job_id: str, uids: set[int]) -> bool:
    """If it is of one of those users. Returns once it is gone. False: a process of it could not be found or stopped."""
    runtime_dir, grace_s = reader.runtime_dir, reader.settings.queue_grace_s
    job = find_live(runtime_dir, job_id)
    if not (job and job.uid in uids and (left := _leave_to_wrapper(runtime_dir, job, grace_s + _MARGIN_S))):
        return True
    if left.in_process and not left.command:
        # A program that only waits for a lease need not die. It finds its ticket gone.
        job_files.release(runtime_dir, left.id)
        unanswered_for(runtime_dir, left, WAKE)
        return True
    tree.stop_all(lambda: _processes(left), grace_s)
    is_gone = not leases.is_alive(runtime_dir, left)
    job_files.remove_files(runtime_dir, left)
    with contextlib.suppress(GpuwhoError):
        wake_successors(reader)
    return is_gone
