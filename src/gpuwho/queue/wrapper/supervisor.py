"""A job from the start of its command to the end of its last process that matters."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job, Result
from gpuwho.procs import tree
from gpuwho.procs.signal_pipe import SignalPipe
from gpuwho.queue import job_files
from gpuwho.queue.cancel import CANCEL_SIGNAL
from gpuwho.queue.parking import NUDGE_SIGNAL
from gpuwho.queue.state import QueueReader
from gpuwho.queue.turns.pipe import TurnPipe
from gpuwho.queue.wrapper.members import Members, identify
from gpuwho.queue.wrapper.watchdog import Limits, Watchdog
from gpuwho.units import format_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho.queue.wrapper.parking_thread import ParkingThread

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_SAMPLE_EVERY_S, _SAMPLE_LENDER_EVERY_S = 0.2, 2.0
# Helpers such as multiprocessing's resource tracker end by themselves, just after the command.
_STRAGGLER_PATIENCE_S = 0.25
_REAPING_PATIENCE_S = 3.0


def unignored(numbers: tuple[signal.Signals, ...]) -> list[int]:
    """What the caller ignores, as under nohup, stays ignored."""
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _send(number: int, pids: list[int]) -> None:
    for pid in pids:
        # It may have become another user's, as under sudo.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.kill(pid, number)


class Supervisor:
    def __init__(self, reader: QueueReader, job: Job, limits: Limits, say: Callable[[str], None]) -> None:
        self._reader, self.job, self._say = reader, job, say
        self._caught = [*unignored(ENDING + _SUSPENDING), CANCEL_SIGNAL, NUDGE_SIGNAL, signal.SIGCHLD, signal.SIGCONT]
        self._members, self._has_limits = Members(job), any(vars(limits).values())
        self._limits, self._warning = limits, limits.warning
        self.watchdog = Watchdog(reader, job, self._members, limits, say)
        self.turn_pipe = TurnPipe(reader.runtime_dir, job.id)
        self.on_sample: Callable[[], None] = lambda: None
        self.why_cancelled: Callable[[], str | None] | None = None
        """If set, it says whether a cancellation's signal is meant for this job."""
        self._result: Result | None = None
        self._stop_reason: str | None = None
        self._turn_error: str | None = None
        self._sample_due = 0.0
        self._parking_thread: ParkingThread | None = None
        self._may_park = True
        self.was_terminated = False
        """Whether the wrapper itself was sent SIGTERM, as at a shutdown."""
        self.is_handed_on = False
        """Whether a process in the background has taken over the job."""

    def catch_signals(self) -> None:
        self.signals = SignalPipe(self._caught)

    def close(self) -> None:
        self.signals.close(CANCEL_SIGNAL)
        self.turn_pipe.close()

    def supervise(self, job: Job, child: int) -> Result:
        """If the command leaves processes behind, this returns twice: at once, and later in the background."""
        self.job, job.command = job, identify(child)
        self._sample_due = time.monotonic() + _SAMPLE_EVERY_S
        if job.is_preemptible:
            self._nudge_parking_thread()
        self._watch(lambda: self._has_ended(child), lambda: [child])
        self._end_parking()
        self._stop_reason = self._stop_reason or self.watchdog.scope_stop_reason()
        if self._result and not self._stop_reason and self._members.any_left():
            self._linger()
        if self._result and not self._stop_reason:
            # The command may have died of a shutdown's signal before ours was read.
            while caught := self.signals.take(0):
                self.was_terminated |= caught[0] == signal.SIGTERM
            return self._result
        self.job.stopping = child
        self._mark_as_ending()
        self._say(f"stopping job {self.job.public_id}: {self._stop_reason}")
        tree.stop_all(self._members.living, self._reader.settings.queue_grace_s)
        # A CUDA process looks dead while its other threads still hold the GPU. It is gone once it can be reaped.
        deadline = time.monotonic() + _REAPING_PATIENCE_S
        while self._members.any_left() and time.monotonic() < deadline:
            self.signals.take(0.1)
        if self._parking_thread:
            self._parking_thread.close(_REAPING_PATIENCE_S)
        return Result("stopped", why=self._stop_reason)

    def _nudge_parking_thread(self) -> None:
        from gpuwho.queue.wrapper.parking_thread import ParkingThread

        if self._may_park:
            self._parking_thread = self._parking_thread or ParkingThread(
                self._reader, self.job, self._limits.mem_bytes, self._say
            )
            self._parking_thread.nudge()

    def _end_parking(self) -> None:
        """The command may end while a process that it started is parked. That one needs its parker until it is back."""
        self._may_park = False
        if (thread := self._parking_thread) and not thread.close(0 if self._stop_reason else _SAMPLE_EVERY_S):
            self._mark_as_ending()
            self._watch(lambda: thread.close(0), self._members.living)

    def _note_signal_while_parked(self, number: int) -> None:
        self.read_turns()
        if self.turn_pipe.is_parked and number in _SUSPENDING:
            # The command cannot stop in answer, and the shell is waiting on us.
            self.signals.suspend(number)
        elif self.turn_pipe.is_parked:
            name = self.job.public_id
            self._say(
                f"job {name} is parked. If it handles this signal, it does so when it is back; "
                f"`gpuwho cancel {name}` ends it now"
            )

    def _watch(self, is_over: Callable[[], bool], recipients: Callable[[], list[int]], until: float = 1e18) -> None:
        """Enforces the limits and passes on signals, until it is over or the job must be stopped."""
        while not (self._stop_reason or is_over() or time.monotonic() >= until):
            number, from_kernel, uid = self.signals.take(min(self._sample_due, until) - time.monotonic()) or (0, 0, 0)
            self.was_terminated |= number == signal.SIGTERM
            if self._parking_thread and number in ENDING + _SUSPENDING:
                self._note_signal_while_parked(number)
            if number == NUDGE_SIGNAL:
                self._nudge_parking_thread()
            elif number == CANCEL_SIGNAL and self.why_cancelled:
                self._stop_reason = self.why_cancelled()
            elif number == CANCEL_SIGNAL:
                self._stop_reason = f"it was cancelled by {'its owner' if uid == self.job.uid else 'root'}"
            # What the terminal sends goes to the whole foreground group, so the command has had it already.
            elif number not in (0, signal.SIGCHLD) and (not from_kernel or number == signal.SIGHUP):
                _send(number, recipients())
            elif time.monotonic() >= self._sample_due and not is_over():
                self._sample()
                if self._warning and self.turn_pipe.held_s() >= self._limits.time_s - self._warning[1]:
                    _send(self._warning[0], recipients())
                    self._warning = None
                is_idle = self.turn_pipe.lent and not (self._has_limits or self.job.ending or self._parking_thread)
                self._sample_due = time.monotonic() + (_SAMPLE_LENDER_EVERY_S if is_idle else _SAMPLE_EVERY_S)

    def _has_ended(self, child: int) -> bool:
        """Orphans that we adopted are reaped on the way."""
        while not self._result and (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            pid, status = found
            if pid == child and not os.WIFSTOPPED(status):
                code = os.waitstatus_to_exitcode(status)
                self._result = Result("signalled" if code < 0 else "exited", abs(code))
            elif pid == child and os.WSTOPSIG(status) in _SUSPENDING:
                # The shell is waiting on us, so we stop as the command did.
                self.signals.suspend(os.WSTOPSIG(status))
        return bool(self._result)

    def read_turns(self) -> None:
        pipe = self.turn_pipe
        pipe.read_messages()
        if pipe.error != self._turn_error:
            self._turn_error = pipe.error
            self._say(f"job {self.job.public_id} keeps its lanes at its turns: {pipe.error}")

    def _sample(self) -> None:
        pipe = self.turn_pipe
        self.read_turns()
        # A job is never stopped because its state cannot be read.
        with contextlib.suppress(GpuwhoError, OSError):
            if pipe.is_parked:
                self._stop_reason = pipe.loss
            else:
                self._stop_reason = self.watchdog.stop_reason(self.job, pipe.held_s(), pipe.last_turn, pipe.lent)
        self.job.peak_bytes = self.watchdog.peak_bytes
        if self.job.peak_bytes or self.job.ending:
            self._amend_lease()
        self.on_sample()

    def _amend_lease(self) -> None:
        """Called at every sample, because a turn replaces the lease and may drop what was appended meanwhile."""
        runtime_dir, job = self._reader.runtime_dir, self.job
        stored = leases.read_job(leases.lease_path(runtime_dir, job.id), job.id)
        if stored and (
            (stored.wrapper, stored.ending, stored.stopping) != (job.wrapper, job.ending, job.stopping)
            or stored.peak_bytes < job.peak_bytes
        ):
            with contextlib.suppress(OSError):
                job_files.amend_lease(runtime_dir, job.id, job.wrapper_fields())

    def _mark_as_ending(self) -> None:
        self.job.ending = True
        self._amend_lease()

    def _linger(self) -> None:
        """Keeps the lanes while a survivor is on a card, or may yet get there."""
        self._mark_as_ending()
        members, watchdog, linger_s = self._members, self.watchdog, self._reader.settings.queue_linger_s
        self._watch(lambda: not members.any_left(), members.living, time.monotonic() + _STRAGGLER_PATIENCE_S)
        if self._stop_reason or not members.any_left():
            return
        pids = sorted(members.living())
        # If it cannot fork, this process lingers itself.
        with contextlib.suppress(OSError):
            successor = members.follow_in_background()
            self.job.wrapper = identify(successor or os.getpid())
            self._amend_lease()
            if successor:
                self.is_handed_on = True
                listed = ", ".join(map(str, pids[:5])) + ", …" * (len(pids) > 5)
                span = format_span(linger_s)
                self._say(
                    f"the command has ended, but left processes running (pid {listed}). Job {self.job.public_id} "
                    f"keeps its GPUs and its limits until they end, or none has been on a GPU for {span}"
                )
                return
            self.catch_signals()
        watchdog.note_on_card()
        self._watch(lambda: not members.any_left() or watchdog.off_card_s > linger_s, members.living)
