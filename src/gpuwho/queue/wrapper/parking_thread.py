"""The wrapper's thread that is its job's parker. Where only ancestors may trace, as on Ubuntu, nobody else could be."""

import os
import threading
from collections.abc import Callable

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import QUEUE
from gpuwho.queue.parking import preemption
from gpuwho.queue.parking.requests import read_request
from gpuwho.queue.state import QueueReader

_LOOK_EVERY_S = 0.5
# A job that takes turns has the lock for a moment at each.
_LOCK_PATIENCE_S = 1.0


class ParkingThread:
    def __init__(self, reader: QueueReader, job: Job, mem_limit_bytes: int, say: Callable[[str], None]) -> None:
        self._reader, self._job, self._mem_limit, self._say = reader.for_another_thread(), job, mem_limit_bytes, say
        self._nudged, self._is_closed = threading.Event(), False
        self._touched_ns = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def nudge(self) -> None:
        self._nudged.set()

    def close(self, patience_s: float) -> bool:
        """It begins no new parking. False: one is not over yet."""
        self._is_closed = True
        self._nudged.set()
        self._thread.join(patience_s)
        return not self._thread.is_alive()

    def _run(self) -> None:
        parker = None
        while True:
            self._nudged.wait(_LOOK_EVERY_S if self._job.is_preemptible else None)
            self._nudged.clear()
            if self._is_closed:
                return
            try:
                runtime_dir = self._reader.runtime_dir
                request = read_request(runtime_dir, self._job)
                if not (request or (waiter := self._waiter_to_yield_to())):
                    continue
                # Most jobs are never parked, and need not import this.
                from gpuwho.queue.parking.parker import Parker
                from gpuwho.queue.parking.record import sole_right

                parker = parker or Parker(self._reader, self._job.id, self._say, self._mem_limit)
                with sole_right(runtime_dir, self._job.id, _LOCK_PATIENCE_S) as is_sole:
                    if is_sole and request:
                        parker.serve()
                    elif is_sole and waiter:
                        parker.make_room(waiter)
            except (GpuwhoError, OSError):
                continue  # a job is never harmed because the queue cannot be read

    def _waiter_to_yield_to(self) -> Job | None:
        reader, own = self._reader, self._job
        # Waiters keep touching the folder.
        touched_ns, self._touched_ns = self._touched_ns, os.stat(f"{reader.runtime_dir}/{QUEUE}").st_mtime_ns
        if not own.is_preemptible or touched_ns == self._touched_ns:
            return None
        state = reader.read_waiters(reader.read_holders([]))
        is_due = any(job.id == own.id and preemption.may_be_parked(job, state.terms.now) for job in state.holders)
        if not (is_due and any(preemption.outranks(waiter, own) for waiter in state.waiters)):
            return None
        state = reader.read_waiters(reader.read())
        reader.drop_the_dead(state)
        state.unresponsive |= {job.id for job in state.waiters if leases.is_stopped(job.wrapper)}
        verdicts = state.verdicts(reader.settings.queue_aging_s)
        return preemption.choose(verdicts, state.holders, state.cards, state.terms).get(own.id)
