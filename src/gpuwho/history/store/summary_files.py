"""Where summaries are kept, who may write them, and whose are believed. `history/summaries` knows what they hold."""

import contextlib
import os
import stat
import zlib

from gpuwho import files
from gpuwho.history.store.months import list_files

FOLDER = "summaries"
_SIZE_LIMIT = 64 << 20


def _path(state_dir: str, month: str) -> str:
    return f"{state_dir}/{FOLDER}/{month}.msgpack"


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


def may_write(state_dir: str) -> bool:
    """Only the directory's owner does: root leaves nothing in what belongs to someone else."""
    try:
        statuses = [os.stat(state_dir)]
        with contextlib.suppress(FileNotFoundError):
            statuses.append(os.lstat(f"{state_dir}/{FOLDER}"))
    except OSError:
        return False
    is_own = all(stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() for status in statuses)
    return is_own and os.access(state_dir, os.W_OK)


def read(state_dir: str, month: str) -> memoryview | None:
    """Nothing unless it is whole, and root or this user wrote it."""
    try:
        content = memoryview(files.read_trusted(_path(state_dir, month), _SIZE_LIMIT) or b"")
    except OSError:
        return None
    return content[4:] if content[:4] == _checksum(content[4:]) else None


def write(state_dir: str, month: str, content: bytes, is_public: bool) -> bool:
    """Whether it could. Writers that meet may leave a part of a file for a moment, which fails its checksum."""
    try:
        files.make_folder(f"{state_dir}/{FOLDER}")
        if len(content) > _SIZE_LIMIT - 4 or not may_write(state_dir):
            return False
        files.replace(_path(state_dir, month), _checksum(content) + content, 0o644 if is_public else 0o600)
    except OSError:
        return False
    # Some file systems give every file an owner or a mode that is not believed.
    return read(state_dir, month) is not None


def remove(state_dir: str, month: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_path(state_dir, month))


def remove_orphans(state_dir: str) -> None:
    """Those of months that have no log any more, drafts too."""
    months = {file.month for file in list_files(state_dir)}
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # Root may be pruning a directory whose owner can make this a link.
        folder = os.open(f"{state_dir}/{FOLDER}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, folder)
        for name in os.listdir(folder):
            month, is_summary, _ = name.partition(".msgpack")
            if is_summary and month not in months:
                os.unlink(name, dir_fd=folder)
