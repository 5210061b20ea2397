"""The folders that every user can write to. They are sticky, so a file's owner is its author."""

import posix

from gpuwho import files, places

QUEUE, LEASES, SPOOL = "queue", "leases", "spool"
STICKY = 0o1777


def create_runtime_folders() -> None:
    for name in (QUEUE, LEASES):
        files.make_folder(f"{places.runtime_dir()}/{name}", STICKY)


def create_spool(state_dir: str) -> None:
    files.make_folder(f"{state_dir}/{SPOOL}", STICKY)


def names_in(folder: str) -> list[str]:
    try:
        return posix.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_authored(path: str, size_limit: int) -> tuple[bytes, posix.stat_result] | None:
    """Nothing for a link, a FIFO, a huge file, or one that someone besides its owner could have written."""
    try:
        descriptor, status = files.open_regular(path)
    except OSError:
        return None
    try:
        usable = status.st_size <= size_limit and not status.st_mode & 0o022
        return (posix.read(descriptor, size_limit), status) if usable else None
    finally:
        posix.close(descriptor)
