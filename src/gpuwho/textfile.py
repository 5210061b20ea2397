"""Small files that people edit: rules, settings, tokens and passwords."""

import posix
import stat

from gpuwho.errors import InputError

SIZE_LIMIT = 1 << 20


def fingerprint(path: str) -> tuple[int, ...] | None:
    """A value that changes whenever the file does. None: there is no such file."""
    try:
        status = posix.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    # A pipe can be read only once, so what is written to it must not look like a change.
    if stat.S_ISFIFO(status.st_mode):
        return (status.st_ino,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_text(path: str, size_limit: int = SIZE_LIMIT) -> str:
    """The file's text with plain line ends, however an editor saved it."""
    try:
        status = posix.stat(path)
        # A device or a named FIFO could block for ever. The shell's `<(command)` is a pipe that has a writer.
        is_own_pipe = stat.S_ISFIFO(status.st_mode) and path.startswith(("/dev/fd/", "/proc/self/fd/", "/dev/stdin"))
        is_null = stat.S_ISCHR(status.st_mode) and status.st_rdev == posix.makedev(1, 3)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or is_own_pipe or is_null):
            raise InputError(f"cannot read {path}: it is a FIFO, a socket or a device, not a file")
        with open(path, "rb") as file:
            return _decode(file.read(size_limit + 1), path, size_limit)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_stdin(size_limit: int) -> str:
    """Opening /dev/stdin would fail on a socket or after `su`, and would start a file again from its top."""
    try:
        with open(0, "rb", closefd=False) as file:
            return _decode(file.read(size_limit + 1), "stdin", size_limit)
    except OSError as error:
        raise InputError(f"cannot read stdin: {error.strerror}") from None


def _decode(content: bytes, path: str, size_limit: int) -> str:
    if len(content) > size_limit:
        raise InputError(f"{path} is larger than the limit of {size_limit >> 20} MiB")
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    # Bytes of another encoding are replaced, as they are in the commands and names that the text is compared with.
    text = content.decode(encoding, "replace")
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes; save it as UTF-8 text")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_secret(path: str) -> str:
    """A password or a token: the file's first line."""
    return read_text(path).partition("\n")[0]
