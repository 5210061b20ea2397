"""Signals as messages in a pipe.

Waiting for blocked signals would miss those that a thread of the driver's library takes first.
"""

import os
import select
import signal
from collections.abc import Collection

from gpuwho._native import send_signal_to_pipe


class SignalPipe:
    """A process has one at a time."""

    def __init__(self, numbers: Collection[int]) -> None:
        self._reading_end, self._writing_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._numbers, self._poller = numbers, select.poll()
        self._poller.register(self._reading_end, select.POLLIN)
        for number in numbers:
            send_signal_to_pipe(number, self._writing_end)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def take(self, timeout_s: float) -> tuple[int, bool, int] | None:
        """The next signal's number, whether the kernel sent it, and if not, the sender's uid. None: none came."""
        if not self._poller.poll(min(max(timeout_s, 0), 86400) * 1000):
            return None
        number, code, uid = memoryview(os.read(self._reading_end, 12)).cast("i")
        return number, code > 0, uid % (1 << 32)

    def close(self, ignored: int) -> None:
        """From now on that signal is ignored, and the others have their default actions."""
        for number in self._numbers:
            signal.signal(number, signal.SIG_IGN if number == ignored else signal.SIG_DFL)
        os.close(self._reading_end)
        os.close(self._writing_end)

    def suspend(self, number: int) -> None:
        """Stops this process, as that signal would if it were not caught."""
        ignored = signal.signal(number, signal.SIG_DFL) == signal.SIG_IGN
        signal.raise_signal(number)
        if ignored:
            signal.signal(number, signal.SIG_IGN)
        else:
            send_signal_to_pipe(number, self._writing_end)
