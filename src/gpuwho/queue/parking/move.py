"""One parking, from wherever it stands to its end.

Each step follows from the driver's state of the process, and not from what was last tried. So a call that passed its
deadline, and a parker that was killed, need no handling of their own. The threads are let go in one place, and only
after the driver has said that the process is running.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from gpuwho import devices
from gpuwho.errors import DriverError, DriverTimeout, GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import NEVER, Job
from gpuwho.live.runtime.parking import Parking
from gpuwho.procs.freeze import Freeze, is_running_freely
from gpuwho.queue.claim import JobGone
from gpuwho.queue.fairness import note_served
from gpuwho.queue.parking import checks, record
from gpuwho.queue.parking.requests import read_request, remove_request
from gpuwho.queue.policy import Allocation, Terms, Verdict
from gpuwho.queue.state import QueueReader
from gpuwho.queue.ticket import Place
from gpuwho.queue.turns.api import PARKED
from gpuwho.queue.waiter import Waiter
from gpuwho.queue.wakeup import WAKE, Wakeup, unanswered_for
from gpuwho.units import GIB, format_size

_REQUESTS_EVERY_S = 0.05
_RETRY_S = 0.5
# A look at the card that is older than this is no ground for a restore, as when the parker was suspended.
_LOOK_LIFE_S = 0.5


class ProcessEnded(Exception):
    pass


class RestoreFailed(GpuwhoError):
    pass


class Move:
    def __init__(
        self, reader: QueueReader, job: Job, parking: Parking, say: Callable[[str], None], mem_limit_bytes: int = 0
    ) -> None:
        self._reader, self._runtime_dir, self._say, self._mem_limit = reader, reader.runtime_dir, say, mem_limit_bytes
        self.job, self._parking = job, parking
        self._driver = devices.checkpointer(parking.process[0], parking.is_persistent, self._is_alive)
        self._freeze, self._ended = Freeze(parking.process, self._on_exit), threading.Event()
        self.refusal: str | None = None
        """Why it did not leave its card after all."""
        self.wait_s = self.back_s = 0.0
        self._said_trouble = ""

    @property
    def _call_timeout_s(self) -> float:
        return self._reader.settings.driver_timeout_s

    @property
    def _move_timeout_s(self) -> float:
        return self._call_timeout_s * (1 + self._parking.gpu_bytes / (4 * GIB))

    def prepare(self) -> None:
        """The calls that change nothing. Raises DriverError or Refusal."""
        try:
            self._parking.restore_thread = self._driver.restore_thread(self._call_timeout_s)
            if self._driver.state(self._call_timeout_s) != "running":
                raise checks.Refusal("another program has locked it or checkpointed it")
        except GpuwhoError:
            self._driver.close()
            raise

    def begin(self) -> None:
        """Returns when the process runs again."""
        with self._closing():
            try:
                self._driver.lock(self._call_timeout_s)
            except DriverError as error:
                self.refusal = str(error)
                if not isinstance(error, DriverTimeout):
                    return
            try:
                self._freeze_threads()
            except checks.Refusal as error:
                self.refusal = str(error)
            self._see_through()

    def take_over(self) -> None:
        """From a parker that has died. Raises Refusal if the threads cannot be frozen."""
        with self._closing():
            # It died before the lock, or after it had let the threads go.
            with contextlib.suppress(DriverError):
                if is_running_freely(self._parking.process[0]) and self._driver.state(_RETRY_S * 4) == "running":
                    return
            self._freeze_threads()
            if self.job.state == "claimed":
                self.job = self.job.entering("parked", self.job.since)
            self._store()
            # A restore that was cut short goes on as soon as the driver's thread may run.
            while self._parking.is_restoring and not (look := self._look()[0]).gpus:
                self._explain(look.why)
                self._pause(_RETRY_S)
            self._explain("")
            self._see_through()

    def _freeze_threads(self) -> None:
        try:
            self._freeze.begin(self._call_timeout_s)
        except OSError as error:
            self._pause(0)
            raise checks.Refusal(f"its threads cannot be frozen: {error.strerror or error}") from None

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._driver.close()
            self._freeze.abandon()

    def _see_through(self) -> None:
        parking = self._parking
        self._freeze.spare(parking.restore_thread)
        while (state := self._state()) != "running":
            if state == "failed":
                raise RestoreFailed("the driver has marked it as failed")
            if state == "locked" and not (parking.is_out or self.refusal):
                self._checkpoint()
            elif state == "locked":
                self._unlock()
            elif not parking.is_out:
                self._note_out()
            elif self.job.state == "parked":
                self._await_lane()
            else:
                self._restore()
        self._freeze.release()

    def _state(self) -> str:
        while True:
            try:
                state = self._driver.state(self._move_timeout_s)
            except DriverError as error:
                self._report(str(error))
            else:
                self._report(None)
                return state

    def _checkpoint(self) -> None:
        """It is measured again, as it could allocate until it was locked."""
        try:
            state = self._reader.read(with_names=False)
            subject = checks.find_subject(self.job, self._reader, state)
            if subject.process != self._parking.process:
                raise checks.Refusal("another of its processes has come to its GPU")
            self._parking.gpu_bytes = subject.gpu_bytes
            checks.check_memory(self.job, subject, state, self._mem_limit)
            self._store()
            self._driver.checkpoint(self._move_timeout_s)
        except GpuwhoError as error:
            self.refusal = str(error)

    def _unlock(self) -> None:
        try:
            self._driver.unlock(self._call_timeout_s)
        except DriverError as error:
            self._report(str(error))

    def _note_out(self) -> None:
        parking, now = self._parking, time.time()
        parking.is_out, parking.out_s, self.refusal = True, max(now - parking.began, 0), None
        self.job = self.job.entering("parked", now)
        self.job.parkings += 1
        if parking.by is None and not parking.for_job:
            note_served(self._runtime_dir, self.job.label, now)
        record.tell_wrapper(self._runtime_dir, self.job, PARKED)
        self._say(f"job {self.job.public_id} is parked, with {format_size(parking.gpu_bytes)} in host memory")

    def _await_lane(self) -> None:
        self._driver.close()
        while self.job.state == "parked":
            self._take_request()
            if self._parking.wants_back:
                self._queue()
                continue
            self._store()
            Place(self._reader, self.job).wake_successors()
            while os.path.exists(leases.lease_path(self._runtime_dir, self.job.id)) and not self._has_request():
                self._pause(_REQUESTS_EVERY_S)

    def _has_request(self) -> bool:
        return bool(read_request(self._runtime_dir, self.job))

    def _take_request(self) -> None:
        parking = self._parking
        if request := read_request(self._runtime_dir, self.job):
            if request.action == "park":
                parking.wants_back, parking.by, parking.why = False, request.by, ""
            elif request.action == "unpark" and not parking.wants_back:
                parking.wants_back, self.job.since = True, time.time()
            remove_request(self._runtime_dir, self.job, request)

    def _queue(self) -> None:
        """Until it has its lane, or there is a request."""
        try:
            wakeup = Wakeup(self._runtime_dir, self.job.id)
        except OSError as error:
            self._explain(f"the queue cannot be used: {error.strerror}")
            self._pause(_RETRY_S)
            return
        waiter = Waiter(self._reader, self.job, wakeup, self._explain)
        try:
            self._store()
            holder = waiter.wait(NEVER, lambda: self._ended.is_set() or self._has_request())
        except JobGone:
            holder = None
        finally:
            wakeup.close()
        waiter.wake_next()
        self._pause(0)
        if holder:
            self.wait_s, self.job = holder.since - self.job.since, holder
            self._explain("")

    def _look(self) -> tuple[Verdict, float]:
        """Whether it may go on the card that it holds, and the uptime until which that can be relied on."""
        job = self.job.entering("parked", self.job.since)
        try:
            state = self._reader.read(with_names=False)
        except (GpuwhoError, OSError) as error:
            return Verdict(job, "trouble", f"the queue cannot be used: {error}"), 0
        state.leave_out(job.id)
        allocation = Allocation(state.cards, state.holders, [*state.waiters, job], Terms(time.time()))
        return allocation.judge(job), state.read_at + _LOOK_LIFE_S

    def _restore(self) -> None:
        """While it is said to be restoring, the card's unattributed memory is taken for its own."""
        self._note_restoring(False)
        verdict, latest = self._look()
        if not verdict.gpus:
            self.job = self.job.entering("parked", self.job.since - self.wait_s)
            return
        self._note_restoring(True)
        began = time.monotonic()
        try:
            self._driver.restore(self._move_timeout_s, latest)
        except DriverTimeout as error:
            self._report(str(error))
        except DriverError as error:
            self._pause(0)
            raise RestoreFailed(str(error)) from None
        self.back_s += time.monotonic() - began

    def _note_restoring(self, is_restoring: bool) -> None:
        if is_restoring != self._parking.is_restoring:
            self._parking.is_restoring = is_restoring
            self._store()

    def _explain(self, why: str) -> None:
        if why != self._parking.why:
            self._parking.why = why
            self._store()
            if why:
                self._say(f"job {self.job.public_id} is waiting to come back: {why}")

    def _report(self, trouble: str | None) -> None:
        """The threads stay frozen, which is always safe."""
        self._pause(0)
        if (trouble or "") != self._parking.trouble:
            self._parking.trouble = trouble or ""
            self._store()
        if trouble and trouble != self._said_trouble:
            self._said_trouble = trouble
            self._say(f"job {self.job.public_id} stays frozen while the driver is asked again: {trouble}")
        self._pause(_RETRY_S if trouble else 0)

    def _store(self) -> None:
        """A full disk is waited out."""
        while True:
            self._pause(0)
            try:
                return record.store(self._runtime_dir, self.job)
            except OSError:
                self._pause(_RETRY_S)

    def _pause(self, seconds: float) -> None:
        if self._ended.wait(seconds) or not self._is_alive():
            raise ProcessEnded

    def _is_alive(self) -> bool:
        return leases.is_running(self._parking.process) is not False

    def _on_exit(self) -> None:
        self._ended.set()
        unanswered_for(self._runtime_dir, self.job, WAKE)
