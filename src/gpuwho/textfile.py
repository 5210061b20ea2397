"""Small files that people edit: rules and settings."""

import posix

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
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_text(path: str) -> str:
    """The file's text with plain line ends, however an editor saved it."""
    try:
        with open(path, "rb") as file:
            content = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > SIZE_LIMIT:
        raise InputError(f"{path} is larger than the limit of 1 MiB")
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    # Bytes of another encoding are replaced, as they are in the commands and names that the text is compared with.
    text = content.decode(encoding, "replace")
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes; save it as UTF-8 text")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_secret(path: str) -> str:
    """A password or a token: the file's first line."""
    return read_text(path).partition("\n")[0]
