"""Starting a runner in the background, free of the caller's terminal, files, signals and job."""

import contextlib
import os
import signal
from collections.abc import Callable

from gpuwho.procs.tags import mark_detached
from gpuwho.queue.submitted.logout import outlive_logout


def _leave_the_caller() -> None:
    os.setsid()
    os.chdir("/")
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    mark_detached()
    # The caller's are the inheritable ones. A pipe that stayed open would keep its reader waiting.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.get_inheritable(descriptor):
                os.dup2(nowhere, descriptor, inheritable=descriptor <= 2)


def detach(submission_id: str, work: Callable[[Callable[[], None]], None]) -> str:
    """Runs `work` in a new process, and returns when that calls its argument. The result is a warning, or empty."""
    reading_end, writing_end = os.pipe()
    if os.fork():
        os.close(writing_end)
        with open(reading_end, "rb") as pipe:
            return os.fsdecode(pipe.read())
    try:
        os.close(reading_end)
        _leave_the_caller()
        with open(writing_end, "wb", buffering=0) as pipe:
            with contextlib.suppress(OSError):
                pipe.write(os.fsencode(outlive_logout(submission_id) or ""))
            work(pipe.close)
    finally:
        os._exit(0)
