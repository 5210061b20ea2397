"""What the queue remembers between jobs: who was served when, and whether it is paused."""

from __future__ import annotations

import posix

from gpuwho import files, records
from gpuwho.errors import GpuwhoError
from gpuwho.live.leases import FILE_LIMIT
from gpuwho.live.shared_folders import QUEUE, names_in, read_authored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho.queue.policy import Served

SERVED_PREFIX, PAUSE_PREFIX = "served-", "pause-"
_LABELS_REMEMBERED = 40


def read_served(path: str, served: Served) -> None:
    if not (found := read_authored(path, FILE_LIMIT)):
        return
    content, status = found
    for line in records.decode(content):
        try:
            for key in ((status.st_uid, None), (status.st_uid, line["label"])):
                served[key] = max(served.get(key, 0.0), records.number(line["t"]))
        except (KeyError, ValueError):
            continue


def _own_served_file(folder: str, uid: int) -> str:
    """Anyone can take the plain name first, so a random one stands by."""
    plain = f"{SERVED_PREFIX}{uid}"
    try:
        if posix.lstat(f"{folder}/{plain}").st_uid != uid:
            spares = [f"{folder}/{name}" for name in names_in(folder) if name.startswith(f"{plain}.")]
            own = [path for path in spares if posix.lstat(path).st_uid == uid]
            return own[0] if own else f"{folder}/{plain}.{posix.urandom(6).hex()}"
    except FileNotFoundError:
        pass
    return f"{folder}/{plain}"


def note_served(runtime_dir: str, label: str, now: float) -> None:
    uid = posix.geteuid()
    path = _own_served_file(f"{runtime_dir}/{QUEUE}", uid)
    served: Served = {}
    read_served(path, served)
    labels = {key[1]: moment for key, moment in served.items() if key[0] == uid and key[1]} | {label: now}
    latest = sorted(labels, key=labels.__getitem__)[-_LABELS_REMEMBERED:]
    content = b"".join([records.encode({"label": name, "t": labels[name]}) for name in latest])
    try:
        files.replace(path, content, draft=f"{runtime_dir}/{QUEUE}/.{posix.urandom(6).hex()}")
    except OSError:
        pass  # which only moves this user up, this once


def group_id(group: str | None) -> int | None:
    if group is None:
        return None
    import grp

    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        return int(group) if group.isascii() and group.isdigit() else None


def read_pause(runtime_dir: str, names: list[str], group: str | None) -> tuple[int, float] | None:
    """Who paused the queue, and when. The latest word of anyone with the right to give it stands."""
    folder, words = f"{runtime_dir}/{QUEUE}", []
    for name in names:
        if found := read_authored(f"{folder}/{name}", FILE_LIMIT):
            content, status = found
            # Only a member can give a file to the group.
            if status.st_uid in (0, posix.stat(folder).st_uid) or status.st_gid == group_id(group):
                words.append((status.st_mtime_ns, content == b"paused\n", status.st_uid))
    moment_ns, paused, uid = max(words, default=(0, False, 0))
    return (uid, moment_ns / 1e9) if paused else None


def write_pause(runtime_dir: str, paused: bool, group: str | None, now_ns: int) -> None:
    folder, uid, gid = f"{runtime_dir}/{QUEUE}", posix.geteuid(), group_id(group)
    in_charge = uid in (0, posix.stat(folder).st_uid)
    if not in_charge and (gid is None or gid not in (posix.getegid(), *posix.getgroups())):
        allowed = f"root and the group {group}" if group else "root (or a group named as queue.admin_group)"
        raise GpuwhoError(f"only {allowed} may pause and resume the queue")
    earlier = [f"{folder}/{name}" for name in names_in(folder) if name.startswith(PAUSE_PREFIX)]
    path = f"{folder}/{PAUSE_PREFIX}{posix.urandom(6).hex()}"
    files.replace(path, b"paused\n" if paused else b"resumed\n")
    if gid is not None and not in_charge:
        posix.chown(path, -1, gid)
    posix.utime(path, ns=(now_ns, now_ns))
    for stale in earlier:
        try:
            posix.unlink(stale)
        except OSError:
            continue
