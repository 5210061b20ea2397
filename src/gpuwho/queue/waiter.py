"""Waiting for lanes: when to look at the queue, and what to do on seeing it."""

import os
import time
from collections.abc import Callable

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import QUEUE, names_in
from gpuwho.queue.claim import JobGone, take_lanes
from gpuwho.queue.offers import Offers, fingerprint
from gpuwho.queue.policy import Verdict
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wakeup import WAKE, Wakeup, unanswered_for

# Nobody is woken when an outsider leaves or a holder is killed, so one waiter, the poller, polls the cards. It touches
# the folder each time. The others only check that the folder is touched, and less often in a long queue.
_POLL_EVERY_S = 0.2
_POLLER_MISSING_S = 0.5
_CHECK_SPACING_S = 0.1
_LONGEST_CHECK_S = 8.0
_LOOK_EVERY_S = 5.0
_SHORTEST_PATIENCE_S = 0.5
_OTHER_RULES_LIMIT = 16


class Waiter:
    def __init__(self, reader: QueueReader, job: Job, wakeup: Wakeup, explain: Callable[[str], None]) -> None:
        self._reader, self._job, self._wakeup, self.explain = reader, job, wakeup, explain
        self._runtime_dir, self._folder = reader.runtime_dir, f"{reader.runtime_dir}/{QUEUE}"
        self._offers = Offers(reader, job.id)
        self._is_woken = False
        self._touched_ns: int | None = None
        self._check_s = _POLL_EVERY_S
        self._looked_at = self._counted_at = 0.0
        self._fingerprint: object = None
        self._needs: set[int] = set()
        self._needs_met: object = None
        self._cause = ""
        self.next_in_line: Job | None = None
        self.before_claim: Callable[[], None] = lambda: None
        self.why = ""
        self.seen = QueueState()

    def wait(self, deadline: float, is_interrupted: Callable[[], bool] = lambda: False) -> Job | None:
        """The job as a holder; None at the deadline, or if it is interrupted and then woken.

        Only trouble at a new job's first look ends the wait.
        """
        while not is_interrupted():
            try:
                if holder := self.look(deadline):
                    return holder
                if not self._sleep(deadline):
                    return None
            except (GpuwhoError, OSError) as error:
                # Without an errno, it is from a signal handler of the program that is taking a turn.
                is_passing = not isinstance(error, JobGone) and getattr(error, "errno", 0) is not None
                if not (is_passing and (self.why or self._job.command)):
                    raise
                self._say("trouble", f"the queue cannot be used: {error}")
                if time.monotonic() >= deadline:
                    return None
                self._wakeup.woken_within(min(_LOOK_EVERY_S / 5, deadline - time.monotonic()))
        return None

    def wake_next(self) -> None:
        """The next waiter then reads the queue ahead of its turn. It may also have to take over as poller."""
        if self.next_in_line:
            unanswered_for(self._runtime_dir, self.next_in_line, WAKE)

    def look(self, deadline: float) -> Job | None:
        """Takes the lanes, if they are this job's. Otherwise wakes whoever they are for."""
        job = self._job
        self.seen = state = self._reader.read(self._patience_s(deadline))
        if f"{job.id}.ticket" not in state.names:
            raise JobGone(job)
        situation, was_changed = fingerprint(state), self._fingerprint is not None
        self._fingerprint, was_changed = situation, was_changed and situation != self._fingerprint
        self._looked_at = time.monotonic()
        self._count_waiters(state.names)
        # With no lane free the order decides nothing, and the tickets of a long queue are left unread.
        if self._is_woken or state.allocation().free_lanes():
            self._reader.read_waiters(state)
        state.leave_out(job.id)
        state.waiters.append(job)
        verdicts = self._offers.settle(state)
        own = next((verdict for verdict in verdicts if verdict.job is job), None) or self._verdict_after(verdicts)
        if own.gpus:
            self.next_in_line = next((v.job for v in verdicts if not v.gpus and v.job.id != job.id), None)
            self.before_claim()
            if not (holder := take_lanes(self._reader, job, own.gpus, state)):
                # Two claimants may both have backed off. A random delay keeps them from colliding again.
                time.sleep(os.urandom(1)[0] / 50_000)
                unanswered_for(self._runtime_dir, job, WAKE)
            return holder

        self._needs = {waiter.needed_bytes for waiter in state.waiters}
        self._needs_met = self._met_needs(state)
        if was_changed and self._touched_ns:
            self._wake_those_with_other_rules()
        self._say(own.cause, f"the GPUs are unknown: {state.driver_error}" if state.driver_error else own.why)
        return None

    def _verdict_after(self, verdicts: list[Verdict]) -> Verdict:
        allocation = self.seen.allocation()
        for verdict in verdicts:
            allocation.accept(verdict)
        return allocation.judge(self._job, bool(self.seen.pause))

    def _say(self, cause: str, why: str) -> None:
        # The figures of memory change all the time.
        if why != self.why and not cause == self._cause == "memory":
            self.explain(why)
        self._cause, self.why = cause, why

    def _wake_those_with_other_rules(self) -> None:
        """A card that is taken by the poller's ignore rules may be free by theirs."""
        firsts = {job.rules: job for job in reversed(self._offers.ordered) if job.rules != self._job.rules}
        for job in list(firsts.values())[-_OTHER_RULES_LIMIT:]:
            unanswered_for(self._runtime_dir, job, WAKE)

    def _count_waiters(self, names: list[str]) -> None:
        self._counted_at = time.monotonic()
        self._check_s = min(max(len(leases.ticket_ids(names)) * _CHECK_SPACING_S, _POLL_EVERY_S), _LONGEST_CHECK_S)

    def _sleep(self, deadline: float) -> bool:
        """Until there is reason to look again. False: the deadline came first."""
        while (left_s := deadline - (now := time.monotonic())) > 0:
            period_s = _POLL_EVERY_S if self._touched_ns else self._check_s
            self._is_woken = self._wakeup.woken_within(min(period_s, left_s, self._offers.follow_up_at - now))
            if self._is_woken or (now := time.monotonic()) >= self._offers.follow_up_at:
                return True
            was_poller = self._touched_ns is not None
            if self._is_poller():
                if not was_poller or now - self._looked_at >= _LOOK_EVERY_S or self._something_changed(deadline):
                    return True
            elif self._check_s < _LONGEST_CHECK_S and now - self._counted_at > self._check_s * 8:
                # Those who came first would otherwise go on checking as often as in a short queue.
                self._count_waiters(names_in(self._folder))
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

    def _met_needs(self, state: QueueState) -> list[int]:
        """Free memory changes all the time. It matters when it passes what some waiter needs."""
        spares = [spare_bytes or 0 for spare_bytes in state.allocation().spare_bytes()]
        if any(job.state == "lent" and job.vram for job in state.waiters):
            return [spare_bytes >> 26 for spare_bytes in spares]
        return [sum([need <= spare_bytes for need in self._needs]) for spare_bytes in spares]

    def _something_changed(self, deadline: float) -> bool:
        state = self._reader.read(self._patience_s(deadline), with_names=False)
        return fingerprint(state) != self._fingerprint or self._met_needs(state) != self._needs_met
