"""The files that pause and resume the queue."""

import posix

from gpuwho import files
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.leases import FILE_LIMIT
from gpuwho.live.runtime.shared_folders import QUEUE, names_in

PAUSE_PREFIX = "pause-"


def group_id(group: str | None) -> int | None:
    if group is None:
        return None
    import grp

    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        return int(group) if group.isascii() and group.isdigit() else None


def read_pause(runtime_dir: str, names: list[str], group: str | None) -> tuple[int, float] | None:
    """Who paused the queue, and when. The newest file of an authorised user decides."""
    folder, orders = f"{runtime_dir}/{QUEUE}", []
    for name in names:
        if found := files.read_authored(f"{folder}/{name}", FILE_LIMIT):
            content, status = found
            # Only a member can give a file to the group.
            if status.st_uid in (0, posix.stat(folder).st_uid) or status.st_gid == group_id(group):
                orders.append((status.st_mtime_ns, content == b"paused\n", status.st_uid))
    moment_ns, paused, uid = max(orders, default=(0, False, 0))
    return (uid, moment_ns / 1e9) if paused else None


def write_pause(runtime_dir: str, paused: bool, group: str | None, now_ns: int) -> None:
    folder, uid, gid = f"{runtime_dir}/{QUEUE}", posix.geteuid(), group_id(group)
    is_admin = uid in (0, posix.stat(folder).st_uid)
    if not is_admin and (gid is None or gid not in (posix.getegid(), *posix.getgroups())):
        allowed = f"root and the group {group}" if group else "root (or a group named as queue.admin_group)"
        raise GpuwhoError(f"only {allowed} may pause and resume the queue")
    earlier = [f"{folder}/{name}" for name in names_in(folder) if name.startswith(PAUSE_PREFIX)]
    path = f"{folder}/{PAUSE_PREFIX}{posix.urandom(6).hex()}"
    files.replace(path, b"paused\n" if paused else b"resumed\n")
    if gid is not None and not is_admin:
        posix.chown(path, -1, gid)
    posix.utime(path, ns=(now_ns, now_ns))
    for stale in earlier:
        try:
            posix.unlink(stale)
        except OSError:
            continue
