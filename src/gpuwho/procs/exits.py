"""Sleeping until a process on a GPU exits."""

import os
import select

from gpuwho._native import open_pidfd, read_start_ticks
from gpuwho.procs.table import Record

# A pid and its start ticks.
Identity = tuple[int, int]

# A card is free only once all its holders have left, so a few of them are enough to watch.
_WATCHED_PER_GPU = 8
_FIRST_RETRY_S = 0.005
_LONGEST_SLEEP_S = 3600.0


class ExitWatch:
    """Watches processes through pidfds. Without pidfds, `sleep` is a plain sleep."""

    def __init__(self, proc_root: str) -> None:
        self._root = os.fsencode(proc_root)
        self._pidfds: dict[Identity, int] = {}
        self._exited: set[Identity] = set()
        # The driver can lag behind an exit, so sleeps are short after an exit, and then back off exponentially.
        self._retry_s = _LONGEST_SLEEP_S

    def follow(self, holders_by_gpu: list[list[Record]]) -> None:
        """Watch these processes from now on, and no others."""
        listed: set[Identity] = set()
        wanted: set[Identity] = set()
        for records in holders_by_gpu:
            holders = [(record.pid, record.start_ticks) for record in records if record.start_ticks]
            listed.update(holders)
            wanted.update([holder for holder in holders if holder not in self._exited][:_WATCHED_PER_GPU])
        self._exited &= listed
        for identity in self._pidfds.keys() - wanted:
            os.close(self._pidfds.pop(identity))
        for identity in wanted - self._pidfds.keys():
            self._open(identity)

    def _open(self, identity: Identity) -> None:
        pid, start_ticks = identity
        try:
            pidfd = open_pidfd(pid)
        except ProcessLookupError:
            self._note_exit(identity)
            return
        except OSError:  # before Linux 5.3, under a strict seccomp filter, or out of descriptors
            return
        if read_start_ticks(self._root, [pid]) == [start_ticks]:
            self._pidfds[identity] = pidfd
        else:
            os.close(pidfd)
            self._note_exit(identity)

    def _note_exit(self, identity: Identity) -> None:
        self._exited.add(identity)
        self._retry_s = _FIRST_RETRY_S

    def sleep(self, longest_s: float) -> None:
        poller = select.poll()
        for pidfd in self._pidfds.values():
            poller.register(pidfd, select.POLLIN)
        ready = {pidfd for pidfd, _ in poller.poll(max(min(longest_s, self._retry_s), 0) * 1000)}
        self._retry_s = min(self._retry_s * 2, _LONGEST_SLEEP_S)
        for identity in [identity for identity, pidfd in self._pidfds.items() if pidfd in ready]:
            os.close(self._pidfds.pop(identity))
            self._note_exit(identity)

    def close(self) -> None:
        self.follow([])
