"""Finds a person's account by name or by home folder. These calls can hang, so they go through `look_up`."""

import os
import pwd

from gpuwho.procs.owners.mounts import folders_to
from gpuwho.procs.owners.sources import is_ordinary, read_head


def _person(key: str | int) -> pwd.struct_passwd | None:
    try:
        account = pwd.getpwuid(key) if isinstance(key, int) else pwd.getpwnam(key)
    except (KeyError, ValueError):
        return None
    return account if is_ordinary(account.pw_uid) else None


def person_named(name: str) -> str | None:
    return account.pw_name if (account := _person(name)) else None


def home_owner(path: str, home_parents: tuple[str, ...]) -> str | None:
    """The person whose home holds `path`. NSS cannot search by home, so likely accounts are tried one by one."""
    rows = [line.split(":") for line in read_head("/etc/passwd").split("\n")]
    local_names = {row[5].rstrip("/"): row[0] for row in rows if len(row) == 7}
    folders = [(folder, *os.path.split(folder)) for folder in folders_to(path)[1:]]
    for folder, parent, name in reversed(folders):
        for key in (local_names.get(folder, name), f"{name}@{os.path.basename(parent)}"):
            if (account := _person(key)) and os.path.normpath(account.pw_dir) == folder:
                return account.pw_name
    for _, parent, name in folders:
        is_exported_homes = path[0] != "/" and ("home" in parent.lower() or "user" in parent.lower())
        if (is_exported_homes or parent in map(os.path.normpath, home_parents)) and (owner := person_named(name)):
            return owner
    # Last, because a file server may be down: a home behind a symbolic link, or not named after its account.
    for folder, _, _ in folders:
        if (account := _person(os.stat(folder).st_uid)) and os.path.realpath(account.pw_dir) == folder:
            return account.pw_name
    return None
