"""Opening and replacing files in folders where someone else may have planted a link or a FIFO."""

import errno
import posix
import stat

# While this is a list, it gathers the paths that could not be read for want of permission. The agent needs to know.
denied: list[str] | None = None


def note_if_denied(error: OSError) -> None:
    if denied is not None and isinstance(error, PermissionError):
        denied.append(error.filename or "")


def open_regular(path: str, flags: int = posix.O_RDONLY, mode: int = 0o644) -> tuple[int, posix.stat_result]:
    """A descriptor and its status. Refuses all but a regular file with one hard link, and never blocks."""
    try:
        descriptor = posix.open(path, flags | posix.O_NOFOLLOW | posix.O_NONBLOCK | posix.O_NOCTTY, mode)
    except OSError as error:
        note_if_denied(error)
        raise
    status = posix.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        posix.close(descriptor)
        raise OSError(errno.EINVAL, "not a plain file with a single name", path)
    return descriptor, status


def read_authored(path: str, size_limit: int) -> tuple[bytes, posix.stat_result] | None:
    """Nothing for a link, a FIFO, a huge file, or one that someone besides its owner could have written."""
    try:
        descriptor, status = open_regular(path)
    except OSError:
        return None
    try:
        usable = status.st_size <= size_limit and not status.st_mode & 0o022
        return (posix.read(descriptor, size_limit), status) if usable else None
    finally:
        posix.close(descriptor)


def read_trusted(path: str, size_limit: int, also_trusted_uid: int = 0) -> bytes | None:
    """The file's content, if only root or this user can have written it."""
    found = read_authored(path, size_limit)
    return found[0] if found and found[1].st_uid in (0, posix.geteuid(), also_trusted_uid) else None


def remove(path: str) -> None:
    try:
        posix.unlink(path)
    except FileNotFoundError:
        pass


def write_all(descriptor: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[posix.write(descriptor, rest) :]


def append_lines(descriptor: int, lines: bytes) -> None:
    """To a file that is open for reading and appending, whose last line a full disk may have cut short."""
    size = posix.fstat(descriptor).st_size
    is_torn = size > 0 and posix.pread(descriptor, 1, size - 1) != b"\n"
    write_all(descriptor, b"\n" * is_torn + lines)


def replace(
    path: str,
    content: bytes,
    mode: int = 0o644,
    durable: bool = False,
    draft: str | None = None,
    owner: int | None = None,
) -> None:
    """Replace a file atomically. Concurrent writers each need their own `draft`, the temporary file's path."""
    draft = draft or f"{path}.new"
    remove(draft)
    descriptor = posix.open(draft, posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL, 0o600)
    try:
        write_all(descriptor, content)
        posix.fchmod(descriptor, mode)
        if owner is not None:
            posix.fchown(descriptor, owner, -1)
        if durable:
            posix.fsync(descriptor)
        posix.replace(draft, path)
    except OSError as error:
        remove(draft)
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        posix.close(descriptor)


def sync_folder(path: str) -> None:
    descriptor = posix.open(path, posix.O_RDONLY | posix.O_DIRECTORY)
    try:
        posix.fsync(descriptor)
    finally:
        posix.close(descriptor)


def is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(posix.stat(path).st_mode)
    except OSError:
        return False


def make_folder(path: str, mode: int = 0o755) -> None:
    """Create a folder and its parents, ignoring the umask. An existing folder keeps its mode."""
    if is_folder(path):
        return
    make_folder(path.rstrip("/").rpartition("/")[0] or ".")
    try:
        posix.mkdir(path, mode)
    except FileExistsError:
        if not is_folder(path):
            raise NotADirectoryError(errno.ENOTDIR, posix.strerror(errno.ENOTDIR), path) from None
        return
    descriptor = posix.open(path, posix.O_RDONLY | posix.O_DIRECTORY | posix.O_NOFOLLOW)
    try:
        posix.fchmod(descriptor, mode)
    finally:
        posix.close(descriptor)
