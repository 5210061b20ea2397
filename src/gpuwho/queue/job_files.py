"""Writing and removing a job's files in the runtime directory."""

import fcntl
import os
from collections.abc import Callable

from gpuwho import _native, files, kvlines
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE, names_in

# Out of the way of the standard streams, and of the numbers that shell scripts use.
_TICKET_DESCRIPTOR = 20
_SWEPT_AT_ONCE = 50
_KINDS = ("bell", "turns", "ranks", "request", "ticket")


def copy_for_command(ticket_descriptor: int) -> int:
    return fcntl.fcntl(ticket_descriptor, fcntl.F_DUPFD, _TICKET_DESCRIPTOR)


def write_ticket(runtime_dir: str, job: Job) -> int:
    """Returns the descriptor that keeps the ticket locked. The command inherits it."""
    draft = f"{runtime_dir}/{QUEUE}/.{job.id}"
    descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        # Locked before anyone can see it.
        if not _native.take_life_lock(descriptor):
            raise GpuwhoError(f"{runtime_dir} is on a file system without locks")
        files.write_all(descriptor, kvlines.encode(job.to_fields()))
        os.fchmod(descriptor, 0o644)
        os.rename(draft, leases.ticket_path(runtime_dir, job.id))
        return copy_for_command(descriptor)
    except BaseException:
        files.remove(draft)
        raise
    finally:
        os.close(descriptor)


def write_lease(runtime_dir: str, job: Job) -> None:
    draft = f"{runtime_dir}/{LEASES}/.{os.urandom(6).hex()}"
    files.replace(leases.lease_path(runtime_dir, job.id), kvlines.encode(job.to_fields()), draft=draft)


def append_to_lease(runtime_dir: str, job_id: str, append: Callable[[int], int | None]) -> int:
    """Calls `append` with the lease's descriptor, and returns its result, or 0."""
    descriptor, _ = files.open_regular(leases.lease_path(runtime_dir, job_id), os.O_WRONLY | os.O_APPEND)
    try:
        return append(descriptor) or 0
    finally:
        os.close(descriptor)


def amend_lease(runtime_dir: str, job_id: str, fields: dict[str, object]) -> None:
    append_to_lease(runtime_dir, job_id, lambda descriptor: files.write_all(descriptor, kvlines.encode(fields)))


def release(runtime_dir: str, job_id: str) -> None:
    """Gives up the job's lanes, or its place."""
    files.remove(leases.lease_path(runtime_dir, job_id))
    files.remove(leases.ticket_path(runtime_dir, job_id))


def remove_files(runtime_dir: str, job: Job) -> None:
    for name in (f"{LEASES}/{job.id}", *[f"{QUEUE}/{job.id}.{kind}" for kind in _KINDS]):
        try:
            # Root does this too, and a file can claim to be any job's.
            if os.lstat(f"{runtime_dir}/{name}").st_uid == job.uid:
                os.unlink(f"{runtime_dir}/{name}")
        except OSError:
            continue


def sweep(runtime_dir: str) -> None:
    """Deletes what this user's killed jobs left behind; as root, anyone's. In a long queue, a random part of it."""
    try:
        # A set's order differs from one process to the next.
        leased, queued = names_in(f"{runtime_dir}/{LEASES}"), leases.ticket_ids(names_in(f"{runtime_dir}/{QUEUE}"))
        job_ids = {*list(set(leased))[:_SWEPT_AT_ONCE], *list(set(queued))[:_SWEPT_AT_ONCE]}
    except OSError:
        return
    for job_id in job_ids:
        paths = leases.ticket_path(runtime_dir, job_id), leases.lease_path(runtime_dir, job_id)
        job = leases.read_job(paths[0], job_id) or leases.read_job(paths[1], job_id)
        is_ours = job and os.geteuid() in (0, job.uid)
        if job and is_ours and not leases.is_locked(runtime_dir, job) and not leases.read_lease(runtime_dir, job_id):
            remove_files(runtime_dir, job)
