"""Taking lanes without a lock, which a stopped process could keep.

A waiter writes a claim, then reads all the leases again. Of two that claim one lane, at least one sees the other.
"""

import time

from gpuwho import files
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import CONFIRMATION, Job
from gpuwho.queue import job_files
from gpuwho.queue.policy import Allocation
from gpuwho.queue.state import QueueReader, QueueState


class JobGone(GpuwhoError):
    def __init__(self, job: Job) -> None:
        super().__init__(f"job {job.public_id} is no longer in the queue: its files have been removed")


def _still_fits(reader: QueueReader, job: Job, gpus: tuple[str, ...], seen: QueueState) -> bool:
    """By the leases, settings, pause and drains as they are now. Only the driver is not asked again."""
    reader.reload()
    reader.snapshotter.mark_withheld(seen.gpus)
    state = reader.read_holders(seen.gpus)
    # Nobody else would respect a claim that its own writer cannot find.
    if job.id not in state.leased:
        raise JobGone(job)
    state.leave_out(job.id)
    # With their siblings, whose jobs have been promised the same memory.
    parents = {card.device.parent for card in state.cards if card.id in gpus} - {None}
    cards = [card for card in state.cards if card.id in gpus or card.device.parent in parents]
    job = job.copy()
    job.among = gpus
    allocation = Allocation(cards, state.holders, [*state.waiters, job], state.terms)
    return bool(allocation.judge(job, bool(state.pause)).gpus)


def take_lanes(reader: QueueReader, job: Job, gpus: tuple[str, ...], seen: QueueState) -> Job | None:
    """The job as a holder; None if it has to look again. `job` is waiting, lent or parked."""
    runtime_dir, claim = reader.runtime_dir, job.entering("claimed", time.time())
    # Dated by the driver's answer, so that a waiter that was stopped since then does not act on it.
    claim.gpus, claim.claimed = gpus, seen.read_at
    claim.share = min([card.share for card in seen.cards if card.id in gpus], default=1.0)
    holder = None
    job_files.write_lease(runtime_dir, claim)
    try:
        if _still_fits(reader, job, gpus, seen):
            job_files.amend_lease(runtime_dir, job.id, CONFIRMATION)
            # If this process was stopped before it confirmed, the claim is void and others may have the lane.
            if leases.uptime_s() - claim.claimed < leases.CLAIM_LIFE_S:
                holder = claim.entering("held", claim.since)
    finally:
        if not holder and job.state != "waiting":
            job_files.write_lease(runtime_dir, job)
        elif not holder:
            files.remove(leases.lease_path(runtime_dir, job.id))
    return holder
