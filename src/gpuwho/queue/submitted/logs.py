"""Where a task's output goes."""

import errno
import os
import stat

from gpuwho import files, places
from gpuwho.errors import InputError


def default_log(submission_id: str, is_sweep: bool) -> str:
    """Under this server's name, because several servers may share the home."""
    state_home = places.variable("XDG_STATE_HOME") or ""
    state_home = state_home if os.path.isabs(state_home) else os.path.expanduser("~/.local/state")
    if not os.path.isabs(state_home):
        raise InputError("you have no home folder for the log: give --log")
    return f"{state_home}/gpuwho/{os.uname().nodename}/{submission_id}{'/{i}' * is_sweep}.log"


def chosen_log(path: str) -> str:
    path = os.path.join(os.getcwd(), os.path.expanduser(path))
    return os.path.normpath(f"{path}/{{id}}.log" if path.endswith("/") or os.path.isdir(path) else path)


def open_log(path: str) -> int:
    """For appending. Only this user can read it, even if it was there before."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o600)
    try:
        status = os.fstat(descriptor)
        if not os.path.samestat(status, os.stat(os.devnull)):
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "not a plain file", path)
            # NFS turns root into another user, so what counts is whether only the owner can use the file.
            if status.st_mode & 0o077:
                os.fchmod(descriptor, status.st_mode & 0o700)
        os.set_blocking(descriptor, True)
    except OSError as error:
        os.close(descriptor)
        raise OSError(error.errno, error.strerror, path) from None
    return descriptor


def write_to_log(path: str) -> None:
    """From now on, this process's stdout and stderr."""
    descriptor = open_log(path)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def check_log(path: str) -> None:
    """Raises OSError now, if the first task could not write. NFS reports a full quota only when data is flushed."""
    is_new = not os.path.lexists(path)
    os.close(open_log(path))
    if is_new:
        try:
            files.replace(path, b"\n", 0o600, durable=True, draft=f"{path}.{os.urandom(4).hex()}")
        finally:
            files.remove(path)
