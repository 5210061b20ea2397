"""The state directory's two locks. Both are 0600, because whoever can open a lock can hold it."""

import fcntl
import os

from gpuwho import files

WRITE_LOCK, RESIDENT_LOCK = "collect.lock", "resident.lock"


class Lock:
    def __init__(self, state_dir: str, name: str) -> None:
        self._path = f"{state_dir}/{name}"
        self._descriptor: int | None = None

    def take(self, wait: bool = False) -> bool:
        descriptor, status = files.open_regular(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if status.st_mode & 0o077 and os.geteuid() in (0, status.st_uid):
                os.fchmod(descriptor, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._descriptor = descriptor
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
