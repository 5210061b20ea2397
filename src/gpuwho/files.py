"""Opening and replacing files in folders where someone else may have planted a link or a FIFO."""

import errno
import os
import stat


def open_regular(path: str, flags: int = os.O_RDONLY, mode: int = 0o644) -> tuple[int, os.stat_result]:
    """A descriptor and its status. Refuses anything but a plain file with one name, and never blocks."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a plain file with a single name", path)
    return descriptor, status


def read_trusted(path: str, size_limit: int, also_trusted_uid: int = 0) -> bytes | None:
    """The file's content, if only root or this user can have written it."""
    try:
        descriptor, status = open_regular(path)
    except OSError:
        return None
    try:
        trusted = status.st_uid in (0, os.geteuid(), also_trusted_uid) and not status.st_mode & 0o022
        return os.read(descriptor, status.st_size) if trusted and status.st_size <= size_limit else None
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def write_all(descriptor: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def replace(path: str, content: bytes, mode: int = 0o644, durable: bool = False, draft: str | None = None) -> None:
    """Readers see the old content or the new. Writers that do not take turns each need their own `draft`."""
    draft = draft or f"{path}.new"
    remove(draft)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(descriptor, content)
        os.fchmod(descriptor, mode)
        if durable:
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError as error:
        remove(draft)
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: str, mode: int = 0o755) -> None:
    """Create it and its parents whatever the umask. One that exists is left as it is."""
    if os.path.isdir(path):
        return
    make_folder(os.path.dirname(os.path.abspath(path)))
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        if not os.path.isdir(path):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path) from None
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
