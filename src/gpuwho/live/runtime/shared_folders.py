"""The folders that every user can write to. They are sticky, so a file's owner is its author."""

import posix

from gpuwho import files, places
from gpuwho.errors import GpuwhoError

QUEUE, LEASES, SPOOL, MARKS = "queue", "leases", "spool", "marks"
STICKY = 0o1777
# Far above any real queue. Reading a flood would hold up every snapshot, the collector's too.
_NAME_LIMITS = {LEASES: 4096, QUEUE: 40_000}


def create_runtime_folders() -> None:
    for name in (QUEUE, LEASES):
        files.make_folder(f"{places.runtime_dir()}/{name}", STICKY)


def create_spool(state_dir: str) -> None:
    for name in (SPOOL, MARKS):
        files.make_folder(f"{state_dir}/{name}", STICKY)


def create_where_entitled(chosen_state_dir: str | None) -> None:
    """Root makes them all; an ordinary user, only where they asked for their own. Whoever needs one checks for it."""
    is_root, state_dir = posix.geteuid() == 0, chosen_state_dir or places.variable("GPUWHO_STATE_DIR")
    try:
        if is_root or places.variable("GPUWHO_RUNTIME_DIR"):
            create_runtime_folders()
    except OSError:
        pass
    try:
        if is_root or state_dir:
            create_spool(state_dir or places.state_dir())
    except OSError:
        pass


def names_in(folder: str) -> list[str]:
    try:
        return posix.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def refuse_flood(runtime_dir: str, kind: str, names: list[str]) -> list[str]:
    if len(names) > _NAME_LIMITS[kind]:
        raise GpuwhoError(f"{runtime_dir}/{kind} holds over {_NAME_LIMITS[kind]} files: `ls -l` there shows whose")
    return names
