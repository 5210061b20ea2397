"""Inside a job: offering its lane to whoever should go first."""

import fcntl
import posix
import time

from gpuwho import places
from gpuwho.errors import InputError

JOB_VARIABLE = "GPUWHO_TICKET"
# Enough for the turns of the fastest loop, between two readings by the wrapper.
_PIPE_SIZE = 1 << 20


class _Connection:
    """This process's connection to the job that it is part of."""

    def __init__(self, ticket_path: str) -> None:
        self.ticket_path = ticket_path
        self._folder = ticket_path.rpartition("/")[0]
        self._empty_at: int | None = None
        flags = posix.O_RDWR | posix.O_NONBLOCK | posix.O_NOFOLLOW
        self._descriptor = posix.open(f"{ticket_path.removesuffix('.ticket')}.turns", flags)
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        except OSError:
            pass

    def tell(self, kind: str, figures: str = "") -> None:
        try:
            posix.write(self._descriptor, f"{kind} {time.monotonic():.6f}{figures}\n".encode())
        except BlockingIOError:
            pass  # the wrapper is stopped or dead, which must not stop the job

    def offer(self) -> bool:
        # Waiters keep touching the folder. If its time is unchanged since the queue was empty, it is still empty.
        touched = posix.stat(self._folder).st_mtime_ns
        if touched == self._empty_at:
            return False
        from gpuwho.queue.loan import lend_if_wanted

        anyone_waiting, lent = lend_if_wanted(self.ticket_path, self.tell)
        # File times are coarse: a waiter that came within the same instant would not show.
        settled = time.time_ns() - touched > 20_000_000
        self._empty_at = touched if settled and not anyone_waiting else None
        return lent


_connection: _Connection | None = None


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if not (isinstance(value, (int, float)) and 0 <= value < 1e15):
        raise InputError(f"{name} must be a number of milliseconds, not {value!r}")
    return f"{value:.3f}"


def turn(work_ms: float | None = None, longest_ms: float | None = None) -> bool:
    """Call between passes of a job that `gpuwho run` started. Returns whether the lane was lent.

    If a waiter that should go first fits beside the memory that this job keeps, it lends its lane and blocks until
    it has it back. Otherwise, and outside the queue, it returns at once. `work_ms` is the GPU work since the last
    turn and `longest_ms` the longest single submission in it; both only feed `gpuwho stats --pace`.
    """
    global _connection
    figures = f" {_figure('work_ms', work_ms)} {_figure('longest_ms', longest_ms)}"
    ticket_path = places.variable(JOB_VARIABLE)
    if not ticket_path:
        return False
    try:
        if _connection is None or _connection.ticket_path != ticket_path:
            _connection = _Connection(ticket_path)
        _connection.tell("t", figures)
        return _connection.offer()
    except (FileNotFoundError, PermissionError):
        return False  # the job is over, and this process has outlived it; or it is another user's
