"""Each user's folder of submissions, in the spool. It is on this server's own disk, wherever homes are."""

import posix
import stat

from gpuwho import files
from gpuwho.live.runtime.shared_folders import SPOOL, names_in

_PREFIX = "submitted."
PENDING = "pending"


def user_folders(state_dir: str, uid: int | None = None) -> list[tuple[int, str]]:
    """Each with its owner. Names end at random, so that nobody can take one first."""
    found, prefix = [], _PREFIX if uid is None else f"{_PREFIX}{uid}."
    for name in sorted([name for name in names_in(f"{state_dir}/{SPOOL}") if name.startswith(prefix)]):
        try:
            status = posix.lstat(path := f"{state_dir}/{SPOOL}/{name}")
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode) and name.startswith(f"{_PREFIX}{status.st_uid}."):
            found.append((status.st_uid, path))
    return found


def own_folder(state_dir: str) -> str:
    uid = posix.geteuid()
    new = f"{state_dir}/{SPOOL}/{_PREFIX}{uid}.{posix.urandom(4).hex()}"
    path = next((path for _, path in user_folders(state_dir, uid)), new)
    files.make_folder(f"{path}/{PENDING}")
    if path == new:
        files.sync_folder(f"{state_dir}/{SPOOL}")
    return path


def names_if_open(folder: str) -> list[str]:
    """Its owner may have closed it to others, or put anything in its place."""
    try:
        return posix.listdir(folder)
    except OSError as error:
        files.note_if_denied(error)
        return []
