"""A process's CPU time and host memory."""

import posix

from gpuwho.procs.boot import TICKS_PER_S
from gpuwho.procs.owners.sources import read_head

_PAGE_SIZE = posix.sysconf("SC_PAGE_SIZE")
# Numbered as in proc(5), where the first field after the name is the third.
_USER_TICKS, _SYSTEM_TICKS, _START_TICKS, _RESIDENT_PAGES = 14, 15, 22, 24


def read_load(proc_root: str, pid: int, start_ticks: int | None) -> tuple[float, int] | None:
    """Its CPU seconds and resident bytes. None if it cannot be read, or the pid is now another process's."""
    fields = ["", "", "", *read_head(f"{proc_root}/{pid}/stat").rpartition(")")[2].split()]
    try:
        if int(fields[_START_TICKS]) != start_ticks:
            return None
        ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
        return ticks / TICKS_PER_S, int(fields[_RESIDENT_PAGES]) * _PAGE_SIZE
    except (IndexError, ValueError):
        return None
