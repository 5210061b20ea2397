"""Keeping a parked job's process group from being orphaned.

When a wrapper that a shell started is killed, Linux sends SIGHUP and SIGCONT to whatever is stopped in its process
group, unless a member has a parent elsewhere in the session. So two idle processes are that member and its parent.
"""

import contextlib
import os
import signal
import time

from gpuwho.procs.owners.sources import read_head

_LOOK_EVERY_S = 0.5


def anchor(pid: int, lease_path: str) -> None:
    """They last while this process lives, and then while the job is parked. They close their stdout when in place."""
    with contextlib.suppress(ProcessLookupError):
        if os.getsid(pid) == os.getsid(0) and not _fork_follower():
            try:
                _be_parent(pid, lease_path)
            finally:
                os._exit(0)


def _fork_follower() -> int:
    """As `os.fork`. The child's stdin ends when its parent does."""
    reading_end, writing_end = os.pipe()
    if not (child := os.fork()):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.dup2(reading_end, 0)
        os.close(writing_end)
    return child


def _be_parent(pid: int, lease_path: str) -> None:
    member = _fork_follower()
    if member:
        os.setpgid(member, os.getpgid(pid))
    os.close(1)
    os.read(0, 1)
    while member and "\tpark_pid=" in read_head(lease_path) and os.path.exists(f"/proc/{pid}"):
        time.sleep(_LOOK_EVERY_S)
