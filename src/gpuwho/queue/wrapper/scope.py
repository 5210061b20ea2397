"""A ceiling on host memory that the kernel enforces, through a transient systemd scope."""

import os
import subprocess
import time
from collections.abc import Callable
from functools import partial

from gpuwho.procs.owners.cgroups import Placement, parse_cgroups
from gpuwho.procs.owners.sources import read_head

_PATIENCE_S = 5.0


def _own_cgroup() -> str:
    return "/sys/fs/cgroup" + ("\n" + read_head("/proc/self/cgroup")).partition("\n0::")[2].partition("\n")[0]


def _ran_out(events_path: str) -> bool:
    return "\noom_kill 0" not in (events := read_head(events_path)) and "\noom_kill " in events


def _output(*command: str) -> bytes | None:
    """None if the command failed."""
    try:
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_PATIENCE_S
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _is_safe_at_logout(place: Placement) -> bool:
    """A user's scope is under user@UID.service, which systemd stops after the last log-out unless the user lingers."""
    uid = os.geteuid()
    # Root's scope is the system manager's. A caller under user@UID.service would end with that service anyway.
    if uid == 0 or (place.delegated and place.uid == uid):
        return True
    return _output("loginctl", "show-user", "--property=Linger", str(uid)) == b"Linger=yes\n"


def enter_scope(job_id: str, limit_bytes: int) -> Callable[[], bool] | None:
    """Move this process, and so the job to come, into a scope. Returns a test for whether its memory ran out."""
    # Leaving a Slurm job's or a container's cgroup would be an escape from that one's limits.
    place = parse_cgroups(read_head("/proc/self/cgroup"))
    if place.access not in ("shell", "unknown") or not os.path.isdir("/run/systemd/system"):
        return None
    if not _is_safe_at_logout(place):
        return None
    unit = f"gpuwho-{job_id}.scope"
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    properties = (
        f"4 PIDs au 1 {os.getpid()} MemoryMax t {limit_bytes} MemorySwapMax t 0 CollectMode s inactive-or-failed"
    )
    call = ["call", *manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", *properties.split(), "0"]
    if _output("busctl", "--user" if os.geteuid() else "--system", *call) is None:
        return None
    deadline = time.monotonic() + _PATIENCE_S
    while not _own_cgroup().endswith(unit) and time.monotonic() < deadline:
        time.sleep(0.005)
    # A user's manager accepts the limit even where it has no memory controller to enforce it with.
    enforced = _own_cgroup().endswith(unit) and read_head(f"{_own_cgroup()}/memory.max").strip().isdigit()
    return partial(_ran_out, f"{_own_cgroup()}/memory.events") if enforced else None
