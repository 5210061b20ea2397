"""Waiting for a lane, and taking it without a lock that a stopped process could keep.

A waiter writes a claim, then reads all the leases again. Of two that claim one lane, at least one sees the other.
"""

import os
import time
from collections.abc import Callable

from gpuwho import files, kvlines
from gpuwho.devices import Device
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.leases import Job
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE
from gpuwho.queue.policy import decide
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wakeup import Wakeup, unanswered_for

# Nobody is woken when an outsider leaves or a holder is killed, so one waiter, the poller, polls the cards. It touches
# the folder each time. The others only check that the folder is touched, and less often in a long queue.
_POLL_EVERY_S = 0.2
_POLLER_MISSING_S = 0.5
_CHECK_SPACING_S = 0.1
_LONGEST_CHECK_S = 8.0
_FULL_READ_EVERY_S = 5.0
_SHORTEST_PATIENCE_S = 0.5


def write_lease(runtime_dir: str, job: Job) -> None:
    draft = f"{runtime_dir}/{LEASES}/.{os.urandom(6).hex()}"
    files.replace(leases.lease_path(runtime_dir, job.id), kvlines.encode(job.to_fields()), draft=draft)


def amend_lease(runtime_dir: str, job: Job, **values: object) -> Job:
    descriptor, _ = files.open_regular(leases.lease_path(runtime_dir, job.id), os.O_WRONLY | os.O_APPEND)
    try:
        files.write_all(descriptor, kvlines.encode(values))
    finally:
        os.close(descriptor)
    return job.changed(**values)


def wake_successors(reader: QueueReader) -> None:
    state = reader.read_queue()
    if state.waiters:
        reader.read_cards(state, _SHORTEST_PATIENCE_S)
        reader.settle(state, wake=True)


class Waiter:
    def __init__(self, reader: QueueReader, job: Job, wakeup: Wakeup, explain: Callable[[str], None]) -> None:
        self._reader, self._job, self._wakeup, self._explain = reader, job, wakeup, explain
        self._runtime_dir = reader.runtime_dir
        self._folder = f"{reader.runtime_dir}/{QUEUE}"
        self._touched_ns: int | None = None
        self._waiter_count = 1
        self._fingerprint: object = None
        self._full_read_due = 0.0
        self.why = ""
        self.granted: list[Device] = []
        self._next_in_line: Job | None = None

    def wait(self, deadline: float) -> Job | None:
        """The job as a holder; None at the deadline."""
        while not (holder := self._try_for_lanes(deadline)):
            if not self._sleep(deadline):
                return None
        return holder

    def wake_next(self) -> None:
        """Wakes the next waiter. It may have to take over as poller, and could otherwise sleep for seconds."""
        if self._next_in_line:
            unanswered_for(self._runtime_dir, self._next_in_line, wake=True)

    def _sleep(self, deadline: float) -> bool:
        """Until this waiter is woken, or as the poller sees a change. False: the deadline came first."""
        check_s = min(max(self._waiter_count * _CHECK_SPACING_S, _POLL_EVERY_S), _LONGEST_CHECK_S)
        while (left_s := deadline - time.monotonic()) > 0:
            if self._wakeup.woken_within(min(_POLL_EVERY_S if self._touched_ns else check_s, left_s)):
                return True
            if self._is_poller() and self._something_changed(deadline):
                return True
        return False

    def _is_poller(self) -> bool:
        status = os.stat(self._folder)
        if status.st_mtime_ns != self._touched_ns and abs(time.time() - status.st_mtime) < _POLLER_MISSING_S:
            self._touched_ns = None
            return False
        os.utime(self._folder)
        self._touched_ns = os.stat(self._folder).st_mtime_ns
        return True

    def _patience_s(self, deadline: float) -> float:
        return min(self._reader.snapshotter.patience_s(), max(deadline - time.monotonic(), _SHORTEST_PATIENCE_S))

    def _something_changed(self, deadline: float) -> bool:
        state = QueueState()
        self._reader.read_leases(state)
        self._reader.read_cards(state, self._patience_s(deadline))
        return self._fingerprint != _fingerprint(state) or time.monotonic() >= self._full_read_due

    def _try_for_lanes(self, deadline: float) -> Job | None:
        reader, own_id = self._reader, self._job.id
        state = reader.read_queue()
        reader.read_cards(state, self._patience_s(deadline))
        state.passed_over.discard(own_id)
        if not any(job.id == own_id for job in state.waiters):
            state.holders = [job for job in state.holders if job.id != own_id]
            state.waiters.append(self._job)
        verdicts = reader.settle(state, wake=True, own_id=own_id)
        own = next(verdict for verdict in verdicts if verdict.job.id == own_id)
        if own.gpus:
            self._next_in_line = next((verdict.job for verdict in verdicts if not verdict.gpus), None)
            self.granted = [card.device for card in state.cards if card.id in own.gpus]
            holder = self._take(own.gpus, state)
            if not holder:
                unanswered_for(self._runtime_dir, self._job, wake=True)
            return holder

        # An outstanding offer may lapse with nothing else changing.
        unsettled = any(verdict.gpus or verdict.blocks_others for verdict in verdicts)
        self._fingerprint = _fingerprint(state)
        self._full_read_due = time.monotonic() + (0 if unsettled else _FULL_READ_EVERY_S)
        self._waiter_count = len(verdicts)
        why = f"the GPUs are unknown: {state.driver_error}" if state.driver_error else own.why
        if why != self.why:
            self.why = why
            self._explain(why)
        return None

    def _take(self, gpus: tuple[str, ...], state: QueueState) -> Job | None:
        job, runtime_dir = self._job, self._runtime_dir
        claim = job.changed(state="claimed", gpus=gpus, claimed=leases.uptime_s(), since=time.time())
        write_lease(runtime_dir, claim)
        rivals = QueueState()
        self._reader.read_leases(rivals)
        holders = [holder for holder in rivals.holders if holder.id != job.id]
        if decide([job.changed(among=gpus)], holders, state.cards)[0].gpus:
            holder = amend_lease(runtime_dir, claim, state="held")
            # If this process was stopped before it confirmed, the claim has expired and others may have the lane.
            if not leases.claim_is_void(claim):
                return holder
        if job.started:
            write_lease(runtime_dir, job)
        else:
            files.remove(leases.lease_path(runtime_dir, job.id))
        # Two claimants may both have backed off. A random delay keeps them from colliding again.
        time.sleep(os.urandom(1)[0] / 50_000)
        return None


def _fingerprint(state: QueueState) -> object:
    """Everything that a verdict depends on, except the waiters."""
    cards = [(card.id, card.trouble, card.outsider, (card.free_bytes or 0) >> 26) for card in state.cards]
    return cards, sorted([(job.id, job.state) for job in state.holders])
