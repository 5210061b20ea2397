"""Output that goes to a file of the user's choice, or else to stdout."""

import os

from gpuwho import files
from gpuwho.cli.terminal import write_bytes


def deliver(content: bytes, path: str | None) -> None:
    """A regular file is replaced atomically, and keeps its mode."""
    if path is None or path in ("-", "/dev/stdout"):
        write_bytes(content)
    elif os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:
            stream.write(content)
    else:
        folder, name = os.path.split(os.path.realpath(path))
        umask = os.umask(0o022)
        os.umask(umask)
        mode = os.stat(path).st_mode & 0o777 if os.path.exists(path) else 0o666 & ~umask
        try:
            files.replace(f"{folder}/{name}", content, mode, draft=f"{folder}/.gpuwho-{os.urandom(6).hex()}")
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
