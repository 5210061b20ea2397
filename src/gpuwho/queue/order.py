"""The order of the waiters. Pure functions: no clock, no files."""

from gpuwho.live.runtime.job import CLASSES, Job

# When each user (label None) and each of their labels was last granted a lane.
Served = dict[tuple[int, str | None], float]
# A label that was never served counts as served a day ago. Otherwise a stream of new labels could starve an old one.
_LONGEST_MEMORY_S = 86400.0


def waiting_since(job: Job) -> float:
    return job.since if job.state in ("lent", "parked") else job.arrived


def _one_from_each(lines: list[list[Job]]) -> list[Job]:
    """Every line's first job, then every line's second, and so on."""
    ordered: list[Job] = []
    depth = 0
    while lines := [line for line in lines if len(line) > depth]:
        ordered += [line[depth] for line in lines]
        depth += 1
    return ordered


def with_further_tasks(waiters: list[Job], lanes: int) -> list[Job]:
    """A sweep has one ticket at a time. Copies of it keep the turns of the tasks that could start with it."""
    return waiters + [
        job.copy() for job in waiters if job.more and not job.command for _ in range(min(job.more, lanes - 1))
    ]


def _place_in_line(job: Job) -> tuple[float, str]:
    # Otherwise the rest of a sweep would start before its parked task. At a turn, it has given way to them.
    if job.parking and (job.parking.for_job or job.parking.by is not None):
        return 0.0, job.id
    return job.since if job.state in ("lent", "parked") else job.submitted or job.arrived, job.id


def in_order(
    waiters: list[Job], served: Served, now: float, aging_s: float, recent_use: dict[int, float] | None = None
) -> list[Job]:
    """The order in which they would start, given that each grant makes its user and label the latest served.

    With `recent_use`, by uid, a user goes before all who have used more.
    """
    levels: list[dict[int, dict[str, list[Job]]]] = [{} for _ in CLASSES]
    latest: dict[tuple[int, str, str], float] = {}
    for job in sorted(waiters, key=_place_in_line):
        # Each task of a sweep arrives anew. What was submitted after the sweep must not age past it.
        line = job.uid, job.label, job.job_class
        since = latest[line] = max(latest.get(line, 0.0), waiting_since(job))
        # Waiting raises a job one class at a time, up to the highest.
        level = max(CLASSES.index(job.job_class) - int(max(now - since, 0) // aging_s), 0)
        levels[level].setdefault(job.uid, {}).setdefault(job.label, []).append(job)

    served = dict(served)

    def rank(head: Job, label: str | None) -> tuple[float, float, str]:
        since = waiting_since(head)
        return max(served.get((head.uid, label), 0.0), since - _LONGEST_MEMORY_S), since, head.id

    ordered: list[Job] = []
    for users in levels:
        by_label = [sorted(labels.values(), key=lambda jobs: rank(jobs[0], jobs[0].label)) for labels in users.values()]
        by_user = sorted(map(_one_from_each, by_label), key=lambda jobs: rank(jobs[0], None))
        in_turns = _one_from_each(by_user)
        for job in sorted(in_turns, key=lambda job: recent_use.get(job.uid, 0.0)) if recent_use else in_turns:
            ordered.append(job)
            served[job.uid, None] = served[job.uid, job.label] = now + len(ordered)
    return ordered
