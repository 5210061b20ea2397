"""Keeping command lines, which can hold secrets, out of what is stored and published."""

from gpuwho.procs.owners.mounts import hides_pids
from gpuwho.procs.owners.sources import read_head
from gpuwho.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def program_name(command: str) -> str:
    # The first word, not argv[0]: a process that rewrites its title puts its arguments in argv[0] too.
    return "".join(command.split(maxsplit=1)[:1]).rpartition("/")[2]


def keeps_arguments(settings: Settings, proc_root: str) -> bool:
    if settings.stored_commands != "auto":
        return settings.stored_commands == "full"
    return not has_hidepid(proc_root)


def redactor(settings: Settings, proc_root: str) -> "Callable[[str], str]":
    return str if keeps_arguments(settings, proc_root) else program_name


def has_hidepid(proc_root: str) -> bool:
    tables = [f"{proc_root}/{name}" for name in ("self/mountinfo", "1/mountinfo", "mounts")]
    return any(hides_pids(read_head(table), ("/proc", proc_root)) for table in tables)
