"""Keeping every thread of a process from running, except one.

Two things hold each thread, so that either may fail. ptrace holds it whatever signals come, but ends with the tracer.
A pending SIGSTOP stops the thread before its next instruction if the tracer dies, but any SIGCONT clears it.
The SIGSTOPs are never taken while the tracer lives, so the process's shell does not see it stop.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from gpuwho import _native
from gpuwho.procs.owners.sources import read_head
from gpuwho.procs.rights import full_rights

_TEND_EVERY_S = 0.05
_SIGNAL_PATIENCE_S = 1.0
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


def _bits(*numbers: int) -> int:
    return sum(1 << number - 1 for number in numbers)


def status_of(pid: int, thread: int | None = None) -> dict[str, str]:
    """The lines of /proc's `status`. Empty if the thread is gone."""
    lines = read_head(f"/proc/{pid}/task/{thread or pid}/status").splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def check_right_to_trace(pid: int) -> None:
    """Raises OSError. Opening this file takes the same right as tracing, and does nothing to the process."""
    with full_rights():
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))


def is_running_freely(pid: int) -> bool:
    """Whether it is neither stopped, nor traced, nor about to stop."""
    status = status_of(pid)
    is_free = status.get("State", "T")[0] not in "Tt" and status["TracerPid"] == "0"
    return is_free and not int(status["SigPnd"], 16) & _bits(signal.SIGSTOP)


class Freeze:
    """Call `begin`, and at last `release` or `abandon`. The tracer is a thread of its own."""

    def __init__(self, process: tuple[int, int], on_exit: Callable[[], None]) -> None:
        """`on_exit` is called if the process ends while it is frozen."""
        self._process, self._pid, self._spared, self._on_exit = process, process[0], 0, on_exit
        self._traced: set[int] = set()
        self._running: set[int] = set()
        self._blocked_before: int | None = None
        self._is_over = self._releases = False
        self._changed = threading.Event()
        self._tracer: threading.Thread | None = None

    def begin(self, timeout_s: float) -> None:
        """Returns once no thread runs. Raises OSError, such as TimeoutError for one that is stuck in the kernel."""
        begun: Future[None] = Future()
        self._tracer = threading.Thread(target=self._trace, args=(begun, time.monotonic() + timeout_s), daemon=True)
        with full_rights():
            self._tracer.start()
            begun.result()

    def spare(self, thread: int) -> None:
        """That thread may run from now on."""
        self._spared = thread
        self._changed.set()

    def release(self) -> None:
        self._releases = True
        self.abandon()

    def abandon(self) -> None:
        """The process is left stopped, as if the tracer had been killed."""
        self._is_over = True
        self._changed.set()
        if self._tracer:
            self._tracer.join()

    def _trace(self, begun: Future[None], deadline: float) -> None:
        """The kernel lets go of whatever this thread still traces when it ends."""
        try:
            self._stop_all(deadline)
            self._renew_stops()
        except OSError as error:
            begun.set_exception(error)
            return
        begun.set_result(None)
        while not self._is_over:
            if not self._tend():
                self._on_exit()
                return
            self._changed.wait(_TEND_EVERY_S)
            self._changed.clear()
        if self._releases:
            self._let_go()

    def _is_alive(self, thread: int) -> bool:
        return status_of(self._pid, thread).get("State", "Z")[0] not in "ZX"

    def _trace_new(self, deadline: float = 0) -> set[int]:
        new = set(map(int, os.listdir(f"/proc/{self._pid}/task"))) - self._traced
        for thread in new:
            while self._is_alive(thread):
                try:
                    _native.trace_thread(thread)
                    break
                except OSError:
                    # The thread may be ending, or a tracer that was killed may not have let go of it yet.
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.001)
        self._traced |= new
        return new

    def _stop_all(self, deadline: float) -> None:
        """A thread may start another until it has stopped."""
        if _native.read_start_ticks(b"/proc", [self._pid]) != [self._process[1]]:
            raise ProcessLookupError("it has ended")
        while new := self._trace_new(deadline):
            for thread in new:
                _native.interrupt_thread(thread)
            while new := {each for each in new if _native.signal_at_stop(each) is None and self._is_alive(each)}:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"its thread {min(new)} does not stop, as when a disk does not answer")
                time.sleep(0.001)

    def _renew_stops(self) -> None:
        for thread in self._traced - self._running:
            _native.signal_thread(self._pid, thread, signal.SIGSTOP)

    def _tend(self) -> bool:
        """False: the process has ended."""
        status = status_of(self._pid)
        if status.get("State", "Z")[0] in "ZX":
            return False
        if not int(status["SigPnd"], 16) & _bits(signal.SIGSTOP):
            self._renew_stops()
        if self._spared in self._traced and self._blocked_before is None:
            # None of the program's handlers may run on the spared thread. A signal with no handler can still end it.
            blocked = int(status["SigCgt"], 16) | int(status["SigBlk"], 16) | _bits(signal.SIGPIPE, *_STOPPING)
            self._blocked_before = _native.swap_blocked_signals(self._spared, blocked)
            self._running.add(self._spared)
        if int(status["Threads"]) != len(self._traced):
            # Only a spared thread can have started these. Untraced, one could be caught in a stop that we cannot lift.
            with contextlib.suppress(OSError):
                self._running |= self._trace_new()
        # Each resumes as far as the next signal that is waiting for it.
        while [thread for thread in self._running if self._resume(thread, detach=False)]:
            time.sleep(0.001)
        return True

    def _resume(self, thread: int, detach: bool) -> bool:
        """Whether it had stopped."""
        if (number := _native.signal_at_stop(thread)) is not None:
            _native.resume_thread(thread, 0 if number in _STOPPING else number, detach)
        return number is not None

    def _let_go(self) -> None:
        _native.signal_if_same(*self._process, signal.SIGCONT)
        if self._blocked_before is not None:
            _native.interrupt_thread(self._spared)
            deadline = time.monotonic() + _TEND_EVERY_S
            while _native.signal_at_stop(self._spared) is None and time.monotonic() < deadline:
                time.sleep(0.0005)
            _native.swap_blocked_signals(self._spared, self._blocked_before)
        self._resume(self._pid, detach=True)
        self._await_signals_taken()
        for thread in self._traced - {self._pid}:
            self._resume(thread, detach=True)

    def _await_signals_taken(self) -> None:
        """By the first thread, as they would have been at once. Python's handlers wait until that one is woken."""
        deadline = time.monotonic() + _SIGNAL_PATIENCE_S
        while (status := status_of(self._pid)) and time.monotonic() < deadline:
            if not int(status["ShdPnd"], 16) & ~int(status["SigBlk"], 16):
                return
            time.sleep(0.0005)
