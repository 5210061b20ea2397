"""Calls that may never return: each runs on a thread of its own, and the caller stops waiting in time."""

import _thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Result = TypeVar("Result")


class BackgroundCall:
    """Starts `function` at once. The thread never delays the program's exit."""

    def __init__(self, function: "Callable[[], object]") -> None:
        self._error: BaseException | None = None
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _thread.start_new_thread(self._run, (function,))

    def _run(self, function: "Callable[[], object]") -> None:
        try:
            function()
        except BaseException as error:
            self._error = error
        self._running.release()

    def wait(self, timeout_s: float) -> bool:
        """Whether the function has ended in time. An exception from the function is raised here."""
        if not self._running.acquire(timeout=min(max(timeout_s, 0), _thread.TIMEOUT_MAX)):
            return False
        self._running.release()
        if self._error:
            raise self._error
        return True


def call_within(timeout_s: float, function: "Callable[[], Result]") -> "Result":
    """The result of `function`, or TimeoutError."""
    results = []
    if not BackgroundCall(lambda: results.append(function())).wait(timeout_s):
        raise TimeoutError(f"no answer within {timeout_s:g} s")
    return results[0]
