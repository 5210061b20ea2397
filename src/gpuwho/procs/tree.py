"""A process's descendants: listing them, summing their memory, and stopping them."""

import os
import signal
import time
from collections.abc import Callable

from gpuwho._native import read_lineage
from gpuwho.procs.owners.sources import read_head

_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read_head(f"/proc/{pid}/task/{thread}/children").split()]


def _child_finder() -> Callable[[int], list[int]]:
    if os.path.exists("/proc/thread-self/children"):
        return _listed_children
    children: dict[int, list[int]] = {}
    for pid in [int(name) for name in os.listdir("/proc") if name.isdigit()]:
        if facts := read_lineage(b"/proc", pid):
            children.setdefault(facts.parent_pid, []).append(pid)
    return lambda pid: children.get(pid, [])


def descendants(pid: int) -> list[int]:
    children_of = _child_finder()
    found = children_of(pid)
    for member in found:
        found += children_of(member)
    return found


def memory_exceeds(pids: list[int], limit_bytes: float) -> int | None:
    """The bytes of host memory that `pids` hold together, if that is over the limit."""
    resident = {pid: int([*read_head(f"/proc/{pid}/statm").split(), "0", "0"][1]) * _PAGE_SIZE for pid in pids}
    if sum(resident.values()) <= limit_bytes:
        return None
    # Forked workers share most of their pages. PSS counts each page once but is slow, so RSS is tried first.
    shares = {pid: read_head(f"/proc/{pid}/smaps_rollup").partition("\nPss:")[2].split()[:1] for pid in pids}
    total = sum(int(share[0]) * 1024 if share else resident[pid] for pid, share in shares.items())
    return total if total > limit_bytes else None


def stop_all(find: Callable[[], list[int]], grace_s: float) -> None:
    """SIGTERM, the grace period, then SIGKILL, to every pid that `find` returns now or on a later call."""
    known: dict[int, int] = {}

    def signal_living(*numbers: int) -> bool:
        living = False
        for pid in {*known, *find()}:
            facts = read_lineage(b"/proc", pid)
            if facts and not facts.zombie and known.setdefault(pid, facts.start_ticks) == facts.start_ticks:
                try:
                    for number in numbers:
                        os.kill(pid, number)
                except (ProcessLookupError, PermissionError):
                    continue
                living = True
        return living

    signal_living(signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + grace_s
    while signal_living(0 if time.monotonic() < deadline else signal.SIGKILL):
        time.sleep(0.02)
