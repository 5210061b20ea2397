"""Waiting for a lane, and taking it without a lock that a stopped process could keep.

A waiter writes a claim, then reads all the leases again. Of two that claim one lane, at least one sees the other.
"""

from __future__ import annotations

import posix
import time

from gpuwho import files, kvlines
from gpuwho.devices import Device
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.leases import Job
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE
from gpuwho.queue.policy import decide
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wakeup import Wakeup, unanswered_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Nothing rings when an outsider leaves or a holder is killed, so one waiter keeps looking. It touches the folder
# each time, and the others only check that someone does: the less often, the more of them there are.
_LOOK_EVERY_S = 0.2
_LOOKOUT_MISSING_S = 0.5
_CHECK_SPACING_S = 0.1
_LONGEST_CHECK_S = 8.0
_FULL_LOOK_EVERY_S = 5.0
_SHORTEST_LOOK_S = 0.5


def write_lease(runtime_dir: str, job: Job) -> None:
    draft = f"{runtime_dir}/{LEASES}/.{posix.urandom(6).hex()}"
    files.replace(leases.lease_path(runtime_dir, job.id), kvlines.encode(job.to_fields()), draft=draft)


def amend_lease(runtime_dir: str, job: Job, **values: object) -> Job:
    descriptor, _ = files.open_regular(leases.lease_path(runtime_dir, job.id), posix.O_WRONLY | posix.O_APPEND)
    try:
        files.write_all(descriptor, kvlines.encode(values))
    finally:
        posix.close(descriptor)
    return job.changed(**values)


def ring_successors(reader: QueueReader) -> None:
    state = reader.read_queue()
    if state.waiters:
        reader.read_cards(state, _SHORTEST_LOOK_S)
        reader.settle(state, ring=True)


class Waiter:
    def __init__(self, reader: QueueReader, job: Job, wakeup: Wakeup, explain: Callable[[str], None]) -> None:
        self._reader, self._job, self._wakeup, self._explain = reader, job, wakeup, explain
        self._runtime_dir = reader.runtime_dir
        self._folder = f"{reader.runtime_dir}/{QUEUE}"
        self._touched_ns: int | None = None
        self._waiter_count = 1
        self._outline: object = None
        self._full_look_due = 0.0
        self.why = ""
        self.granted: list[Device] = []
        self._next_in_line: Job | None = None

    def wait(self, deadline: float) -> Job | None:
        """The job as a holder; None at the deadline."""
        while not (holder := self._look(deadline)):
            if not self._sleep(deadline):
                return None
        return holder

    def leave(self) -> None:
        """This one may have been the lookout, and the next may still think the queue long, and check seldom."""
        if self._next_in_line:
            unanswered_for(self._runtime_dir, self._next_in_line, ring=True)

    def _sleep(self, deadline: float) -> bool:
        """Until there is cause to look again. False: the deadline came first."""
        check_s = min(max(self._waiter_count * _CHECK_SPACING_S, _LOOK_EVERY_S), _LONGEST_CHECK_S)
        while (left_s := deadline - time.monotonic()) > 0:
            if self._wakeup.rings_within(min(_LOOK_EVERY_S if self._touched_ns else check_s, left_s)):
                return True
            if self._is_lookout() and self._something_changed(deadline):
                return True
        return False

    def _is_lookout(self) -> bool:
        status = posix.stat(self._folder)
        if status.st_mtime_ns != self._touched_ns and abs(time.time() - status.st_mtime) < _LOOKOUT_MISSING_S:
            self._touched_ns = None
            return False
        posix.utime(self._folder)
        self._touched_ns = posix.stat(self._folder).st_mtime_ns
        return True

    def _patience_s(self, deadline: float) -> float:
        return min(self._reader.snapshotter.patience_s(), max(deadline - time.monotonic(), _SHORTEST_LOOK_S))

    def _something_changed(self, deadline: float) -> bool:
        state = QueueState()
        self._reader.read_leases(state)
        self._reader.read_cards(state, self._patience_s(deadline))
        return self._outline != _outline(state) or time.monotonic() >= self._full_look_due

    def _look(self, deadline: float) -> Job | None:
        reader, own_id = self._reader, self._job.id
        state = reader.read_queue()
        reader.read_cards(state, self._patience_s(deadline))
        state.passed_over.discard(own_id)
        if not any(job.id == own_id for job in state.waiters):
            state.holders = [job for job in state.holders if job.id != own_id]
            state.waiters.append(self._job)
        verdicts = reader.settle(state, ring=True, own_id=own_id)
        own = next(verdict for verdict in verdicts if verdict.job.id == own_id)
        if own.gpus:
            self._next_in_line = next((verdict.job for verdict in verdicts if not verdict.gpus), None)
            self.granted = [card.device for card in state.cards if card.id in own.gpus]
            holder = self._take(own.gpus, state)
            if not holder:
                unanswered_for(self._runtime_dir, self._job, ring=True)
            return holder

        # An outstanding offer may lapse with nothing else changing.
        unsettled = any(verdict.gpus or verdict.blocks_others for verdict in verdicts)
        self._outline, self._full_look_due = _outline(state), time.monotonic() + _FULL_LOOK_EVERY_S * (not unsettled)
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
            # Had we been stopped for long before that line, others would have taken the claim for void.
            if not leases.claim_is_void(claim):
                return holder
        if job.started:
            write_lease(runtime_dir, job)
        else:
            files.remove(leases.lease_path(runtime_dir, job.id))
        # Both may have backed off, and should not meet again.
        time.sleep(posix.urandom(1)[0] / 50_000)
        return None


def _outline(state: QueueState) -> object:
    """What a verdict depends on, short of the waiters."""
    cards = [(card.id, card.trouble, card.outsider, (card.free_bytes or 0) >> 26) for card in state.cards]
    return cards, sorted([(job.id, job.state) for job in state.holders])
