"""Acting as another user, for root. What it writes is then that user's, as the queue's files must be."""

import contextlib
import os
from collections.abc import Iterator


def act_as(uid: int, gid: int) -> None:
    """Root keeps a way back, which programs that it executes from now on do not inherit."""
    if os.geteuid() == 0 != uid:
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, 0)


@contextlib.contextmanager
def full_rights() -> Iterator[None]:
    """Root's own again, if it called `act_as`."""
    uid, _, saved_uid = os.getresuid()
    if saved_uid != 0 or uid == 0:
        yield
        return
    os.setresuid(0, 0, 0)
    try:
        yield
    finally:
        os.setresuid(uid, uid, 0)
