"""Whether host memory can take what a process holds on its GPU."""

import os
from collections.abc import Iterator

from gpuwho import places
from gpuwho.procs.owners.sources import read_head
from gpuwho.units import format_size

# The driver's own buffers, and what the job's other processes take meanwhile.
SLACK_BYTES = 256 << 20
# A machine is in trouble well before its last byte.
_HOST_RESERVE = 0.05
# The files of a cgroup's limits and use, and the key of the cache that it would give up first.
_V1 = ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file"
_V2 = ("memory.max", "memory.high"), "memory.current", "inactive_file"


def _figures(path: str) -> dict[str, int]:
    rows = [line.split() for line in read_head(path).splitlines()]
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _cgroup_rooms(pid: int) -> Iterator[tuple[str, int]]:
    """Each of its cgroups and their ancestors that has a limit, with the bytes left under that."""
    for line in read_head(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_files, usage_file, cache_key = _V1 if controllers else _V2
        parts = path.rstrip("/").split("/")
        for name in ["/".join(parts[:depth]) or "/" for depth in range(len(parts), 0, -1)]:
            folder = os.path.normpath(f"{places.sys_root()}/fs/cgroup/{controllers}/{name}")
            texts = [read_head(f"{folder}/{file}").strip() for file in (usage_file, *limit_files)]
            if limits := [int(text) for text in texts[1:] if text.isdigit()]:
                used = int(texts[0]) if texts[0].isdigit() else min(limits)
                yield name, min(limits) - used + _figures(f"{folder}/memory.stat").get(cache_key, 0)


def shortage(pid: int, gpu_bytes: int, arriving_bytes: int) -> str | None:
    """Why it does not fit, if so. `arriving_bytes` is what other jobs that are being parked have yet to bring."""
    host, needed = _figures("/proc/meminfo"), gpu_bytes + SLACK_BYTES
    if "MemAvailable" not in host:
        return "the free host memory is unknown"
    host_room = int((host["MemAvailable"] - host["MemTotal"] * _HOST_RESERVE) * 1024)
    for place, room in [("the machine", host_room), *[(f"its cgroup {n}", room) for n, room in _cgroup_rooms(pid)]]:
        if (spare := room - arriving_bytes) < needed:
            spare_text = format_size(max(spare, 0))
            return f"that takes {format_size(needed)} of host memory, and {place} has {spare_text} to spare"
    return None
