"""Finding the job that a process is part of, and making a job of an outsider so that it can be parked."""

import time
import zlib

from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.model import Gpu, Process
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import LABEL_LIMIT, Job
from gpuwho.queue import admission, job_files
from gpuwho.queue.parking import record
from gpuwho.queue.state import QueueReader


def parked_job_of(runtime_dir: str, pid: int) -> Job | None:
    """Anyone can name any pid in a lease, so the process must be its author's."""
    for job in leases.read_leases(runtime_dir)[0]:
        if job.parking and job.parking.process[0] == pid and leases.is_running(job.parking.process, job.uid):
            return job
    return None


def job_for(reader: QueueReader, pid: int) -> Job:
    """The job that the process is part of. For an outsider it is a new one, which `adopt` puts in the queue."""
    if job := parked_job_of(reader.runtime_dir, pid):
        return job
    state = reader.read(with_names=False)
    if state.driver_error:
        raise state.driver_error
    for gpu in state.gpus:
        for process in gpu.procs + gpu.ignored:
            if process.pid == pid:
                job = reader.job_of(process, gpu, state.holders + state.waiters)
                is_part = job and (not job.is_adopted or (job.command and job.command[0] == pid))
                return job if job and is_part else _new_job(reader, gpu, process)
    raise InputError(f"pid {pid} is not on a GPU; `gpuwho` lists those that are")


def _new_job(reader: QueueReader, gpu: Gpu, process: Process) -> Job:
    if process.uid < 0 or not process.record.start_ticks:
        raise GpuwhoError(f"pid {process.pid} cannot be read, as when it is another user's behind hidepid")
    identity = process.pid, process.record.start_ticks
    # Two who ask at once must get the same job, and so the same lock.
    job = Job(f"{zlib.crc32(repr(identity).encode()):08x}", process.uid)
    job.label, job.cmd = process.user[:LABEL_LIMIT], admission.public_command([process.cmd], reader)
    job.is_adopted = job.any_kind = True
    job.command, job.gpus, job.arrived = identity, (gpu.device.key,), time.time()
    job.rules = admission.rules_digest(None, None, None, False)
    return job.entering("held", job.arrived)


def adopt(runtime_dir: str, job: Job) -> None:
    with record.sole_right(runtime_dir, job.id, 0) as is_sole:
        if is_sole and not leases.read_lease(runtime_dir, job.id):
            record.write_unlocked_ticket(runtime_dir, job)
            job_files.write_lease(runtime_dir, job)


def disown(runtime_dir: str, job: Job) -> None:
    """Unless it is parked, or a parker is at work on it."""
    if (stored := leases.read_lease(runtime_dir, job.id)) and not stored.parking:
        with record.sole_right(runtime_dir, job.id, 0.2) as is_sole:
            if is_sole and not ((stored := leases.read_lease(runtime_dir, job.id)) and stored.parking):
                job_files.remove_files(runtime_dir, job)
