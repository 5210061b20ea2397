"""A running job's processes, as its wrapper knows them."""

import contextlib
import os
import time

from gpuwho import _native
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Identity, Job
from gpuwho.procs import tree
from gpuwho.procs.tags import DETACHED, tag_of

_SEARCH_EVERY_S = 2.0


def identify(pid: int) -> Identity:
    return pid, _native.read_start_ticks(b"/proc", [pid])[0] or 0


class Members:
    def __init__(self, job: Job) -> None:
        self._job = job
        # A shell hands its children on to what it executes, such as the tee of `2> >(tee log)`.
        self._strangers = [identify(pid) for pid in tree.descendants(os.getpid())]
        self._known: set[Identity] | None = None
        self._search_due = 0.0
        _native.adopt_orphans()

    def living(self) -> list[int]:
        if self._known is None:
            strangers = [stranger[0] for stranger in self._strangers if leases.is_running(stranger)]
            return self._without(tree.descendants(os.getpid()), strangers)
        pids = [member[0] for member in self._known if leases.is_running(member)]
        # The children of a process that has exited are nobody's descendants, and only their tag shows them.
        if len(pids) < len(self._known) or time.monotonic() >= self._search_due:
            pids, self._search_due = pids + leases.survivors(self._job), time.monotonic() + _SEARCH_EVERY_S
        self._known = set(map(identify, self._without(list(self._with_descendants(pids)), [])))
        return [member[0] for member in self._known]

    def _without(self, pids: list[int], strangers: list[int]) -> list[int]:
        """Also without what the job has submitted."""
        return list({*pids} - self._with_descendants(strangers + [pid for pid in pids if tag_of(pid) == DETACHED]))

    @staticmethod
    def _with_descendants(pids: list[int]) -> set[int]:
        return {*pids, *[descendant for pid in pids for descendant in tree.descendants(pid)]}

    def any_left(self) -> bool:
        """Reaps those that have ended."""
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return self._known is not None and bool(self.living())
        has_others = self._strangers or DETACHED in map(tag_of, tree.descendants(os.getpid()))
        return not has_others or bool(self.living())

    def follow_in_background(self) -> int:
        """Forks. The child lets go of the caller's terminal and files, and follows the processes from outside."""
        members = set(map(identify, self.living()))
        if child := os.fork():
            return child
        self._known = members
        os.setsid()
        # The caller's are the inheritable ones. A pipe that stayed open would keep its reader waiting.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                is_ticket = os.readlink(f"/proc/self/fd/{descriptor}").endswith(f"/{self._job.id}.ticket")
                if os.get_inheritable(descriptor) and not is_ticket:
                    os.dup2(nowhere, descriptor)
        return 0
