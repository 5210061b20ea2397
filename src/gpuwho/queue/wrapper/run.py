"""The wrapper: queue, start the command in the foreground, hand its lanes on, and record how it ended."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from gpuwho import places
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job, Result
from gpuwho.queue import job_files, job_log
from gpuwho.queue.cancel import CANCEL_SIGNAL
from gpuwho.queue.fairness import note_served
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.open_records import OpenRecord
from gpuwho.queue.state import QueueReader
from gpuwho.queue.turns.api import JOB_VARIABLE
from gpuwho.queue.waiter import Waiter
from gpuwho.queue.wakeup import Wakeup
from gpuwho.queue.wrapper.command import CannotRun, Command
from gpuwho.queue.wrapper.supervisor import ENDING, Supervisor, unignored
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.queue.wrapper.watchdog import Limits
from gpuwho.units import format_span

_RECORD_EVERY_S = 1.0


class _Signalled(BaseException):
    pass


def _raise_signalled(number: int, _: object) -> None:
    raise _Signalled(number)


class Hooks:
    """What else is to be done along the way. `on_grant` and `on_end` run while the lanes are held."""

    def on_queued(self, job: Job) -> None:
        pass

    def on_grant(self, job: Job) -> None:
        pass

    def on_end(self) -> None:
        pass

    def on_left(self) -> None:
        pass


class Run:
    def __init__(
        self,
        reader: QueueReader,
        job: Job,
        command: Command,
        limits: Limits,
        state_dir: str,
        say: Callable[[str], None],
    ) -> None:
        self._reader, self._job, self._state_dir, self._say = reader, job, state_dir, say
        self._runtime_dir, self._command = reader.runtime_dir, command
        self._supervisor = Supervisor(reader, job, limits, say)
        self._wakeup = Wakeup(self._runtime_dir, job.id)
        self._waiter = Waiter(reader, job, self._wakeup, self._explain)
        job.arrived = time.time()
        self._open_record, self._recorded_at = OpenRecord(state_dir, job), 0.0
        self._supervisor.on_sample = self._record_progress

    def execute(self, variables: JobVariables, timeout_s: float | None, hooks: Hooks) -> Result:
        """If the command leaves processes behind, this returns twice: at once, and later in the background."""
        try:
            result = self._queue(timeout_s, hooks)
            began = time.monotonic()
            result = result or self._hold(variables, hooks)
            ended = time.monotonic()
        except BaseException:
            self._leave()
            self._open_record.remove()
            raise
        if not self._supervisor.is_handed_on:
            self._leave()
            self._record(result, began, ended)
            job_files.sweep(self._runtime_dir)
            hooks.on_left()
        return result

    def _queue(self, timeout_s: float | None, hooks: Hooks) -> Result | None:
        """None: the job has its lanes."""
        try:
            try:
                # If another thread takes the signal, this is what wakes the one that handles it.
                signal.set_wakeup_fd(self._wakeup.descriptor, warn_on_full_buffer=False)
                for number in (numbers := [*unignored(ENDING), CANCEL_SIGNAL]):
                    signal.signal(number, _raise_signalled)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
                job_files.write_ticket(self._runtime_dir, self._job)
                hooks.on_queued(self._job)
                holder = self._waiter.wait(time.monotonic() + (timeout_s or float("inf")))
            finally:
                self._supervisor.catch_signals()
                signal.set_wakeup_fd(-1)
        except _Signalled as signalled:
            return self._interrupted(signalled.args[0])
        if holder is None:
            self._say(why := f"timed out after {timeout_s:g} s: {self._waiter.why}")
            return Result("stopped", why=why)
        hooks.on_grant(holder)
        # One from the terminal would never reach the command.
        while (caught := self._supervisor.signals.take(0)) and caught[0] not in (*ENDING, CANCEL_SIGNAL):
            pass
        if caught:
            hooks.on_end()
            return self._interrupted(caught[0])
        self._job = holder
        return None

    def _explain(self, why: str) -> None:
        outer = (places.variable(JOB_VARIABLE) or "").rpartition("/")[2].removesuffix(".ticket")
        inside = f" (it was started inside job {outer}, which keeps its own lanes meanwhile)" * bool(outer)
        self._say(f"job {self._job.id} is waiting: {why}{inside}")
        if not self._waiter.why and (script := self._command.missing_script()):
            self._say(f"there is no {script} yet, so the command may fail when its turn comes")

    def _interrupted(self, number: int) -> Result:
        if number != CANCEL_SIGNAL:
            return Result("signalled", int(number))
        self._say(why := "cancelled while waiting")
        return Result("stopped", why=why)

    def _hold(self, variables: JobVariables, hooks: Hooks) -> Result:
        job, supervisor = self._job, self._supervisor
        ticket = {JOB_VARIABLE: os.path.abspath(leases.ticket_path(self._runtime_dir, job.id))}
        supervisor.turn_pipe.begin(job)
        self._open_record.update(job, job.since)
        self._wakeup.close()
        try:
            granted = variables.for_grant(job.gpus, self._waiter.seen.gpus)
            child = self._command.start(self._runtime_dir, job, granted | ticket)
        except CannotRun as error:
            self._say(str(error))
            return Result("exited", error.exit_code)
        else:
            note_served(self._runtime_dir, job.label, job.since)
            self._waiter.wake_next()
            return supervisor.supervise(job, child)
        finally:
            if not supervisor.is_handed_on:
                hooks.on_end()

    def _leave(self) -> None:
        job_files.release(self._runtime_dir, self._job.id)
        # The next waiter probably gets these lanes, so wake it before working out the successors.
        self._waiter.wake_next()
        # A flooded folder must not change the command's exit code.
        with contextlib.suppress(GpuwhoError, OSError):
            wake_successors(self._reader)
        job_files.remove_files(self._runtime_dir, self._job)

    def _record_progress(self) -> None:
        pipe, now = self._supervisor.turn_pipe, time.monotonic()
        if pipe.finished_holds or now - self._recorded_at >= _RECORD_EVERY_S:
            self._recorded_at = now
            self._open_record.update(pipe.present(self._job), time.time())
        if pipe.finished_holds:
            with contextlib.suppress(OSError):
                self._write_job_log([])

    def _record(self, result: Result, began: float, ended: float) -> None:
        job, pipe, watchdog = self._job, self._supervisor.turn_pipe, self._supervisor.watchdog
        line = job_log.result_line(job.finished(result, time.time()))
        if job.gpus:
            self._supervisor.read_turns()
            pipe.end_hold(ended)
            line |= {"run_s": ended - began, "turns": pipe.turns, "reported": pipe.reported}
            line |= {"work_ms": pipe.work_ms or None, "gaps_ms": pipe.gaps_ms.to_text()}
            line |= {"longest_ms": pipe.longest_ms.to_text()}
        if job.gpus and job.job_class == "bench":
            line |= {"shared_with": len(watchdog.shared_with), "load": watchdog.mean_load}
            self._say(f"bench {describe_bench(ended - began, len(watchdog.shared_with), watchdog.mean_load)}")
        try:
            self._write_job_log([line])
        except OSError as error:
            if job.gpus:
                self._say(f"this job will be missing from `gpuwho stats`: {self._state_dir}/spool: {error.strerror}")
        self._open_record.remove()

    def _write_job_log(self, more: list[dict[str, object]]) -> None:
        pipe = self._supervisor.turn_pipe
        holds, pipe.finished_holds = pipe.finished_holds, []
        job_log.append(self._state_dir, [hold.to_line(self._job.id) for hold in holds] + more)


def describe_bench(run_s: float, shared_with: int, load: float | None) -> str:
    shared = f"shared its card with {shared_with} other job{'s' * (shared_with != 1)}"
    return f"took {format_span(run_s)}, {shared}, mean load {'unknown' if load is None else f'{load:.0f}%'}"
