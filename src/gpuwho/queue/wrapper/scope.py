"""A ceiling on host memory that the kernel enforces, through a transient systemd scope."""

import os
import subprocess
import time

from gpuwho.procs.owners.cgroups import parse_cgroups
from gpuwho.procs.owners.sources import read_head

_PATIENCE_S = 5.0


def _own_cgroup() -> str:
    return "/sys/fs/cgroup" + ("\n" + read_head("/proc/self/cgroup")).partition("\n0::")[2].partition("\n")[0]


class Scope:
    def __init__(self, folder: str) -> None:
        self._events = f"{folder}/memory.events"

    def ran_out(self) -> bool:
        return "\noom_kill 0" not in (events := read_head(self._events)) and "\noom_kill " in events


def enter_scope(job_id: str, limit_bytes: int) -> Scope | None:
    """Move this process, and so the job to come, into a scope. Its counters last while this process is in it."""
    # Leaving a Slurm job's or a container's cgroup would be an escape from that one's limits.
    if not os.path.isdir("/run/systemd/system") or parse_cgroups(read_head("/proc/self/cgroup")).access not in (
        "shell",
        "unknown",
    ):
        return None
    unit = f"gpuwho-{job_id}.scope"
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    properties = (
        f"4 PIDs au 1 {os.getpid()} MemoryMax t {limit_bytes} MemorySwapMax t 0 CollectMode s inactive-or-failed"
    )
    call = ["call", *manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", *properties.split(), "0"]
    try:
        subprocess.run(
            ["busctl", "--user" if os.geteuid() else "--system", *call],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    deadline = time.monotonic() + _PATIENCE_S
    while not _own_cgroup().endswith(unit) and time.monotonic() < deadline:
        time.sleep(0.005)
    # A user's manager accepts the limit even where it has no memory controller to enforce it with.
    enforced = _own_cgroup().endswith(unit) and read_head(f"{_own_cgroup()}/memory.max").strip().isdigit()
    return Scope(_own_cgroup()) if enforced else None
