"""Reading the queue's jobs from the runtime directory. docs/formats.md describes the files."""

from __future__ import annotations

import posix
import time

from gpuwho import _native, files, kvlines
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE, names_in, refuse_flood

CLASSES = ("interactive", "normal", "bench", "background")
# A claim that is not confirmed in this time is void, so that a stopped claimant holds nobody up.
CLAIM_LIFE_S = 2.5
FILE_LIMIT = 16384
LABEL_LIMIT = 64
COMMAND_LIMIT = 1024

_TICKET_NUMBERS = ("arrived", "count", "vram", "budget_s", "pid", "ticks")
_NUMBERS = (*_TICKET_NUMBERS, "job_pid", "job_ticks", "since", "held_s", "claimed")


class Job:
    """A ticket's fields, updated by those of its lease. Times are epoch seconds, but `claimed` counts from boot."""

    id = ""
    uid = 0
    label = ""
    job_class = "normal"
    cmd = ""
    arrived = 0.0
    count = 1.0
    """How many GPUs it needs."""
    among: tuple[str, ...] = ()
    """The UUIDs that it may use; none means any."""
    vram = 0.0
    budget_s = 0.0
    pid = ticks = 0.0
    """The wrapper's."""

    state = "waiting"
    """waiting, claimed, held or lent."""
    gpus: tuple[str, ...] = ()
    job_pid = job_ticks = 0.0
    """The command's, once it has been started."""
    since = 0.0
    """When the present hold, or the present loan, began."""
    held_s = 0.0
    """Over its earlier holds."""
    claimed = 0.0

    def to_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {"v": 1, **vars(self)}
        del fields["uid"]
        return fields

    def changed(self, **values: object) -> Job:
        job = Job()
        vars(job).update(vars(self), **values)
        return job

    @property
    def started(self) -> bool:
        return bool(self.job_pid)


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def read_job(path: str, job_id: str) -> Job | None:
    found = files.read_authored(path, FILE_LIMIT)
    fields: dict[str, str] = {}
    for line in kvlines.decode(found[0]) if found else ():
        fields.update(line)
    if not found or fields.get("v") != "1" or fields.get("id") != job_id or not job_id.isalnum() or len(job_id) > 32:
        return None
    job = Job()
    try:
        vars(job).update({key: kvlines.number(fields[key]) for key in _NUMBERS if key in fields})
    except ValueError:
        return None
    job.id, job.uid, job.state = job_id, found[1].st_uid, fields.get("state", "waiting")
    job.label, job.cmd = fields.get("label", "")[:LABEL_LIMIT], fields.get("cmd", "")[:COMMAND_LIMIT]
    job.job_class = fields.get("job_class", "normal")
    job.among, job.gpus = tuple(kvlines.items(fields.get("among", ""))), tuple(kvlines.items(fields.get("gpus", "")))
    # A ticket cannot be older than its file by more than it takes to write one.
    if job.state == "waiting":
        job.arrived = max(job.arrived, found[1].st_ctime - 1)
    sound = job.job_class in CLASSES and job.count >= 1 and max(job.pid, job.job_pid) < 1 << 31
    return job if sound and job.state in ("waiting", "claimed", "held", "lent") else None


def ticket_path(runtime_dir: str, job_id: str) -> str:
    return f"{runtime_dir}/{QUEUE}/{job_id}.ticket"


def lease_path(runtime_dir: str, job_id: str) -> str:
    return f"{runtime_dir}/{LEASES}/{job_id}"


def holds_its_lock(runtime_dir: str, job: Job) -> bool:
    """Whether the wrapper lives, or a process that inherited its ticket."""
    try:
        descriptor, status = files.open_regular(ticket_path(runtime_dir, job.id))
    except OSError:
        return False
    held = status.st_uid == job.uid and _native.life_lock_is_held(descriptor)
    posix.close(descriptor)
    return held


def is_running(pid: float, ticks: float, uid: int = 0) -> bool | None:
    """Whether this process lives, and is that user's unless the user is root. None: it exists, but /proc hides it."""
    if not pid:
        return False
    if facts := _native.read_lineage(b"/proc", int(pid)):
        return facts.start_ticks == ticks and not facts.zombie and uid in (0, facts.uid)
    try:
        posix.kill(int(pid), 0)
    except PermissionError:
        return None
    except ProcessLookupError:
        pass
    return False


def is_alive(runtime_dir: str, job: Job) -> bool:
    if not holds_its_lock(runtime_dir, job):
        return is_running(job.job_pid, job.job_ticks, job.uid) is not False
    # A wrapper that is stopped still has the lock after its command has ended.
    return not (job.started and is_running(job.job_pid, job.job_ticks) is False and is_running(job.pid, job.ticks))


def claim_is_void(job: Job) -> bool:
    return job.state == "claimed" and not 0 <= uptime_s() - job.claimed < CLAIM_LIFE_S


def read_leases(runtime_dir: str, names: list[str] | None = None) -> list[Job]:
    """The leases of the jobs that are alive."""
    names = names_in(f"{runtime_dir}/{LEASES}") if names is None else names
    jobs = [read_job(lease_path(runtime_dir, name), name) for name in refuse_flood(runtime_dir, LEASES, names)]
    return [job for job in jobs if job and job.state != "waiting" and is_alive(runtime_dir, job)]
