"""Messages on stderr that never hold up their sender, whose terminal may have stopped draining."""

import os
import signal
import time

from gpuwho.background import BackgroundCall
from gpuwho.cli.terminal import write_stderr
from gpuwho.text import inert

# Long enough to keep a message ahead of the command's own output.
_PATIENCE_S = 0.1
_PARTING_PATIENCE_S = 1.0
_BACKLOG_LIMIT = 100


class Messages:
    def __init__(self) -> None:
        self._unwritten: list[BackgroundCall] = []
        os.register_at_fork(after_in_child=self._unwritten.clear)

    def write(self, text: str) -> None:
        self._unwritten[:] = earlier = [call for call in self._unwritten if not call.wait(0)]

        def write_in_turn() -> None:
            # SIGTTOU among them: a terminal that refuses background jobs' output would stop the whole process.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            for call in earlier[-1:]:
                call.wait(float("inf"))
            write_stderr(text)

        if len(earlier) < _BACKLOG_LIMIT:
            self._unwritten.append(BackgroundCall(write_in_turn))
            self._unwritten[-1].wait(0 if earlier else _PATIENCE_S)

    def warn(self, message: str) -> None:
        self.write(f"gpuwho: {inert(message)}\n")

    def flush(self) -> None:
        deadline = time.monotonic() + _PARTING_PATIENCE_S
        for call in self._unwritten:
            call.wait(deadline - time.monotonic())
