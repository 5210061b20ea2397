"""This machine's name, processors and memory."""

import os
from glob import glob

from gpuwho.procs.owners.sources import read_head

# The kernel gives the initial pid namespace this fixed inode number.
_HOST_NAMESPACE = "pid:[4026531836]"


def sees_every_pid(proc_root: str) -> bool:
    """Whether this /proc is of the host's pid namespace, the only one that has the kernel's own threads."""
    own = f"{proc_root}/self/ns/pid"
    is_ours = os.path.islink(own) and os.readlink(own) == _HOST_NAMESPACE
    return is_ours or read_head(f"{proc_root}/2/stat").startswith("2 (kthreadd) ")


def describe_host() -> dict[str, object]:
    siblings = {read_head(path) for path in glob("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")}
    return {
        "hostname": os.uname().nodename.encode(errors="replace").decode(),
        "cores": len(siblings - {""}) or None,
        "threads": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }
