"""The process that the runner forks for a task that has its lanes. It is that task's wrapper."""

import contextlib
import os
import time
from collections.abc import Callable

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.job import Job, Result
from gpuwho.queue import job_files
from gpuwho.queue.submitted.journal import Journal
from gpuwho.queue.submitted.logs import open_log
from gpuwho.queue.submitted.pending import PendingLock
from gpuwho.queue.submitted.request import Request
from gpuwho.queue.ticket import Ticket
from gpuwho.queue.wrapper.command import CannotRun, Command
from gpuwho.queue.wrapper.members import identify
from gpuwho.queue.wrapper.run import Hooks, Run
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.queue.wrapper.watchdog import Limits


def write_to_log(path: str) -> None:
    """From now on, this process's stdout and stderr."""
    descriptor = open_log(path)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


class Task(Hooks):
    def __init__(self, journal: Journal, request: Request, number: int, ticket: Ticket) -> None:
        self.journal, self.request, self.number, self.ticket = journal, request, number, ticket
        self.queued_at = time.monotonic()

    def begin(self, holder: Job, lock: PendingLock) -> bool:
        """False if it is not to run. Raises OSError if that cannot be recorded, and it is then still waiting."""
        is_begun = False
        try:
            self.ticket.job.wrapper = holder.wrapper = identify(os.getpid())
            job_files.amend_lease(self.ticket.reader.runtime_dir, holder.id, holder.wrapper_fields())
            is_begun = self.journal.start(self.number, holder)
        finally:
            # Until now, a new runner could have taken this task for one that waits.
            lock.let_go()
            if not is_begun:
                self.ticket.leave()
        return is_begun

    def run(
        self, holder: Job, state_dir: str, say: Callable[[str], None], more_hooks: Callable[[], list[Hooks]]
    ) -> None:
        request, plan, reader = self.request, self.journal.plan, self.ticket.reader
        in_sweep, attempt = None if plan.array is None else self.number, self.journal.attempts[self.number]
        try:
            write_to_log(plan.fill(request.log, self.number))
            if attempt.count > 1:
                say(f"attempt {attempt.count} of job {holder.task}, at {time.strftime('%Y-%m-%d %H:%M:%S')}")
            os.chdir(request.folder)
            os.umask(request.umask)
            command = Command(request.words_of(in_sweep), request.environment_of(in_sweep))
            variables = JobVariables(
                reader.snapshotter, command.words, request.indices, self.ticket.waiter.seen.gpus, say
            )
            run = Run(self.ticket, command, self._limits(holder), state_dir, say, [*more_hooks(), self])
            run.execute(variables, None, holder)
        except (GpuwhoError, OSError) as error:
            why = f"{error.filename or 'the queue'}: {error.strerror}" if isinstance(error, OSError) else str(error)
            say(why)
            result = (
                Result("exited", error.exit_code)
                if isinstance(error, CannotRun)
                else Result("stopped", why=f"it could not start: {why}")
            )
            self.on_result(holder.finished(result, time.time()))
            self.ticket.leave()

    def _limits(self, job: Job) -> Limits:
        limits, request = Limits(), self.request
        limits.budget_s, limits.time_s, limits.warning = job.budget_s, job.time_s, request.warning
        limits.stall_s, limits.mem_bytes, limits.vram_bytes = request.stall_s, request.mem_bytes, request.vram_bytes
        return limits.tighten(self.ticket.reader.settings)

    def on_result(self, job: Job) -> None:
        # On a full disk the task will count as lost.
        with contextlib.suppress(GpuwhoError, OSError):
            self.journal.end(self.number, job.id, job.result or Result("lost"), job.pids)
