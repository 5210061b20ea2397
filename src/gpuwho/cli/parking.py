"""What `park` and `unpark` share: naming the job, the right to move it, and showing how it goes."""

import os

from gpuwho import places
from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.progress import Progress
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.procs.freeze import status_of
from gpuwho.procs.rights import act_as


def _names_one_of(word: str, jobs: list[Job]) -> bool:
    return any(job.public_id.startswith(word) or job.name == word for job in jobs)


class ParkOptions(GlobalOptions):
    job_id: str | None = flag("", "a job or task: its id, the start of that, or its name", nargs="?", metavar="ID")
    pid: int | None = flag("--pid", "a process, in the queue or not", type="positive", metavar="PID")

    def subject(self, job: Job | None) -> str:
        return f"job {job.public_id}" if job and not self.pid else f"pid {self.pid}"

    def named_job(self) -> Job | None:
        """None: a pid was given."""
        if (self.job_id is None) == (self.pid is None):
            raise InputError(f"{self.command} needs an id, as `gpuwho status` shows it, or --pid, but not both")
        if self.job_id is None:
            return None
        granted = leases.read_leases(places.runtime_dir())[0]
        if len(exact := [job for job in granted if job.public_id == self.job_id]) == 1:
            return exact[0]
        if self.job_id.isdecimal() and status_of(int(self.job_id)) and not _names_one_of(self.job_id, granted):
            raise InputError(f"there is no running job {self.job_id}; for that process, give --pid {self.job_id}")
        target = self.lookup().find_all(self.job_id, lambda each: not each.is_done())[-1]
        if target.is_sweep:
            raise InputError(f"{target.id} is a sweep: name one of its tasks, as `gpuwho status` shows them")
        for job in granted:
            if (job.uid, job.public_id) == (target.job.uid, target.id) and job.command:
                return job
        raise InputError(target.outcome() if target.is_done() else f"job {target.id} has not started")


def act_for(job: Job, options: ParkOptions, deed: str) -> int:
    """The uid of whoever asks. From here on root acts as the job's owner."""
    by = os.geteuid()
    if by not in (0, job.uid):
        raise GpuwhoError(f"{options.subject(job)} is another user's: only its owner or root may {deed}")
    pid = job.parking.process[0] if job.parking else job.command[0] if job.command else 0
    status = status_of(pid)
    # A lease can name any pid, and root must not hand its author that process's group.
    is_theirs = status and status["Uid"].split()[0] == str(job.uid)
    act_as(job.uid, int(status["Gid"].split()[0]) if is_theirs else 65534)
    return by


class Watch:
    def __init__(self, tells_of_waiting: bool) -> None:
        self._progress, self._said, self._tells_of_waiting = Progress(), set[str](), tells_of_waiting

    def show(self, job: Job) -> None:
        if not (parking := job.parking):
            return
        waiting = f"job {job.public_id} is waiting: {parking.why}" * bool(parking.why and self._tells_of_waiting)
        for message in {waiting, parking.trouble} - self._said - {""}:
            self._said.add(message)
            self._progress.warn(message)
        if job.state != "parked" and (share := parking.progress()) is not None:
            self._progress.show(share, "coming back" if parking.is_out else "parking")

    def close(self) -> None:
        self._progress.close()
