"""When each user, and each of their labels, was last granted a lane."""

import posix

from gpuwho import files, kvlines
from gpuwho.live.runtime.leases import FILE_LIMIT
from gpuwho.live.runtime.shared_folders import QUEUE, names_in
from gpuwho.queue.order import Served

SERVED_PREFIX = "served-"
_LABELS_REMEMBERED = 40


def read_served(path: str, served: Served) -> None:
    if not (found := files.read_authored(path, FILE_LIMIT)):
        return
    content, status = found
    for line in kvlines.decode(content):
        try:
            for key in ((status.st_uid, None), (status.st_uid, line["label"])):
                served[key] = max(served.get(key, 0.0), kvlines.number(line["t"]))
        except (KeyError, ValueError):
            continue


def _own_served_file(folder: str, uid: int) -> str:
    """Another user can take the plain name first, so a random name is the fallback."""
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
    content = b"".join([kvlines.encode({"label": name, "t": labels[name]}) for name in latest])
    try:
        files.replace(path, content, draft=f"{runtime_dir}/{QUEUE}/.{posix.urandom(6).hex()}")
    except OSError:
        pass  # the only effect is that this user goes earlier, once
