"""Cancelling a job."""

import os
import signal
import time

from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.runtime import leases
from gpuwho.procs import tree
from gpuwho.queue.state import QueueReader
from gpuwho.queue.waiter import wake_successors
from gpuwho.queue.wrapper.run import CANCEL_SIGNAL

_MARGIN_S = 5.0


def cancel(reader: QueueReader, job_id: str) -> None:
    """Returns once the job is gone."""
    state, runtime_dir, grace_s = reader.read_queue(), reader.runtime_dir, reader.settings.queue_grace_s
    reader.drop_the_dead(state)
    job = next((job for job in state.holders + state.waiters if job.id == job_id), None)
    if job is None:
        raise InputError(f"there is no job {job_id!r} in the queue; `gpuwho status` lists them")
    if os.geteuid() not in (0, job.uid):
        raise GpuwhoError(f"job {job_id} is another user's: only its owner or root may cancel it")

    # A ticket can name any pid, so check that the process is its author's before root signals it.
    if leases.is_running(job.pid, job.ticks, job.uid):
        os.kill(int(job.pid), CANCEL_SIGNAL)
        os.kill(int(job.pid), signal.SIGCONT)
    elif leases.is_running(job.job_pid, job.job_ticks, job.uid):
        orphan = [int(job.job_pid), *tree.descendants(int(job.job_pid))]
        tree.stop_all(lambda: orphan, grace_s)
        wake_successors(reader)
    deadline = time.monotonic() + grace_s + _MARGIN_S
    while leases.is_alive(runtime_dir, job):
        if time.monotonic() > deadline:
            raise GpuwhoError(f"job {job_id} has not ended: some process of it still holds its ticket")
        time.sleep(0.01)
