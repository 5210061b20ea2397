"""Lending a lane and getting it back. The job's own process does this, so it needs no living wrapper."""

import fcntl
import os
import time
from collections.abc import Callable

from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.leases import Job
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue.fairness import note_served
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.turn_pipe import BACK, LENT
from gpuwho.queue.waiter import Waiter, write_lease
from gpuwho.queue.wakeup import Wakeup
from gpuwho.settings import load_settings

_readers: dict[str, QueueReader] = {}


def _as_lender(job: Job) -> Job:
    now = time.time()
    # A very quick job can get here before its wrapper has noted its pid.
    job = job if job.started else job.changed(job_pid=job.pid, job_ticks=job.ticks)
    return job.changed(state="lent", since=now, held_s=job.held_s + max(now - job.since, 1e-3))


def lend_if_wanted(ticket_path: str, tell: Callable[[str], None]) -> tuple[bool, bool]:
    """Whether anyone was waiting, and whether the lane was lent."""
    runtime_dir, _, name = ticket_path.rsplit("/", 2)
    if runtime_dir not in _readers:
        _readers[runtime_dir] = QueueReader(Snapshotter(load_rules(), load_settings()), runtime_dir)
    # One of a job's processes lends at a time, and the others wait here. Only its owner can open the FIFO.
    descriptor = os.open(f"{ticket_path.removesuffix('.ticket')}.turns", os.O_RDWR | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return _lend(_readers[runtime_dir], name.removesuffix(".ticket"), tell)
    finally:
        os.close(descriptor)


def _is_wanted(reader: QueueReader, state: QueueState, job: Job, lender: Job) -> bool:
    # Waiters that are granted other lanes do not need this job's.
    served_anyway = {verdict.job.id for verdict in reader.settle(state, wake=True) if verdict.gpus}
    state.holders.remove(job)
    state.waiters.append(lender)
    state.served |= dict.fromkeys([(job.uid, None), (job.uid, job.label)], lender.since)
    granted = [verdict for verdict in reader.settle(state, wake=False, own_id=job.id) if verdict.gpus]
    return any(set(v.gpus) & set(job.gpus) and v.job.id not in {job.id, *served_anyway} for v in granted)


def _lend(reader: QueueReader, job_id: str, tell: Callable[[str], None]) -> tuple[bool, bool]:
    state = reader.read_queue()
    reader.drop_the_dead(state)
    job = next((holder for holder in state.holders if holder.id == job_id), None)
    if job is None:
        return bool(state.waiters), False
    ahead = [uuid for holder in state.holders if holder.since < job.since for uuid in holder.gpus if uuid in job.gpus]
    if not (state.waiters or ahead):
        return False, False
    reader.read_cards(state)
    anyone_waiting, lender = bool(state.waiters), _as_lender(job)
    # After a turn that was interrupted, the job is on a card whose lanes are all taken.
    has_no_lane = any(ahead.count(card.id) >= card.lanes for card in state.cards)
    if not (has_no_lane or _is_wanted(reader, state, job, lender)):
        return anyone_waiting, False

    runtime_dir = reader.runtime_dir
    wakeup = Wakeup(runtime_dir, job_id)
    holder = None
    try:
        note_served(runtime_dir, job.label, lender.since)
        tell(LENT)
        write_lease(runtime_dir, lender)
        waiter = Waiter(reader, lender, wakeup, lambda _: None)
        holder = waiter.wait(float("inf"))
        waiter.wake_next()
    finally:
        # An interrupted job carries on using the card, so record it as a holder although it was granted no lane.
        if holder is None and leases.holds_its_lock(runtime_dir, job):
            write_lease(runtime_dir, lender.changed(state="held", since=time.time()))
        tell(BACK)
        wakeup.close()
    return True, True
