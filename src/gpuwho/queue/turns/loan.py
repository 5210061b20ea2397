"""Lending a lane and getting it back. The job's own process does this, so it needs no living wrapper."""

import contextlib
import copy
import os
import time
from collections.abc import Callable
from functools import partial

from gpuwho.errors import GpuwhoError
from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue import job_files
from gpuwho.queue.fairness import note_served
from gpuwho.queue.offers import Offers
from gpuwho.queue.parking.preemption import may_be_parked, without_memory_of
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.turns.api import BACK, LENT
from gpuwho.queue.waiter import Waiter
from gpuwho.queue.wakeup import Wakeup
from gpuwho.settings import load_settings

_readers: dict[str, QueueReader] = {}
_open_loans: set["Loan"] = set()


def _after_fork() -> None:
    """A child that kept the FIFO open would hide the death of the process that waits on it."""
    _readers.clear()
    while _open_loans:
        with contextlib.suppress(OSError):
            _open_loans.pop().wakeup.let_go()


os.register_at_fork(after_in_child=_after_fork)


class Loan:
    """From `lend` until `waiter` has the lanes back. Always `close` it."""

    def __init__(self, reader: QueueReader, lender: Job) -> None:
        self._runtime_dir, self._lender = reader.runtime_dir, lender
        self.wakeup = Wakeup(reader.runtime_dir, lender.id)
        self.waiter = Waiter(reader, lender, self.wakeup, lambda _: None)
        _open_loans.add(self)

    def lend(self) -> None:
        note_served(self._runtime_dir, self._lender.label, self._lender.since)
        job_files.write_lease(self._runtime_dir, self._lender)

    def close(self, is_back: bool) -> None:
        try:
            # An interrupted job carries on using the card, so record it as a holder although it was granted no lane.
            if not is_back and leases.is_locked(self._runtime_dir, self._lender) is not None:
                job_files.write_lease(self._runtime_dir, self._lender.entering("held", time.time()))
        finally:
            _open_loans.discard(self)
            self.wakeup.close()
        self.waiter.wake_next()


def _is_wanted(reader: QueueReader, state: QueueState, lender: Job) -> bool:
    # Waiters that are granted other lanes do not need this job's.
    served_anyway = {verdict.job.id for verdict in Offers(reader).settle(state) if verdict.gpus}
    state.leave_out(lender.id)
    state.waiters.append(lender)
    state.served = state.served | dict.fromkeys([(lender.uid, None), (lender.uid, lender.label)], lender.since)
    if lender.state == "parked":
        state.cards = without_memory_of([lender.id], state.cards)
    granted = [verdict for verdict in Offers(reader, lender.id, sends=False).settle(state) if verdict.gpus]
    return any(set(v.gpus) & set(lender.gpus) and v.job.id not in {lender.id, *served_anyway} for v in granted)


def _jobs_ahead(state: QueueState, job: Job) -> list[str]:
    """A card's id for each job that had it before this one."""
    return [card for other in state.holders if other.since < job.since for card in other.gpus if card in job.gpus]


def consider_loan(reader: QueueReader, job_id: str) -> tuple[bool, Job | None]:
    """Whether anyone is waiting, and the job as it should now become, if it should: lent or parked."""
    state = reader.read_waiters(reader.read_holders([]))
    job = next((holder for holder in state.holders if holder.id == job_id), None)
    anyone_waiting = any(leases.is_locked(reader.runtime_dir, waiter) or waiter.command for waiter in state.waiters)
    if job is None or job.parking or not (anyone_waiting or _jobs_ahead(state, job)):
        return anyone_waiting, None

    state, lender = reader.read_waiters(reader.read()), job.entering("lent", time.time())
    # Under 0.2.0's wrapper, a very quick job can get here before its pid is in the lease.
    lender.command = job.command or job.wrapper
    own = [card for card in state.cards if card.id in job.gpus]
    lender.peak_bytes = max(job.peak_bytes, min([card.used_by.get(job_id, 0) for card in own], default=0))
    # After a turn that was interrupted, the job is on a card whose lanes are all taken.
    has_no_lane = any(_jobs_ahead(state, job).count(card.id) >= max(card.lanes, 1) for card in own)
    if has_no_lane or _is_wanted(reader, copy.copy(state), lender):
        return anyone_waiting, lender
    parked = lender.entering("parked", lender.since)
    is_due = may_be_parked(job, time.time()) and _is_wanted(reader, state, parked)
    return anyone_waiting, parked if is_due else None


def _await_parking(runtime_dir: str, job: Job) -> bool:
    """Whether it was parked. If not, its wrapper says why."""
    from gpuwho.queue.parking.asking import Asker

    with contextlib.suppress(GpuwhoError):
        asker = Asker(runtime_dir, job, "turn", None)
        return bool(asker.until(lambda now: now.parkings > job.parkings and not now.parking))
    return False


def lend_if_wanted(ticket_path: str, tell: Callable[[str], None]) -> tuple[bool, bool, Callable[[], bool] | None]:
    """Whether anyone was waiting, whether the lane was lent, and what to call if the job is to be parked instead."""
    runtime_dir, _, name = ticket_path.rsplit("/", 2)
    # A mistake in either file raises here, and the job keeps its lane. Once that is lent, the wait must go on.
    snapshotter = Snapshotter(load_rules(), load_settings())
    if runtime_dir not in _readers:
        _readers[runtime_dir] = QueueReader(snapshotter, load_rules, runtime_dir)
    anyone_waiting, lender = consider_loan(_readers[runtime_dir], name.removesuffix(".ticket"))
    if not lender or lender.state == "parked":
        return anyone_waiting, False, partial(_await_parking, runtime_dir, lender) if lender else None
    loan, holder = Loan(_readers[runtime_dir], lender), None
    try:
        tell(LENT)
        loan.lend()
        holder = loan.waiter.wait(float("inf"))
    finally:
        tell(BACK)
        loan.close(holder is not None)
    return True, True, None
