"""Running one task that has been granted its lanes. A wrapper that the runner forked does this."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from gpuwho.errors import GpuwhoError
from gpuwho.live.parked import parked_s
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job, Result
from gpuwho.queue import job_files
from gpuwho.queue.submitted.journal import Journal
from gpuwho.queue.submitted.logs import write_to_log
from gpuwho.queue.submitted.request import Request
from gpuwho.queue.ticket import Place
from gpuwho.queue.wrapper.command import CannotRun, Command
from gpuwho.queue.wrapper.members import identify
from gpuwho.queue.wrapper.run import Hooks, Run
from gpuwho.queue.wrapper.watchdog import Limits


class Grant(NamedTuple):
    number: int
    holder: Job
    variables: dict[str, str]
    warnings: list[str]
    next_in_line: Job | None


class Submission(NamedTuple):
    """What is the same for all of its tasks."""

    journal: Journal
    request: Request
    state_dir: str
    say: Callable[[str], None]
    more_hooks: Callable[[Grant], list[Hooks]]


class Task(Hooks):
    def __init__(self, submission: Submission, grant: Grant, place: Place, on_nearly_free: Callable[[], None]) -> None:
        """`on_nearly_free` is called just before the lanes are given up, if this process could run another task."""
        self._submission, self._grant, self._place, self._on_nearly_free = submission, grant, place, on_nearly_free
        self._journal, self._pid, self._is_reusable = submission.journal, os.getpid(), False

    def begin(self) -> bool:
        """False if it is not to run. Raises OSError if its start cannot be recorded, and it is then still waiting."""
        is_begun, holder = False, self._grant.holder
        try:
            holder.wrapper = identify(self._pid)
            job_files.amend_lease(self._place.reader.runtime_dir, holder.id, holder.wrapper_fields())
            is_begun = self._journal.start(self._grant.number, holder)
        finally:
            if not is_begun:
                self._place.leave()
        return is_begun

    def run(self) -> None:
        (journal, request, state_dir, say, more_hooks), grant = self._submission, self._grant
        in_sweep, count = None if journal.plan.array is None else grant.number, journal.attempts[grant.number].count
        try:
            write_to_log(journal.plan.fill(request.log, grant.number))
            if count > 1:
                os.write(1, b"\n")  # the last attempt may have ended in the middle of a line
                say(f"attempt {count} of job {grant.holder.task}, at {time.strftime('%Y-%m-%d %H:%M:%S')}")
            for warning in grant.warnings:
                say(warning)
            os.chdir(request.folder)
            os.umask(request.umask)
            command = Command(request.words_of(in_sweep), request.environment_of(in_sweep))
            hooks, limits = more_hooks(grant), self._limits()
            # Other hooks can be slow after the end, and a memory limit moves this process into the task's scope.
            self._is_reusable = not (hooks or limits.mem_bytes)
            Run(self._place, command, limits, state_dir, say, [*hooks, self]).hold(grant.variables, self._is_cancelled)
        except (GpuwhoError, OSError) as error:
            why = f"{error.filename or 'the queue'}: {error.strerror}" if isinstance(error, OSError) else str(error)
            say(why)
            failure = Result("stopped", why=f"it could not start: {why}")
            result = Result("exited", error.exit_code) if isinstance(error, CannotRun) else failure
            self._is_reusable = False
            self.on_result(grant.holder.finished(result, time.time()))
            self._place.leave()

    def _limits(self) -> Limits:
        limits, request, job = Limits(), self._submission.request, self._grant.holder
        limits.budget_s, limits.time_s, limits.warning = job.budget_s, job.time_s, request.warning
        limits.stall_s, limits.mem_bytes, limits.vram_bytes = request.stall_s, request.mem_bytes, request.vram_bytes
        self._place.reader.reload()
        return limits.tighten(self._place.reader.settings)

    def _is_cancelled(self) -> str | None:
        """The signal alone could have been meant for the task before."""
        with contextlib.suppress(GpuwhoError, OSError):
            self._journal.refresh()
        return self._journal.attempts[self._grant.number].cancelled

    def on_result(self, job: Job) -> None:
        stored = leases.read_job(leases.lease_path(self._place.reader.runtime_dir, job.id), job.id)
        if stored and stored.uid == job.uid:
            job.parkings, job.parked_s = stored.parkings, parked_s(stored, job.ended)
        # On a full disk the task will count as lost.
        with contextlib.suppress(GpuwhoError, OSError):
            self._journal.end(self._grant.number, job.id, job.result or Result("lost"), job)
        # The process that follows a task's survivors is another one.
        if self._is_reusable and os.getpid() == self._pid and job.result and job.result.ending != "lost":
            self._on_nearly_free()
