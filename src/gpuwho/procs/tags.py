"""Finding a job's processes by a tag that they all inherit.

The tag is the soft limit on file locks, which Linux has not enforced since 2.4. Unlike a parent, a descriptor or a
variable, it survives a process's becoming a daemon, and any user can read it in /proc.
"""

import posix

from gpuwho._native import read_lineage
from gpuwho.procs.owners.sources import read_head

# Borne by the processes that carry out a submission or a parking, which are no part of the job that started them.
DETACHED = 1 << 40
# A busy machine always has a new process to look at.
_LISTINGS = 8


def tag_of(pid: int, proc_root: str = "/proc") -> int | None:
    limit = read_head(f"{proc_root}/{pid}/limits").partition("Max file locks")[2].lstrip().partition(" ")[0]
    return int(limit) if limit.isdigit() else None


def mark_detached() -> None:
    """This process, and those that it starts."""
    import resource

    locks = 10  # RLIMIT_LOCKS, which Python does not name
    try:
        resource.setrlimit(locks, (DETACHED, resource.getrlimit(locks)[1]))
    except ValueError:
        pass  # the hard limit is in the way


def _is_tagged(pid: int, tag: int, uid: int) -> bool:
    try:
        # The folder is root's while the process exits, or if it guards its memory.
        if posix.stat(f"/proc/{pid}").st_uid not in (uid, 0) or tag_of(pid) != tag:
            return False
    except OSError:
        return False
    facts = read_lineage(b"/proc", pid)
    return facts is not None and facts.uid == uid and not facts.zombie


def tagged(tag: int, uid: int) -> list[int]:
    """This user's living processes that bear the tag."""
    seen: set[str] = set()
    found: list[int] = []
    # A process may fork and exit after it was listed, so list again until nothing is new.
    for _ in range(_LISTINGS):
        if not (new := set(posix.listdir("/proc")) - seen):
            break
        seen |= new
        found += [int(name) for name in new if name.isdigit() and _is_tagged(int(name), tag, uid)]
    return sorted(found)
