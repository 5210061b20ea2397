"""Transient systemd scopes, such as one for a ceiling on host memory that the kernel enforces."""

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


def output_of(*command: str) -> bytes | None:
    """None if the command failed."""
    try:
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_PATIENCE_S
        )
    except (OSError, subprocess.SubprocessError):
        return None


def lingers() -> bool:
    return output_of("loginctl", "show-user", "--property=Linger", str(os.geteuid())) == b"Linger=yes\n"


def own_placement() -> Placement | None:
    """None without systemd."""
    return parse_cgroups(read_head("/proc/self/cgroup")) if os.path.isdir("/run/systemd/system") else None


def _is_safe_at_logout(place: Placement) -> bool:
    """A user's scope is under user@UID.service, which systemd stops after the last log-out unless the user lingers."""
    uid = os.geteuid()
    # Root's scope is the system manager's. A caller under user@UID.service would end with that service anyway.
    return uid == 0 or (place.delegated and place.uid == uid) or lingers()


def move_to_scope(name: str, *properties: str) -> bool:
    """Whether this process is now in a new scope. Each property is a name, a D-Bus type and a value."""
    unit, every = f"gpuwho-{name}.scope", [f"PIDs au 1 {os.getpid()}", "CollectMode s inactive-or-failed", *properties]
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    arguments = [unit, "fail", str(len(every)), *" ".join(every).split(), "0"]
    call = ["call", *manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", *arguments]
    if output_of("busctl", "--user" if os.geteuid() else "--system", *call) is None:
        return False
    deadline = time.monotonic() + _PATIENCE_S
    while not _own_cgroup().endswith(unit) and time.monotonic() < deadline:
        time.sleep(0.005)
    return _own_cgroup().endswith(unit)


def enter_scope(job_id: str, limit_bytes: int) -> Callable[[], bool] | None:
    """Move this process, and so the job to come, into a scope. Returns a test for whether its memory ran out."""
    # Leaving a Slurm job's or a container's cgroup would be an escape from that one's limits.
    place = own_placement()
    if not place or place.access not in ("shell", "unknown") or not _is_safe_at_logout(place):
        return None
    is_moved = move_to_scope(job_id, f"MemoryMax t {limit_bytes}", "MemorySwapMax t 0")
    # A user's manager accepts the limit even where it has no memory controller to enforce it with.
    enforced = is_moved and read_head(f"{_own_cgroup()}/memory.max").strip().isdigit()
    return partial(_ran_out, f"{_own_cgroup()}/memory.events") if enforced else None
