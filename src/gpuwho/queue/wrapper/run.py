"""The wrapper: queue, start the command in the foreground, watch it, and hand its lanes on."""

import errno
import fcntl
import os
import signal
import time
from collections.abc import Callable

from gpuwho import _native, files, kvlines, places
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.leases import Job
from gpuwho.live.runtime.shared_folders import QUEUE
from gpuwho.procs import tree
from gpuwho.queue import job_log
from gpuwho.queue.fairness import note_served
from gpuwho.queue.state import QueueReader, remove_files
from gpuwho.queue.turn_pipe import TurnPipe
from gpuwho.queue.waiter import Waiter, amend_lease, wake_successors
from gpuwho.queue.wakeup import Wakeup
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.queue.wrapper.watchdog import Limits, Watchdog
from gpuwho.units import format_span

STOPPED, OWN_ERROR, NOT_EXECUTABLE, NOT_FOUND = 124, 125, 126, 127
CANCEL_SIGNAL = signal.SIGRTMIN + 1

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_SAMPLE_EVERY_S = 0.2
_REAPING_PATIENCE_S = 3.0
_TICKET_DESCRIPTOR = 20


class _Signalled(BaseException):
    pass


def _raise_signalled(number: int, _: object) -> None:
    raise _Signalled(number)


def _callers_environment() -> dict[bytes, bytes]:
    """Python sets LC_CTYPE for itself in the C locale, which the command would not have had."""
    environment = dict(os.environb)
    if b"LC_CTYPE" in environment:
        with open("/proc/self/environ", "rb") as file:
            original = dict([entry.partition(b"=")[::2] for entry in file.read().split(b"\0")])
        del environment[b"LC_CTYPE"]
        environment |= {key: value for key, value in original.items() if key == b"LC_CTYPE"}
    return environment


class Run:
    def __init__(
        self,
        reader: QueueReader,
        job: Job,
        limits: Limits,
        variables: JobVariables,
        state_dir: str,
        say: Callable[[str], None],
    ) -> None:
        self._reader, self._job, self._limits, self._state_dir, self._say = reader, job, limits, state_dir, say
        self._runtime_dir, self._job_variables = reader.runtime_dir, variables
        # What the caller ignores, as under nohup, stays ignored.
        self._ending = [number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN]
        self._awaited = {*self._ending, CANCEL_SIGNAL, signal.SIGCHLD, signal.SIGCONT, *_SUSPENDING}
        self._callers_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._watchdog: Watchdog | None = None
        self._waiter: Waiter | None = None
        self._stop_reason: str | None = None
        self.fatal_signal = 0
        """The signal that ended the command, or the wait."""

    def execute(
        self,
        command: list[str],
        timeout_s: float | None,
        on_grant: Callable[[tuple[str, ...]], None] = lambda _: None,
        on_exit: Callable[[], None] = lambda: None,
    ) -> int:
        """The exit code. `on_grant`, which is told the GPUs, and `on_exit` run while the lanes are held."""
        try:
            try:
                for number in (*self._ending, CANCEL_SIGNAL):
                    signal.signal(number, _raise_signalled)
                granted = self._queue(timeout_s)
            finally:
                signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)
            if not granted:
                return STOPPED
            on_grant(self._job.gpus)
            began = time.monotonic()
            exit_code = self._supervise(command)
            ended = time.monotonic()
            on_exit()
        except _Signalled as signalled:
            if signalled.args[0] != CANCEL_SIGNAL:
                self.fatal_signal = int(signalled.args[0])
                return 128 + self.fatal_signal
            self._say("cancelled while waiting")
            return STOPPED
        finally:
            files.remove(leases.lease_path(self._runtime_dir, self._job.id))
            files.remove(leases.ticket_path(self._runtime_dir, self._job.id))
            try:
                # The next waiter probably gets these lanes, so wake it before working out the successors.
                if self._waiter:
                    self._waiter.wake_next()
                wake_successors(self._reader)
            except GpuwhoError:
                pass  # a flooded folder must not change the command's exit code
            remove_files(self._runtime_dir, self._job.id)
        self._record(exit_code, began, ended)
        self._reader.sweep()
        return exit_code

    def die_if_interrupted(self) -> None:
        """A shell leaves its loop on Ctrl+C only if the command died of it; it reports that as 130 too."""
        if self.fatal_signal == signal.SIGINT and os.getsid(0) != os.getpid():
            try:
                os.close(os.open("/dev/tty", os.O_RDONLY))
            except OSError:
                return
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            signal.raise_signal(signal.SIGINT)

    def _queue(self, timeout_s: float | None) -> bool:
        job, limits = self._job, self._limits
        if vars(limits) or job.job_class == "bench":
            self._watchdog = Watchdog(self._reader, job, limits)
        self._turn_pipe, self._environment = TurnPipe(self._runtime_dir, job.id), _callers_environment()
        wakeup = Wakeup(self._runtime_dir, job.id)
        job.arrived = time.time()
        self._write_ticket()
        outer = (places.variable("GPUWHO_TICKET") or "").rpartition("/")[2].removesuffix(".ticket")
        inside = f" (it was started inside job {outer}, which keeps its own lanes meanwhile)" * bool(outer)
        waiter = Waiter(self._reader, job, wakeup, lambda why: self._say(f"job {job.id} is waiting: {why}{inside}"))
        holder = waiter.wait(time.monotonic() + (timeout_s or float("inf")))
        if holder is None:
            self._say(f"timed out after {timeout_s:g} s: {waiter.why}")
            return False
        self._job, self._wakeup, self._waiter = holder, wakeup, waiter
        self._variables = self._job_variables.for_grant(
            holder.gpus, self._reader.snapshotter.snapshot(with_leases=False).gpus
        )
        return True

    def _write_ticket(self) -> None:
        # Locked before anyone can see it. The command inherits the lock, which then outlives a killed wrapper.
        draft = f"{self._runtime_dir}/{QUEUE}/.{self._job.id}"
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if not _native.take_life_lock(descriptor):
                raise GpuwhoError(f"{self._runtime_dir} is on a file system without locks")
            files.write_all(descriptor, kvlines.encode(self._job.to_fields()))
            os.fchmod(descriptor, 0o644)
            os.rename(draft, leases.ticket_path(self._runtime_dir, self._job.id))
        except BaseException:
            files.remove(draft)
            raise
        # Out of the way of the standard streams, and of the numbers that shell scripts use.
        fcntl.fcntl(descriptor, fcntl.F_DUPFD, _TICKET_DESCRIPTOR)
        os.close(descriptor)

    def _spawn(self, command: list[str]) -> int:
        ticket_path = leases.ticket_path(self._runtime_dir, self._job.id)
        variables = self._variables | {
            "GPUWHO_TICKET": ticket_path if ticket_path[0] == "/" else f"{os.getcwd()}/{ticket_path}"
        }
        environment = self._environment | {name.encode(): places.encoded(value) for name, value in variables.items()}
        # Python ignores these two for itself.
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            return os.posix_spawnp(command[0], command, environment, setsigmask=self._callers_mask, setsigdef=restored)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # A script without a #! line, which a shell would run itself.
        return self._spawn(["/bin/sh", "-c", '"$0" "$@"', *command])

    def _supervise(self, command: list[str]) -> int:
        self._turn_pipe.begin(self._job)
        self._wakeup.close()
        _native.adopt_orphans()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            child = self._spawn(command)
        except (OSError, ValueError) as error:
            missing = isinstance(error, (FileNotFoundError, ValueError))
            self._say(f"{command[0]}: {'command not found' if missing else getattr(error, 'strerror', error)}")
            return NOT_FOUND if missing else NOT_EXECUTABLE
        try:
            (ticks,) = _native.read_start_ticks(b"/proc", [child])
            self._job = amend_lease(self._runtime_dir, self._job, job_pid=child, job_ticks=ticks or 0)
            note_served(self._runtime_dir, self._job.label, self._job.since)
            if self._waiter:
                self._waiter.wake_next()
        except OSError as error:
            self._say(f"cannot note the job's pid: {error.strerror}")

        due = time.monotonic() + (0 if self._watchdog else _SAMPLE_EVERY_S)
        while not self._stop_reason:
            number, code, sender_uid = _native.await_signal(self._awaited, due - time.monotonic()) or (0, 0, 0)
            if not number:
                due = time.monotonic() + _SAMPLE_EVERY_S
                self._sample()
            elif number == CANCEL_SIGNAL:
                self._stop_reason = f"it was cancelled by {'its owner' if sender_uid == self._job.uid else 'root'}"
            elif number != signal.SIGCHLD:
                # What the terminal sends goes to the whole foreground group, so the command has had it already.
                if code <= 0 or number == signal.SIGHUP:
                    _pass_on(child, number)
            elif (exit_code := _reap(child)) is not None:
                self._stop_reason = self._watchdog.scope_stop_reason() if self._watchdog else None
                if not self._stop_reason:
                    self.fatal_signal = max(-exit_code, 0)
                    return 128 - exit_code if exit_code < 0 else exit_code
        return self._stop()

    def _sample(self) -> None:
        turn_pipe = self._turn_pipe
        turn_pipe.read_messages()
        if turn_pipe.finished_holds:
            self._write_job_log([])
        try:
            if watchdog := self._watchdog:
                self._stop_reason = watchdog.stop_reason(
                    self._job, turn_pipe.held_s(), turn_pipe.last_turn, turn_pipe.lent
                )
        except GpuwhoError:
            pass  # a job is never stopped because its state cannot be read

    def _stop(self) -> int:
        try:
            # The lane stays ours until all of the job is gone, not just its first process.
            amend_lease(self._runtime_dir, self._job, job_pid=self._job.pid, job_ticks=self._job.ticks)
        except OSError:
            pass
        self._say(f"stopping job {self._job.id}: {self._stop_reason}")
        tree.stop_all(lambda: tree.descendants(os.getpid()), self._reader.settings.queue_grace_s)
        _reap_all()
        return STOPPED

    def _record(self, exit_code: int, began: float, ended: float) -> None:
        run_s = ended - began
        job, turn_pipe, watchdog = self._job, self._turn_pipe, self._watchdog
        turn_pipe.read_messages()
        turn_pipe.end_hold(ended)
        line: dict[str, object] = {"ev": "job", "t": time.time(), "id": job.id, "label": job.label}
        line |= {"class": job.job_class, "cmd": job.cmd, "exit": exit_code, "run_s": run_s}
        line |= {"budget_s": job.budget_s or None, "stopped": self._stop_reason}
        line |= {"turns": turn_pipe.turns, "reported": turn_pipe.reported, "work_ms": turn_pipe.work_ms or None}
        line |= {"gaps_ms": turn_pipe.gaps_ms.to_text(), "longest_ms": turn_pipe.longest_ms.to_text()}
        if watchdog and job.job_class == "bench":
            line |= {"shared_with": len(watchdog.shared_with), "load": watchdog.mean_load}
            self._say(f"bench {describe_bench(run_s, len(watchdog.shared_with), watchdog.mean_load)}")
        self._write_job_log([line])

    def _write_job_log(self, more: list[dict[str, object]]) -> None:
        holds, self._turn_pipe.finished_holds = self._turn_pipe.finished_holds, []
        lines: list[dict[str, object]] = []
        for hold in holds:
            line: dict[str, object] = {"ev": "hold", "t": hold.end, "id": self._job.id, "label": hold.label}
            lines.append(line | {"gpus": hold.gpus, "begin": hold.begin, "wait_s": hold.wait_s})
        try:
            job_log.append(self._state_dir, lines + more)
        except OSError as error:
            if more:
                self._say(f"this job will be missing from `gpuwho stats`: {self._state_dir}/spool: {error.strerror}")


def describe_bench(run_s: float, shared_with: int, load: float | None) -> str:
    shared = f"shared its card with {shared_with} other job{'s' * (shared_with != 1)}"
    return f"took {format_span(run_s)}, {shared}, mean load {'unknown' if load is None else f'{load:.0f}%'}"


def _pass_on(child: int, number: int) -> None:
    try:
        os.kill(child, number)
    except PermissionError:
        pass  # it has become another user's, as under sudo


def _reap_all() -> None:
    """A CUDA process looks dead while its other threads still hold the GPU. It is gone once it can be reaped."""
    deadline = time.monotonic() + _REAPING_PATIENCE_S
    try:
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _native.await_signal([signal.SIGCHLD], 0.1)
    except ChildProcessError:
        pass


def _reap(child: int) -> int | None:
    """The command's exit code, or minus its signal, if it has ended. Orphans that we adopted are reaped on the way."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == 0:
            return None
        if pid == child and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if pid == child and (number := os.WSTOPSIG(status)) in _SUSPENDING:
            # The shell is waiting on us, so we stop as the command did.
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])
