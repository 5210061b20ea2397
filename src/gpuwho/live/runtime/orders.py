"""Administrators' orders, such as a pause or a drain: files in a sticky folder.

An author cannot delete another's file there, so the newest order of an entitled author stands.
"""

import posix

from gpuwho import files
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.shared_folders import names_in

_FILE_LIMIT = 16384
_DRAFT_PREFIX = "draft-"


class Order:
    def __init__(self, path: str, content: bytes, status: posix.stat_result) -> None:
        self.path, self.content, self.uid, self.moment_ns = path, content, status.st_uid, status.st_mtime_ns


def group_id(group: str | None) -> int | None:
    if group is None:
        return None
    import grp

    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        return int(group) if group.isascii() and group.isdigit() else None


def read_orders(folder: str, names: list[str], group: str | None) -> list[Order]:
    """Those of root, the folder's owner and the group; oldest first."""
    names = [name for name in names if not name.startswith(_DRAFT_PREFIX)]
    found = [(name, file) for name in names if (file := files.read_authored(f"{folder}/{name}", _FILE_LIMIT))]
    owners = (0, posix.stat(folder).st_uid) if found else ()
    # The group may be on a directory server, so it is looked up only if it matters.
    gid = group_id(group) if any(status.st_uid not in owners for _, (_, status) in found) else None
    orders = [
        Order(f"{folder}/{name}", content, status)
        for name, (content, status) in found
        # Only a member can give a file to the group.
        if status.st_uid in owners or status.st_gid == gid
    ]
    return sorted(orders, key=lambda order: (order.moment_ns, order.path))


def check_entitled(folder: str, group: str | None, deed: str) -> int | None:
    """The group that this user's orders must be given to, if any. `deed` ends the sentence "only root may …"."""
    if not files.is_folder(folder):
        raise GpuwhoError(f"cannot find {folder}: run `gpuwho collect` once as root")
    if posix.geteuid() in (0, posix.stat(folder).st_uid):
        return None
    gid = group_id(group)
    if gid is None or gid not in (posix.getegid(), *posix.getgroups()):
        allowed = f"root and the group {group}" if group else "root (or a group named as queue.admin_group)"
        raise GpuwhoError(f"only {allowed} may {deed}")
    return gid


def write_order(folder: str, prefix: str, content: bytes, group: str | None, now_ns: int, deed: str) -> str:
    """Overrules the orders whose names begin with `prefix`, and deletes those that it can. Returns the path."""
    gid = check_entitled(folder, group, deed)
    earlier = [name for name in names_in(folder) if name.startswith(prefix)]
    # The clock may have been stepped back since the last order.
    moment_ns = max([now_ns, *[order.moment_ns + 1 for order in read_orders(folder, earlier, group)]])
    suffix = posix.urandom(6).hex()
    draft, path = f"{folder}/{_DRAFT_PREFIX}{suffix}", f"{folder}/{prefix}{suffix}"
    files.replace(draft, content, durable=True)
    try:
        if gid is not None:
            posix.chown(draft, -1, gid)
        posix.utime(draft, ns=(moment_ns, moment_ns))
        posix.rename(draft, path)
    finally:
        files.remove(draft)
    for name in earlier:
        discard(f"{folder}/{name}")
    return path


def discard(path: str) -> None:
    """Deletes a file, if it is this user's to delete."""
    try:
        posix.unlink(path)
    except OSError:
        pass
