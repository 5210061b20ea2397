"""The wrapper: queue, start the command in the foreground, hand its lanes on, and record how it ended."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from gpuwho import places
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job, Result
from gpuwho.queue import job_files, job_log
from gpuwho.queue.cancel import CANCEL_SIGNAL
from gpuwho.queue.fairness import note_served
from gpuwho.queue.open_records import OpenRecord
from gpuwho.queue.ticket import Place, Ticket
from gpuwho.queue.turns.api import JOB_VARIABLE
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
    """What else is to be done along the way. All from `on_grant` to `on_result` run while the lanes are held."""

    def on_queued(self, job: Job) -> None:
        pass

    def on_grant(self, job: Job) -> None:
        pass

    def on_start(self, job: Job) -> None:
        pass

    def on_end(self) -> None:
        pass

    def on_result(self, job: Job) -> None:
        pass

    def on_left(self) -> None:
        pass


class Run:
    """If the command leaves processes behind, `queue` and `hold` return twice: at once, and later in the background."""

    def __init__(
        self,
        place: Place,
        command: Command,
        limits: Limits,
        state_dir: str,
        say: Callable[[str], None],
        hooks: list[Hooks],
    ) -> None:
        self._place, self._job, self._state_dir, self._say = place, place.job, state_dir, say
        self._runtime_dir, self._command, self._hooks = place.reader.runtime_dir, command, hooks
        self._supervisor = Supervisor(place.reader, place.job, limits, say)
        self._open_record, self._recorded_at = OpenRecord(state_dir, place.job), 0.0
        self._supervisor.on_sample = self._record_progress

    def queue(self, ticket: Ticket, variables: JobVariables, timeout_s: float | None) -> Result:
        """Waits for lanes with this ticket, which is the job's place, and then runs the command."""
        return self._execute(
            lambda: self._wait(ticket, timeout_s), lambda: variables.for_grant(self._job.gpus, ticket.waiter.seen.gpus)
        )

    def hold(self, variables: dict[str, str], why_cancelled: Callable[[], str | None]) -> Result:
        """For a job that has its lanes already. This process can run another afterwards."""
        self._supervisor.why_cancelled = why_cancelled
        self._supervisor.catch_signals()
        result = self._execute(
            lambda: Result("stopped", why=why) if (why := why_cancelled()) else self._begin(self._job),
            lambda: variables,
        )
        self._supervisor.close()
        return result

    def _execute(self, get_lanes: Callable[[], Result | None], variables: Callable[[], dict[str, str]]) -> Result:
        supervisor = self._supervisor
        try:
            result = get_lanes()
            began = time.monotonic()
            result = result or self._run_command(variables())
            ended = time.monotonic()
            if supervisor.is_handed_on:
                self._open_record.update(supervisor.turn_pipe.present(self._job), time.time())
                return result
            # Nobody is at a submitted job's terminal, so SIGTERM to its wrapper is the machine going down.
            if self._job.task and supervisor.was_terminated and result.ending != "stopped":
                result = Result("lost")
            done = self._job.finished(result, time.time())
            done.pids = tuple(sorted(supervisor.watchdog.pids))
            for hooks in self._hooks:
                hooks.on_result(done)
        except BaseException:
            self._place.leave()
            self._open_record.remove()
            raise
        self._place.leave()
        self._record(done, began, ended)
        if not self._job.more:
            job_files.sweep(self._runtime_dir)
        for hooks in self._hooks:
            hooks.on_left()
        return result

    def _wait(self, ticket: Ticket, timeout_s: float | None) -> Result | None:
        """None: the job has its lanes."""
        waiter = ticket.waiter
        waiter.explain = lambda why: self._explain(why, is_first=not waiter.why)
        try:
            try:
                # If another thread takes the signal, this is what wakes the one that handles it.
                signal.set_wakeup_fd(ticket.wakeup.descriptor, warn_on_full_buffer=False)
                for number in (numbers := [*unignored(ENDING), CANCEL_SIGNAL]):
                    signal.signal(number, _raise_signalled)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
                ticket.write()
                for hooks in self._hooks:
                    hooks.on_queued(self._job)
                holder = waiter.wait(time.monotonic() + (timeout_s or float("inf")))
            finally:
                self._supervisor.catch_signals()
                signal.set_wakeup_fd(-1)
        except _Signalled as signalled:
            return self._interrupted(signalled.args[0])
        if holder is None:
            self._say(why := f"timed out after {timeout_s:g} s: {waiter.why}")
            return Result("stopped", why=why)
        ticket.wakeup.close()
        return self._begin(holder)

    def _begin(self, holder: Job) -> Result | None:
        for hooks in self._hooks:
            hooks.on_grant(holder)
        # One from the terminal would never reach the command.
        while (caught := self._supervisor.signals.take(0)) and not self._ends_job(caught[0]):
            pass
        if caught:
            self._supervisor.was_terminated = caught[0] == signal.SIGTERM
            self._end()
            return self._interrupted(caught[0])
        self._job = holder
        return None

    def _ends_job(self, number: int) -> bool:
        why_cancelled = self._supervisor.why_cancelled
        return number in ENDING or (number == CANCEL_SIGNAL and (not why_cancelled or bool(why_cancelled())))

    def _end(self) -> None:
        for hooks in self._hooks:
            hooks.on_end()

    def _explain(self, why: str, is_first: bool) -> None:
        outer = (places.variable(JOB_VARIABLE) or "").rpartition("/")[2].removesuffix(".ticket")
        inside = f" (it was started inside job {outer}, which keeps its own lanes meanwhile)" * bool(outer)
        self._say(f"job {self._job.id} is waiting: {why}{inside}")
        if is_first and (script := self._command.missing_script()):
            self._say(f"there is no {script} yet, so the command may fail when its turn comes")

    def _interrupted(self, number: int) -> Result:
        if number != CANCEL_SIGNAL:
            return Result("signalled", int(number))
        self._say(why := "cancelled while waiting")
        return Result("stopped", why=why)

    def _run_command(self, variables: dict[str, str]) -> Result:
        job, supervisor = self._job, self._supervisor
        ticket = {JOB_VARIABLE: os.path.abspath(leases.ticket_path(self._runtime_dir, job.id))}
        supervisor.turn_pipe.begin(job)
        self._open_record.update(job, job.since)
        try:
            child = self._command.start(self._runtime_dir, job, variables | ticket | {"GPUWHO_JOB_ID": job.public_id})
        except CannotRun as error:
            self._say(str(error))
            return Result("exited", error.exit_code)
        else:
            note_served(self._runtime_dir, job.label, job.since)
            self._place.wake_next()
            for hooks in self._hooks:
                hooks.on_start(job)
            return supervisor.supervise(job, child)
        finally:
            if not supervisor.is_handed_on:
                self._end()

    def _record_progress(self) -> None:
        pipe, now = self._supervisor.turn_pipe, time.monotonic()
        if pipe.finished_holds or now - self._recorded_at >= _RECORD_EVERY_S:
            self._recorded_at = now
            self._open_record.update(pipe.present(self._job), time.time())
        if pipe.finished_holds:
            with contextlib.suppress(OSError):
                self._write_job_log([])

    def _record(self, job: Job, began: float, ended: float) -> None:
        pipe, watchdog, line = self._supervisor.turn_pipe, self._supervisor.watchdog, job_log.result_line(job)
        if job.gpus:
            self._supervisor.read_turns()
            pipe.end_hold(ended)
            line |= {"run_s": ended - began, "turns": pipe.turns, "reported": pipe.reported}
            line |= {"work_ms": pipe.work_ms or None, "gaps_ms": pipe.gaps_ms.to_text()}
            line |= {"longest_ms": pipe.longest_ms.to_text()}
            line |= {"parkings": pipe.parkings, "parked_s": pipe.parked_s(ended)} if pipe.parkings else {}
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
