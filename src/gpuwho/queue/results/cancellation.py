"""Cancelling several jobs and sweeps together."""

import os
import time
from collections.abc import Sequence

from gpuwho.live.runtime import leases
from gpuwho.queue.cancel import cancel, signal_wrapper
from gpuwho.queue.results.targets import Submitted, Target
from gpuwho.queue.state import QueueReader
from gpuwho.queue.submitted.journal import Journal
from gpuwho.queue.submitted.pending import read_pending

_RUNNER_PATIENCE_S = 5.0


def tell_runner(journal: Journal) -> None:
    """Returns when the runner, if there is one, has acted on the journal as it stands."""
    job, deadline, told = journal.plan.job, time.monotonic() + _RUNNER_PATIENCE_S, None
    while (pending := read_pending(job.uid, journal.folder, job.id)) and time.monotonic() < deadline:
        if not pending.has_runner or pending.offset >= journal.offset:
            return
        if pending.job.wrapper != told and pending.offset:
            told = pending.job.wrapper
            signal_wrapper(pending.job)
        time.sleep(0.005)


def cancel_all(reader: QueueReader, targets: Sequence[Target]) -> bool:
    """What waits goes first, or it would start in place of what is stopped. False: a process outlived its job."""
    job_ids = [target.id for target in targets if not isinstance(target, Submitted)]
    # The latest first, so that none is cancelled because the job that it awaited was.
    submitted = sorted([each for each in targets if isinstance(each, Submitted)], key=lambda each: -each.job.submitted)
    for target in submitted:
        journal = target.journal
        journal.cancel(
            target.number, f"it was cancelled by {'its owner' if os.geteuid() == target.job.uid else 'root'}"
        )
        job_ids += [journal.attempts[number].run or "" for number in journal.running if target.number in (None, number)]
    for target in submitted:
        tell_runner(target.journal)

    # A journal can name any job as its task.
    uids = {target.job.uid for target in targets}
    waiters = [job_id for job_id in job_ids if not leases.read_lease(reader.runtime_dir, job_id)]
    outcomes = [cancel(reader, job_id, uids) for job_id in waiters]
    # All at once, so that their grace periods overlap.
    for job_id in job_ids:
        if (job := leases.read_lease(reader.runtime_dir, job_id)) and job.uid in uids:
            signal_wrapper(job)
    return all(outcomes + [cancel(reader, job_id, uids) for job_id in job_ids])
