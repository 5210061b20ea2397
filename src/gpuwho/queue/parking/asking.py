"""The side that asks for a job to be parked or brought back, and waits for the outcome."""

import os
import signal
import subprocess
import time
from collections.abc import Callable

from gpuwho import _native
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.queue.parking import NUDGE_SIGNAL, adoption
from gpuwho.queue.parking.requests import Action, Request, read_request, remove_request, write_request
from gpuwho.queue.parking.standby import start_parker
from gpuwho.queue.wakeup import WAKE, unanswered_for
from gpuwho.queue.wrapper.members import identify

_LOOK_EVERY_S = 0.02
_PARKER_STARTS = 4


class Asker:
    """This process must be the job's owner's, or root's after `act_as`."""

    def __init__(self, runtime_dir: str, job: Job, action: Action, by: int | None) -> None:
        self._runtime_dir, self._job, self._request = runtime_dir, job, Request(action, by, identify(os.getpid()))
        # Stored times are rounded.
        self._asked_at = time.time() - 1e-3
        self._parker: subprocess.Popen[bytes] | None = None
        self._starts = 0

    def until(self, is_done: Callable[[Job], bool], show: Callable[[Job], None] = lambda _: None) -> Job | None:
        """The job once it is so. None: it has left the queue. Raises GpuwhoError with the reason for a refusal."""
        try:
            while (job := leases.read_lease(self._runtime_dir, self._job.id)) and job.uid == self._job.uid:
                if job.parking and job.parking.has_failed:
                    is_wrapped = not job.in_process and leases.is_running(job.wrapper, job.uid)
                    rest = "It is being stopped" if is_wrapped else f"Only `gpuwho cancel {job.public_id}` is left"
                    raise GpuwhoError(f"{job.parking.trouble}. {rest}")
                if is_done(job):
                    return job
                if job.refusal and job.refused_at >= max(self._asked_at, self._job.refused_at + 1e-5):
                    raise GpuwhoError(job.refusal)
                show(job)
                self._press(job)
                time.sleep(_LOOK_EVERY_S)
            return None
        finally:
            remove_request(self._runtime_dir, self._job, self._request)

    def _press(self, job: Job) -> None:
        parking, action = job.parking, self._request.action
        is_under_way = parking and (action == "turn" or parking.wants_back == (action == "unpark"))
        if is_new := not is_under_way and not read_request(self._runtime_dir, job):
            write_request(self._runtime_dir, job, self._request)
        if parking and leases.is_running(parking.parker, job.uid):
            if leases.is_stopped(parking.parker) and action != "turn":
                _native.signal_if_same(*parking.parker, signal.SIGCONT)
            unanswered_for(self._runtime_dir, job, WAKE if is_new else None)
        elif not parking and not job.in_process and leases.is_running(job.wrapper, job.uid):
            self._nudge_wrapper(job)
        elif action == "turn":
            raise GpuwhoError("its wrapper is gone")
        elif not self._parker or self._parker.poll() is not None:
            if (starts := self._starts) == _PARKER_STARTS:
                raise GpuwhoError("its parker ends as soon as it is started")
            self._parker, self._starts = start_parker(self._runtime_dir, job), starts + 1

    def _nudge_wrapper(self, job: Job) -> None:
        if not job.any_kind:
            raise GpuwhoError("gpuwho 0.2.0 started it, whose limits would go on running")
        if job.ending:
            raise GpuwhoError("its command has ended")
        if job.state != "held":
            raise GpuwhoError("it has lent its lane at a turn")
        if leases.is_stopped(job.wrapper):
            raise GpuwhoError("it is suspended")
        _native.signal_if_same(*job.wrapper, NUDGE_SIGNAL)


def _stays_parked(job: Job) -> bool:
    return job.state == "parked" and job.parking is not None and not job.parking.wants_back


def park(runtime_dir: str, job: Job, by: int, show: Callable[[Job], None]) -> Job | None:
    """The job once it is parked. None: it has ended."""
    asker = Asker(runtime_dir, job, "park", by)
    if not job.is_adopted:
        return asker.until(_stays_parked, show)
    outsider, parked = job.entering("held", time.time()), None
    outsider.parking = None
    try:
        # It leaves the queue whenever it runs again: it was on its way back, or its parker died before the lock.
        while not parked and leases.is_running(job.command):
            adoption.adopt(runtime_dir, outsider)
            parked = asker.until(_stays_parked, show)
        return parked
    finally:
        adoption.disown(runtime_dir, job)
