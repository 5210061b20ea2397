"""A parker parks a job, freezes its threads, and brings it back. It is the job's wrapper, or a process of its own."""

import contextlib
import os
import re
import time
from collections.abc import Callable

from gpuwho.errors import DriverError, GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.parking import Parking, resident_bytes
from gpuwho.queue import job_files
from gpuwho.queue.fairness import note_served
from gpuwho.queue.parking import checks, record
from gpuwho.queue.parking.checks import Refusal
from gpuwho.queue.parking.move import Move, ProcessEnded, RestoreFailed
from gpuwho.queue.parking.requests import Request, read_request, remove_request
from gpuwho.queue.parking.standby import Standby
from gpuwho.queue.state import QueueReader
from gpuwho.queue.ticket import Place
from gpuwho.queue.turns.api import BACK, FAILED, LEAVING
from gpuwho.queue.wrapper.members import identify

# How long the queue leaves a job alone after a refusal: of our own checks, and of the driver's, which can delay it.
_LOOK_AGAIN_S, _ASK_DRIVER_AGAIN_S = 2.0, 300.0


class Parker:
    """Its methods need `record.sole_right`, and return when the parking is over."""

    def __init__(self, reader: QueueReader, job_id: str, say: Callable[[str], None], mem_limit_bytes: int = 0) -> None:
        self._reader, self._runtime_dir, self._job_id = reader, reader.runtime_dir, job_id
        self._say, self._mem_limit = say, mem_limit_bytes
        self._request: Request | None = None
        self._last_said = ""

    def serve(self) -> None:
        """Does what has been requested, if anything."""
        job = leases.read_lease(self._runtime_dir, self._job_id)
        self._request = request = read_request(self._runtime_dir, job) if job else None
        if job and request and not job.parking:
            if request.action == "park" or (request.action == "turn" and job.is_preemptible):
                self._park(job, request.by)
            remove_request(self._runtime_dir, job, request)

    def make_room(self, waiter: Job) -> None:
        self._request = None
        if (job := leases.read_lease(self._runtime_dir, self._job_id)) and not job.parking:
            self._park(job, None, waiter)

    def take_over(self) -> None:
        """From a parker that has died. If this process cannot freeze the threads, the lease says so."""
        job = leases.read_lease(self._runtime_dir, self._job_id)
        if not (job and (parking := job.parking)) or parking.has_failed:
            return
        try:
            if leases.is_running(parking.process, job.uid):
                checks.check_right(parking.process[0])
                parking.parker = identify(os.getpid())
                move = Move(self._reader, job, parking, self._say)
                self._carry_out(move, parking, move.take_over)
            else:
                self._finish(job, parking, None)
        except (Refusal, FileNotFoundError) as error:
            parking.parker, parking.trouble = (0, 0), f"its parker has died, and {error}"
            job.refusal, job.refused_at = parking.trouble, time.time()
            record.store(self._runtime_dir, job)

    def _park(self, job: Job, by: int | None, waiter: Job | None = None) -> None:
        try:
            parking = self._plan(job)
        except (GpuwhoError, OSError) as error:
            self._refuse(job, str(error), _LOOK_AGAIN_S)
            return
        parking.by, parking.for_job, parking.wants_back = by, waiter.id if waiter else "", by is None
        move = Move(self._reader, job, parking, self._say, self._mem_limit)

        def begin() -> None:
            parking.began = time.time()
            move.job = job.entering("held", parking.began)
            move.job.parking = parking
            try:
                record.store(self._runtime_dir, move.job)
            except OSError as error:
                raise Refusal(f"the queue cannot be used: {error.strerror}") from None
            if self._request:
                remove_request(self._runtime_dir, job, self._request)
            record.tell_wrapper(self._runtime_dir, job, LEAVING)
            self._say(f"parking job {job.public_id}{_occasion(job, by, waiter)}")
            move.begin()

        try:
            self._carry_out(move, parking, begin)
        except (DriverError, Refusal) as error:
            self._refuse(job, str(error), _ASK_DRIVER_AGAIN_S)

    def _plan(self, job: Job) -> Parking:
        if job.state != "held" or job.ending or job.has_outlived_command:
            raise Refusal("it has lent its lane at a turn" if job.state != "held" else "its command has ended")
        state = self._reader.read(with_names=False)
        subject = checks.find_subject(job, self._reader, state)
        checks.check_process(job, subject.process[0])
        checks.check_memory(job, subject, state, self._mem_limit)
        monitor, parking = self._reader.snapshotter.backend.monitor(), Parking(subject.process)
        mode = monitor.within(
            self._reader.snapshotter.patience_s(), lambda: monitor.accounting_mode(subject.gpu.device)
        )
        parking.gpu_bytes, parking.resident_bytes = subject.gpu_bytes, resident_bytes(subject.process[0]) or 0
        parking.parker, parking.is_persistent = identify(os.getpid()), bool(mode.persistent)
        return parking

    def _carry_out(self, move: Move, parking: Parking, steps: Callable[[], None]) -> None:
        """Raises DriverError or Refusal if it has changed nothing. After any other error the standby takes over."""
        try:
            standby = Standby(self._runtime_dir, move.job, parking.process[0])
        except OSError as error:
            raise Refusal(f"no process can be started to stand by: {error.strerror}") from None
        try:
            if not parking.restore_thread:
                move.prepare()
            standby.await_ready()
            steps()
        except ProcessEnded:
            self._finish(move.job, parking, None)
        except RestoreFailed as error:
            self._give_up(move.job, parking, str(error))
        except (DriverError, Refusal):
            standby.dismiss()
            raise
        else:
            self._finish(move.job, parking, move)
        standby.dismiss()

    def _finish(self, job: Job, parking: Parking, move: Move | None) -> None:
        """Without a move, the process has ended. Whatever else the job has goes on, and counts as on its card."""
        now = time.time()
        job = job.entering("held", now)
        job.parking, job.parked_s = None, job.parked_s + max(now - parking.began, 0)
        record.tell_wrapper(self._runtime_dir, job, BACK, f"{move.wait_s if move else 0:.3f}")
        if move and move.refusal:
            self._refuse(job, move.refusal, _ASK_DRIVER_AGAIN_S)
            return
        if move and parking.is_out:
            job.parkable_at = now + (parking.out_s + move.back_s) * self._reader.settings.queue_min_run_factor
            job.refusal = ""
            note_served(self._runtime_dir, job.label, now)
            self._say(f"job {job.public_id} is back on its GPU")
        if job.is_adopted:
            self._leave(job)
        elif leases.is_running(job.command) is not False or leases.survivors(job):
            record.store(self._runtime_dir, job)

    def _give_up(self, job: Job, parking: Parking, why: str) -> None:
        """The process stays stopped: its owner may want to look into it."""
        parking.has_failed, parking.wants_back, parking.parker = True, False, (0, 0)
        parking.trouble = f"its GPU state could not be restored, and the driver allows no second try: {why}"
        # One that failed on its way out still has memory on its card.
        record.store(self._runtime_dir, job.entering("parked" if parking.is_out else "held", time.time()))
        record.tell_wrapper(self._runtime_dir, job, FAILED, parking.trouble)
        Place(self._reader, job).wake_successors()

    def _refuse(self, job: Job, why: str, retry_s: float) -> None:
        job.refusal, job.refused_at = why, time.time()
        job.parkable_at = max(job.parkable_at, job.refused_at + retry_s)
        is_awaited = self._request and leases.is_running(self._request.asker) is not False
        if job.is_adopted and not is_awaited:
            self._leave(job)
            return
        with contextlib.suppress(OSError):
            record.store(self._runtime_dir, job)
        # The same reason comes back with other figures.
        if (gist := re.sub(r"[\d.]+ ?(\w*B)?", "", why)) != self._last_said:
            self._last_said = gist
            self._say(f"job {job.public_id} cannot be parked, and goes on running: {why}")

    def _leave(self, job: Job) -> None:
        job_files.remove_files(self._runtime_dir, job)
        Place(self._reader, job).wake_successors()


def _occasion(job: Job, by: int | None, waiter: Job | None) -> str:
    if by is not None:
        return f", as {'its owner' if by == job.uid else 'root'} asked: `gpuwho unpark {job.public_id}` brings it back"
    cause = f"for job {waiter.public_id}, of class {waiter.job_class}" if waiter else "at its turn"
    return f" {cause}; it will come back by itself"
