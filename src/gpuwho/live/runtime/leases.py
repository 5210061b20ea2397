"""Reading the queue's jobs from the runtime directory, and telling which of them are alive."""

import posix
import time

from gpuwho import _native, files, kvlines
from gpuwho.live.runtime.job import Identity, Job, parse_job
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE, names_in, refuse_flood

# A claim that is not confirmed in this time is void, so that a stopped claimant holds nobody up.
CLAIM_LIFE_S = 2.5
# Others wait a little longer than the claimant, because the stored time is rounded.
_CLAIM_MARGIN_S = 0.01
FILE_LIMIT = 16384

# Killed jobs whose last process has gone: searching /proc for them again would be wasted.
_known_dead: set[int] = set()


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def ticket_path(runtime_dir: str, job_id: str) -> str:
    return f"{runtime_dir}/{QUEUE}/{job_id}.ticket"


def lease_path(runtime_dir: str, job_id: str) -> str:
    return f"{runtime_dir}/{LEASES}/{job_id}"


def ticket_ids(names: list[str]) -> list[str]:
    return [name[:-7] for name in names if name[-7:] == ".ticket"]


def read_job(path: str, job_id: str) -> Job | None:
    if not (found := files.read_authored(path, FILE_LIMIT)):
        return None
    fields: dict[str, str] = {}
    for line in kvlines.decode(found[0]):
        fields.update(line)
    job = parse_job(fields, found[1].st_uid) if fields.get("id") == job_id else None
    # A ticket cannot be older than its file by more than it takes to write one.
    if job and job.state == "waiting":
        job.arrived = max(job.arrived, found[1].st_ctime - 1)
    return job


def is_locked(runtime_dir: str, job: Job) -> bool | None:
    """Whether the wrapper lives, or a process that inherited its ticket. None: the job has no ticket."""
    try:
        descriptor, status = files.open_regular(ticket_path(runtime_dir, job.id))
    except OSError:
        return None
    locked = _native.life_lock_is_held(descriptor)
    posix.close(descriptor)
    return locked if status.st_uid == job.uid else None


def is_running(process: Identity | None, uid: int = 0, or_root: bool = False) -> bool | None:
    """Whether this process lives, and is that user's unless the user is root. None: it exists, but /proc hides it."""
    if not (process and process[0]):
        return False
    if facts := _native.read_lineage(b"/proc", process[0]):
        is_theirs = uid in (0, facts.uid) or (or_root and facts.uid == 0)
        return facts.start_ticks == process[1] and not facts.zombie and is_theirs
    try:
        posix.kill(process[0], 0)
    except PermissionError:
        return None
    except ProcessLookupError:
        pass
    return False


def is_stopped(process: Identity) -> bool:
    facts = _native.read_lineage(b"/proc", process[0])
    return facts is not None and facts.start_ticks == process[1] and facts.stopped


def survivors(job: Job) -> list[int]:
    """The job's processes, without its wrapper. This searches all of /proc."""
    from gpuwho.procs.tags import tagged

    return tagged(job.tag, job.uid) if job.tag else []


def is_alive(runtime_dir: str, job: Job) -> bool:
    """Also sets `has_outlived_command`."""
    locked = is_locked(runtime_dir, job)
    if locked is None:
        return is_running(job.command, job.uid) is not False
    # Under sudo, the command is root's.
    if not job.command or is_running(job.command, job.uid, or_root=True) is not False:
        return locked or bool(job.command)
    job.has_outlived_command = True
    if locked:
        # A wrapper that is stopped still has the lock after its command has ended.
        return not is_stopped(job.wrapper) or bool(survivors(job))
    if job.tag not in _known_dead and not survivors(job):
        _known_dead.add(job.tag)
    return job.tag not in _known_dead


def read_lease(runtime_dir: str, job_id: str) -> Job | None:
    """The job, if it has a lease and is alive."""
    path = lease_path(runtime_dir, job_id)
    job = read_job(path, job_id)
    if not job or job.state == "waiting":
        return None
    if is_alive(runtime_dir, job):
        return job
    # Since the lease was read, the command may have started and closed the ticket, and the wrapper been killed.
    job = None if job.command else read_job(path, job_id)
    return job if job and job.command and is_alive(runtime_dir, job) else None


def read_leases(runtime_dir: str, names: list[str] | None = None) -> tuple[list[Job], set[str]]:
    """The leases of the jobs that are alive, and the ids of those among them whose claims are void."""
    # The clock comes first: a claim that was read before it may have been confirmed in time since.
    before = uptime_s()
    names = names_in(f"{runtime_dir}/{LEASES}") if names is None else names
    jobs = [job for name in refuse_flood(runtime_dir, LEASES, names) if (job := read_lease(runtime_dir, name))]
    earliest, latest = before - CLAIM_LIFE_S - _CLAIM_MARGIN_S, uptime_s() + _CLAIM_MARGIN_S
    return jobs, {job.id for job in jobs if job.state == "claimed" and not earliest < job.claimed < latest}
