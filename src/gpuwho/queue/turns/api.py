"""Inside a job: offering its lane to whoever should go first."""

import _thread
import fcntl
import posix
import sys
import time

from gpuwho import files, places
from gpuwho.errors import InputError
from gpuwho.text import inert

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

JOB_VARIABLE = "GPUWHO_TICKET"
# A message to the wrapper is a letter, the monotonic time, and a turn's two figures or an error's text.
TURN, LENT, BACK, ERROR = "t", "l", "b", "e"
# From its parker: it has begun to move off its card, it is off, and it cannot come back.
LEAVING, PARKED, FAILED = "m", "p", "x"
# Enough for the turns of the fastest loop, between two readings by the wrapper.
_PIPE_SIZE = 1 << 20


def message(kind: str, text: str = "") -> bytes:
    return f"{kind} {time.monotonic():.6f} {text}\n".encode()


def open_ranks(path: str, uid: int) -> int:
    """The file that is locked by whoever may replace the job's lease."""
    # Root can open anyone's pipe, but a lease that it wrote would be root's.
    if uid == posix.geteuid():
        descriptor, status = files.open_regular(path, posix.O_RDWR | posix.O_CREAT, 0o600)
        if status.st_uid == uid:
            return descriptor
        posix.close(descriptor)
    raise PermissionError(f"{path} is another user's")


class _Connection:
    """This process's connection to the job that it is part of. Each thread that takes turns is one of its ranks."""

    def __init__(self, ticket_path: str) -> None:
        self.ticket_path, stem = ticket_path, ticket_path.removesuffix(".ticket")
        self._folder = ticket_path.rpartition("/")[0]
        self._empty_at: int | None = None
        self._pipe = posix.open(f"{stem}.turns", posix.O_RDWR | posix.O_NONBLOCK | posix.O_NOFOLLOW)
        try:
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        except OSError:
            pass
        self._ranks_path, self._ranks = f"{stem}.ranks", -1
        self._rank = _thread._local()
        self._park: Callable[[], bool] | None = None

    def tell(self, kind: str, text: str = "") -> None:
        try:
            posix.write(self._pipe, message(kind, text))
        except OSError:
            pass  # the wrapper is stopped or dead, which must not stop the job

    def take_turn(self, began: float) -> bool:
        """The first rank to come decides for all. The others wait for it, and get its answer."""
        if self._ranks < 0:
            self._ranks = open_ranks(self._ranks_path, posix.stat(self.ticket_path).st_uid)
        # Unlike flock, this lock is not inherited by a fork, which could keep it for ever.
        fcntl.lockf(self._ranks, fcntl.LOCK_EX)
        try:
            thread = _thread.get_native_id()
            decider, ended, lent = map(float, posix.pread(self._ranks, 64, 0).split() or (0, 0, 0))
            # The same turn is one that overlapped this call, or that a living rank took since this one's last.
            is_unseen = decider not in (0, thread) and ended > getattr(self._rank, "latest", 0)
            if not (is_unseen and (ended > began or posix.access(f"/proc/{decider:.0f}", posix.F_OK))):
                lent, ended = self._offer(), time.monotonic()
                posix.pwrite(self._ranks, b"%10d %20.6f %d" % (thread, ended, lent), 0)
            self._rank.latest = ended + 1e-6
        finally:
            fcntl.lockf(self._ranks, fcntl.LOCK_UN)
        # Only now, as the job's parker needs the lock.
        park, self._park = self._park, None
        return park() if park else bool(lent)

    def _offer(self) -> bool:
        # Waiters keep touching the folder. If its time is unchanged since the queue was empty, it is still empty.
        touched = posix.stat(self._folder).st_mtime_ns
        if touched == self._empty_at:
            return False
        from gpuwho.queue.turns.loan import lend_if_wanted

        anyone_waiting, lent, self._park = lend_if_wanted(self.ticket_path, self.tell)
        # File times are coarse: a waiter that came within the same instant would not show.
        settled = time.time_ns() - touched > 20_000_000
        self._empty_at = touched if settled and not anyone_waiting else None
        return lent


_connection: _Connection | None = None
_one_at_a_time = _thread.allocate_lock()


def _start_afresh() -> None:
    """After a fork, the thread that held the lock no longer exists."""
    global _connection, _one_at_a_time
    _connection, _one_at_a_time = None, _thread.allocate_lock()


posix.register_at_fork(after_in_child=_start_afresh)


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if not (isinstance(value, (int, float)) and 0 <= value < 1e15):
        raise InputError(f"{name} must be a number of milliseconds, not {value!r}")
    return f"{value:.3f}"


def turn(work_ms: float | None = None, longest_ms: float | None = None) -> bool:
    """Call between passes of a job that `gpuwho run` started. Returns whether the lane was lent.

    If a waiter that should go first fits beside the memory that this job keeps, it lends its lane and blocks until
    it has it back. A preemptible job is parked if the waiter does not fit. Otherwise, and outside the queue, it returns
    at once. `work_ms` is the GPU work since the last turn and `longest_ms` the longest single submission in it; both
    only feed `gpuwho stats --pace`. It raises only for a wrong argument: if gpuwho is in trouble, the job keeps its
    lane.
    """
    global _connection
    figures, began = f"{_figure('work_ms', work_ms)} {_figure('longest_ms', longest_ms)}", time.monotonic()
    ticket_path = places.variable(JOB_VARIABLE)
    if not ticket_path:
        return False
    with _one_at_a_time:
        try:
            if _connection is None or _connection.ticket_path != ticket_path:
                _connection = _Connection(ticket_path)
            _connection.tell(TURN, figures)
            return _connection.take_turn(began)
        except Exception as error:
            if not _is_our_trouble(error):
                raise
            # Without a connection, this process has outlived the job, or is another user's.
            if _connection:
                _connection.tell(ERROR, inert(str(error))[:500])
            return False


def _is_our_trouble(error: Exception) -> bool:
    """Whether it arose in gpuwho, and not in a signal handler of the caller's, such as one for a time limit."""
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    module = innermost.tb_frame.f_globals.get("__name__", "") if innermost else ""
    return module.partition(".")[0] in ("gpuwho", *sys.stdlib_module_names)
