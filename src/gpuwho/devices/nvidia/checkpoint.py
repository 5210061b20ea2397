"""The driver's calls that move a process's GPU state to host memory and back. Each has a deadline."""

import contextlib
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Literal

from gpuwho.errors import DriverError, DriverTimeout

State = Literal["running", "locked", "checkpointed", "failed"]

_STATES: dict[int, State] = {0: "running", 1: "locked", 2: "checkpointed"}
_CALLER = os.path.join(os.path.dirname(__file__), "checkpoint_caller.py")
_CHECK_EVERY_S = 0.1
# The first two codes are the caller's own.
_TOO_LATE = -2
_REASONS = {
    -1: "the driver cannot: that takes NVIDIA's 570 or later, with its libcuda.so.1",
    2: "the driver ran out of memory",
    3: "the driver finds no CUDA context in it",
    304: "the driver refused",
    600: "its work on the GPU did not come to a pause in time",
    801: "it uses something that the driver cannot move, such as managed memory",
}


class Checkpointer:
    """A method raises DriverError if the call failed, and DriverTimeout if nobody knows whether it will yet succeed."""

    def __init__(self, pid: int, is_persistent: bool, is_alive: Callable[[], bool]) -> None:
        # Without persistence mode the calls need a started driver, which takes long.
        self._command = [sys.executable, "-I", "-S", _CALLER, str(pid), str(int(not is_persistent))]
        self._is_alive = is_alive
        self._caller: subprocess.Popen[bytes] | None = None

    def restore_thread(self, timeout_s: float) -> int:
        """The id of the one thread that has to run for the other calls to be answered."""
        return self._call("GetRestoreThreadId", timeout_s) or 0

    def state(self, timeout_s: float) -> State:
        return _STATES.get(self._call("GetState", timeout_s) or 0, "failed")

    def lock(self, timeout_s: float) -> None:
        """Waits for the GPU work in progress, and blocks any more. The process's threads must be running."""
        self._call("Lock", 2 * timeout_s, min(max(int(timeout_s * 1000), 1), 1 << 31))

    def checkpoint(self, timeout_s: float) -> None:
        self._call("Checkpoint", timeout_s)

    def restore(self, timeout_s: float, latest: float) -> bool:
        """False: the uptime was past `latest`, so the driver was not asked."""
        return self._call("Restore", timeout_s, latest=latest) is not None

    def unlock(self, timeout_s: float) -> None:
        self._call("Unlock", timeout_s)

    def close(self) -> None:
        """A later call starts a new caller."""
        if caller := self._caller:
            self._caller = None
            caller.kill()
            # One that is stuck in the driver does not die.
            with contextlib.suppress(subprocess.TimeoutExpired):
                caller.communicate(timeout=_CHECK_EVERY_S)

    def _call(self, name: str, timeout_s: float, number: int = 0, latest: float = float("inf")) -> int | None:
        try:
            answer = self._ask(f"{name} {number} {latest}\n", time.monotonic() + timeout_s)
        except OSError as error:
            raise DriverTimeout(f"the driver cannot be called: {error.strerror}") from None
        if not answer:
            self.close()
            raise DriverTimeout(f"the driver's {name} call did not answer within {timeout_s:.3g} s")
        code, value = map(int, answer.split())
        if code in (0, _TOO_LATE):
            return None if code else value
        raise DriverError(_REASONS.get(code, "the driver failed") + f" ({name} gave error {code})" * (code > 0))

    def _ask(self, line: str, deadline: float) -> bytes:
        """Empty if there was no answer."""
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        # In a session of its own, Ctrl+C and Ctrl+Z do not reach it.
        self._caller = caller = self._caller or subprocess.Popen(
            self._command, bufsize=0, stdin=pipe, stdout=pipe, stderr=nowhere, start_new_session=True
        )
        assert caller.stdin
        assert caller.stdout
        poller = select.poll()
        poller.register(caller.stdout, select.POLLIN)
        with contextlib.suppress(BrokenPipeError):
            caller.stdin.write(line.encode())
        while not poller.poll(_CHECK_EVERY_S * 1000):
            if time.monotonic() > deadline or not self._is_alive():
                return b""
        return caller.stdout.read(64) or b""
