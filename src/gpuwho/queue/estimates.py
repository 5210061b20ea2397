"""By when each waiter will have started, where the time limits ahead of it say. No clock, no files."""

from gpuwho.live.runtime.job import CLASSES, NEVER, Job
from gpuwho.queue.policy import DeviceLanes, Terms, Verdict, of_one_vendor


def latest_starts(
    verdicts: list[Verdict], holders: list[Job], cards: list[DeviceLanes], terms: Terms
) -> dict[str, float]:
    """By id. It plays the queue forward in its present order, with every job running to its limit."""
    if all(job.limit_s == NEVER for job in holders):
        return {}
    highest = min([CLASSES.index(verdict.job.job_class) for verdict in verdicts], default=len(CLASSES))

    def pause_s(job: Job) -> float:
        """Limits stand still during a parking, and nothing says how long its moves take."""
        return NEVER if job.parking or (job.is_preemptible and highest < CLASSES.index(job.job_class)) else 0

    # Parked jobs that are in line are among them.
    lenders = [verdict.job for verdict in verdicts if verdict.job.command]
    free_at: dict[DeviceLanes, list[float]] = {}
    for card in cards:
        if not (card.trouble or card.withheld or card.outsider or any(card.id in job.gpus for job in lenders)):
            ends = [terms.latest_end(job) + pause_s(job) for job in holders if job.is_on(card.device)]
            free_at[card] = sorted(ends + [terms.now] * card.lanes)[-card.lanes :]

    starts: dict[str, float] = {}
    turns_left = {verdict.job.id: verdict.job.more + 1 for verdict in verdicts}
    last_turn = {verdict.job.id: verdict for verdict in verdicts}
    # A job that slips in ahead of a reservation starts now, wherever it is in the order.
    for verdict in sorted(verdicts, key=lambda verdict: not verdict.gpus):
        job = verdict.job
        if verdict.cause in ("paused", "passed_over", "quota") or job.command:
            continue
        # A job that asks for memory is sure of it only on a card of its own.
        lane = -1 if job.vram and not verdict.gpus else 0
        suitable = [
            card for card in free_at if (card.id in verdict.gpus if verdict.gpus else card.could_ever_suit(job))
        ]
        suitable.sort(key=lambda card: (free_at[card][lane], card.size))
        chosen = of_one_vendor(suitable, job.count, lambda card: card)
        if len(chosen) == job.count:
            start = max([free_at[card][lane] for card in chosen])
            if start < NEVER:
                starts.setdefault(job.id, start)
            for card in chosen:
                end = start + job.limit_s + terms.grace_s + pause_s(job)
                free_at[card] = sorted([max(moment, start) for moment in free_at[card][1:]] + [end])
        turns_left[job.id] -= 1
        # The rest of a long sweep is not in the order, and may come before anything that follows.
        if turns_left[job.id] > 0 and verdict is last_turn[job.id]:
            break
    return starts
