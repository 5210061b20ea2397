"""What this machine is: its name, processors and memory."""

import os
from glob import glob

from gpuwho.live.owners.sources import read_head


def describe_host() -> dict[str, object]:
    siblings = {read_head(path) for path in glob("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")}
    return {
        "hostname": os.uname().nodename.encode(errors="replace").decode(),
        "cores": len(siblings - {""}) or None,
        "threads": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }
