"""Which preemptible jobs are to be parked, and for whom. Pure functions: no clock, no files."""

import copy
from collections.abc import Collection

from gpuwho.live.runtime.job import CLASSES, Job
from gpuwho.queue.policy import Allocation, DeviceLanes, Terms, Verdict


def without_memory_of(job_ids: Collection[str], cards: list[DeviceLanes]) -> list[DeviceLanes]:
    """The cards as they would be with those jobs parked."""
    cards = list(map(copy.copy, cards))
    for card in cards:
        if card.free_bytes is not None:
            card.free_bytes += sum(size for job_id, size in card.used_by.items() if job_id in job_ids)
        card.used_by = {job_id: size for job_id, size in card.used_by.items() if job_id not in job_ids}
    return cards


def outranks(waiter: Job, holder: Job) -> bool:
    """By the classes that they asked for. Aging decides who is next, but takes no card from anyone."""
    return CLASSES.index(waiter.job_class) < CLASSES.index(holder.job_class)


def may_be_parked(job: Job, now: float) -> bool:
    return job.is_preemptible and job.state == "held" and not (job.parking or job.ending) and now >= job.parkable_at


def choose(verdicts: list[Verdict], holders: list[Job], cards: list[DeviceLanes], terms: Terms) -> dict[str, Job]:
    """By the id of each holder to be parked now, the waiter that it makes room for. `verdicts` are all the waiters'.

    Every wrapper computes the same from the same files, so a waiter that needs several cards gets them all.
    """
    lenders = [verdict.job for verdict in verdicts if verdict.job.state == "lent"]
    leaving = {job.id for job in holders if job.parking and not job.parking.is_out}
    candidates = [job for job in holders if may_be_parked(job, terms.now)]
    # The first to be spared: the higher class, and then the slower to move.
    candidates.sort(
        key=lambda job: (CLASSES.index(job.job_class), -sum(card.used_by.get(job.id, 0) for card in cards), job.id)
    )
    served = [verdict for verdict in verdicts if verdict.gpus]

    def grant(waiter: Verdict, gone: set[str]) -> Verdict:
        staying = [job for job in holders if job.id not in gone]
        allocation = Allocation(without_memory_of(gone, cards), staying, lenders, terms)
        for verdict in served:
            allocation.accept(verdict)
        # A free card that is kept for an earlier job is no reason for this one to go on waiting.
        for verdict in keeping:
            if verdict is not waiter:
                allocation.reserve(verdict.kept)
        return allocation.judge(waiter.job)

    chosen: dict[str, Job] = {}
    keeping, hopeless = [verdict for verdict in verdicts if verdict.kept], set[object]()
    for verdict in verdicts:
        job = verdict.job
        kind = job.uid, job.job_class, job.count, job.among, job.vram, job.profile, job.any_kind, job.gpus
        if verdict.gpus or verdict.cause in ("paused", "passed_over") or kind in hopeless:
            continue
        lower = [each for each in candidates if each.id not in leaving and outranks(job, each)]
        gone = leaving | {each.id for each in lower}
        if not grant(verdict, gone).gpus:
            hopeless.add(kind)
            continue
        for each in lower:
            if grant(verdict, gone - {each.id}).gpus:
                gone.remove(each.id)
        chosen |= dict.fromkeys(gone - leaving, job)
        served.append(grant(verdict, leaving := gone))
    return chosen
