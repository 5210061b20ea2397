"""Who goes next, and why the others wait. Pure functions: no clock, no files."""

from gpuwho.devices import Device
from gpuwho.live.runtime.job import CLASSES, Job
from gpuwho.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Cause = Literal[
        "starting", "lanes", "order", "gathering", "memory", "outsider", "withheld", "unknown", "paused", "passed_over"
    ]

# When each user (label None) and each of their labels was last granted a lane.
Served = dict[tuple[int, str | None], float]
# A label that was never served counts as served a day ago. Otherwise a stream of new labels could starve an old one.
_LONGEST_MEMORY_S = 86400.0


class DeviceLanes:
    """One device as the queue sees it."""

    def __init__(self, device: Device, lanes: int, capacity_bytes: int | None, free_bytes: int | None) -> None:
        self.device, self.id, self.lanes = device, device.key, lanes
        self.capacity_bytes, self.free_bytes = capacity_bytes, free_bytes
        self.trouble: str | None = None
        """Why its state is unknown."""
        self.withheld: str | None = None
        """Why no new job may have it, as the end of "GPU 0 is …"."""
        self.outsider: str | None = None
        """A process on it that belongs to none of its jobs."""
        self.used_by: dict[str, int] = {}
        """Bytes, by job id."""
        self.strays: dict[str, int] = {}
        """By job id: the pid of a process that is on this card although its job was granted others."""

    def could_ever_suit(self, job: Job) -> bool:
        wanted = job.gpus if job.state == "lent" else job.among
        large_enough = self.capacity_bytes is None or job.vram <= self.capacity_bytes
        return large_enough and (not wanted or self.id in wanted)


class Verdict:
    gpus: tuple[str, ...] = ()
    """The ids granted to the job. If there are none, it waits."""
    reserved: tuple[str, ...] = ()
    """The cards that no later job may have, until this one has started."""
    kept: tuple[str, ...] = ()
    """Those of them that have a free lane."""

    def __init__(self, job: Job, cause: "Cause", why: str) -> None:
        self.job, self.cause, self.why = job, cause, why


def passed_over(job: Job) -> Verdict:
    return Verdict(job, "passed_over", "passed over: it did not take the lane that it was offered")


def waiting_since(job: Job) -> float:
    return job.since if job.state == "lent" else job.arrived


def _one_from_each(lines: list[list[Job]]) -> list[Job]:
    """Every line's first job, then every line's second, and so on."""
    ordered: list[Job] = []
    depth = 0
    while lines := [line for line in lines if len(line) > depth]:
        ordered += [line[depth] for line in lines]
        depth += 1
    return ordered


def in_order(waiters: list[Job], served: Served, now: float, aging_s: float) -> list[Job]:
    """The order in which they would start, given that each grant makes its user and label the latest served."""
    levels: list[dict[int, dict[str, list[Job]]]] = [{} for _ in CLASSES]
    for job in sorted(waiters, key=lambda job: (waiting_since(job), job.id)):
        # Waiting raises a job one class at a time, up to the highest.
        level = max(CLASSES.index(job.job_class) - int(max(now - waiting_since(job), 0) // aging_s), 0)
        levels[level].setdefault(job.uid, {}).setdefault(job.label, []).append(job)

    served = dict(served)

    def rank(head: Job, label: str | None) -> tuple[float, float, str]:
        since = waiting_since(head)
        return max(served.get((head.uid, label), 0.0), since - _LONGEST_MEMORY_S), since, head.id

    ordered: list[Job] = []
    for users in levels:
        by_label = [sorted(labels.values(), key=lambda jobs: rank(jobs[0], jobs[0].label)) for labels in users.values()]
        by_user = sorted(map(_one_from_each, by_label), key=lambda jobs: rank(jobs[0], None))
        for job in _one_from_each(by_user):
            ordered.append(job)
            served[job.uid, None] = served[job.uid, job.label] = now + len(ordered)
    return ordered


class _Room:
    """The lanes and memory that a card has left while the verdicts are made."""

    def __init__(self, card: DeviceLanes, holders: list[Job], lenders: list[Job]) -> None:
        self.card = card
        self.holders = [job for job in holders if card.id in job.gpus]
        self.lenders = [job for job in lenders if card.id in job.gpus]
        self.reserved = False
        self.newly_granted = 0

    def _promised_bytes(self, job: Job) -> int:
        return max(job.vram - self.card.used_by.get(job.id, 0), 0)

    def _never_used_bytes(self, lender: Job) -> int:
        """A lender gives up what it has freed, and keeps what it has yet to allocate."""
        return min(self._promised_bytes(lender), max(lender.vram - lender.peak_bytes, 0))

    def spare_bytes(self, job: Job) -> int | None:
        if self.card.free_bytes is None:
            return None
        kept_bytes = sum([self._never_used_bytes(lender) for lender in self.lenders if lender.id != job.id])
        return self.card.free_bytes - sum(map(self._promised_bytes, self.holders)) - kept_bytes

    def admits(self, job: Job) -> bool:
        """A lender still has memory on its cards, and has to finish there."""
        card = self.card
        return not card.trouble and (job.state == "lent" or not (card.outsider or card.withheld))

    def has_lane(self) -> bool:
        return len(self.holders) < (self.card.lanes or bool(self.lenders))

    def fits(self, job: Job) -> bool:
        spare_bytes = self.spare_bytes(job)
        if spare_bytes is None:
            return not job.vram or job.state == "lent" or not (self.holders or self.lenders)
        if job.state == "lent" and not self.holders:
            # The latest lender always fits, or lenders could wait for ever for memory that they hold themselves.
            is_latest = all(job.since >= lender.since for lender in self.lenders)
            return is_latest or self._never_used_bytes(job) <= max(spare_bytes, 0)
        return not job.vram or self._promised_bytes(job) <= spare_bytes


def _obstacle(card: DeviceLanes) -> "tuple[Cause, str]":
    gpu = f"GPU {card.device.index}"
    if card.withheld:
        return "withheld", f"{gpu} is {card.withheld}"
    if card.outsider:
        return "outsider", f"{gpu} is held from outside the queue by {card.outsider}"
    return "unknown", f"{gpu} is unknown: {card.trouble}"


def _why_not(job: Job, suitable: list[_Room], usable: list[_Room], ready: list[_Room]) -> "tuple[Cause, str]":
    count, unusable = job.count, [room.card for room in suitable if room not in usable]
    if len(usable) < count:
        if not unusable:
            return "unknown", "the GPUs that it needs are unknown: the driver does not list them"
        # What is likeliest to end is named.
        return _obstacle(min(unusable, key=lambda card: (not card.lanes, bool(card.withheld), not card.outsider)))
    with_lane = [room for room in usable if room.has_lane()]
    had_lane = sum([room.has_lane() or room.newly_granted > 0 for room in usable])
    if len(ready) >= count or had_lane >= count > len(with_lane):
        return "order", "a lane is free, but others come first"
    if len(with_lane) >= count:
        room = max([room for room in with_lane if room not in ready], key=lambda room: room.spare_bytes(job) or 0)
        spare_bytes = room.spare_bytes(job)
        spare = "an unknown amount" if spare_bytes is None else format_size(max(spare_bytes, 0))
        gpu = f"GPU {room.card.device.index}"
        return "memory", f"not enough memory: it needs {format_size(job.vram)}, and {gpu} has {spare} to spare"
    if with_lane:
        having = "1 has" if len(with_lane) == 1 else f"{len(with_lane)} have"
        return "gathering", f"it needs {count} GPUs at once, and only {having} room so far"
    outsiders = [_obstacle(card)[1] for card in unusable if card.outsider]
    return "lanes", "; ".join(["every lane is held", *outsiders[:1]])


class Allocation:
    """Hands out the cards to the waiters, who are judged one by one in their order."""

    def __init__(self, cards: list[DeviceLanes], holders: list[Job], waiters: list[Job]) -> None:
        lenders = [job for job in waiters if job.state == "lent"]
        self._rooms = [_Room(card, holders, lenders) for card in cards]
        # Most jobs in a long queue are alike. If one gets and reserves nothing, the next like it has the same verdict.
        self._refusals: dict[tuple[object, ...], Verdict] = {}

    def free_lanes(self) -> list[DeviceLanes]:
        """The cards that a later job might still get."""
        return [room.card for room in self._rooms if room.has_lane() and (room.lenders or not room.reserved)]

    def spare_bytes(self) -> list[int | None]:
        return [room.spare_bytes(Job("", 0)) for room in self._rooms if room.has_lane()]

    def judge(self, job: Job, paused: bool = False) -> Verdict:
        """Takes effect only if it is passed to `accept`."""
        returning = job.state == "lent"
        if paused and not returning:
            return Verdict(job, "paused", "the queue is paused")
        kind = (job.count, job.among, job.vram, returning and job.id)
        if refusal := self._refusals.get(kind):
            return Verdict(job, refusal.cause, refusal.why)
        suitable = [room for room in self._rooms if room.card.could_ever_suit(job)]
        usable = [room for room in suitable if room.admits(job)]
        ready = [room for room in usable if room.has_lane() and room.fits(job)]
        free = [room for room in ready if returning or not room.reserved]
        if len(free) >= job.count:
            chosen = sorted(free, key=lambda room: (len(room.holders), bool(room.lenders)))[: job.count]
            verdict = Verdict(job, "starting", "about to start")
            verdict.gpus = tuple([room.card.id for room in free if room in chosen])
            return verdict

        verdict = Verdict(job, *_why_not(job, suitable, usable, ready))
        # Reserve the cards nearest to suiting the job, or smaller jobs would take each lane as it came free.
        candidates = [room for room in usable if not room.reserved] if len(usable) >= job.count else []
        if nearest := sorted(candidates, key=lambda room: (room not in ready, len(room.holders)))[: job.count]:
            verdict.reserved = tuple([room.card.id for room in nearest])
            verdict.kept = tuple([room.card.id for room in nearest if room.has_lane()])
        else:
            self._refusals[kind] = verdict
        return verdict

    def accept(self, verdict: Verdict) -> Verdict:
        if verdict.gpus or verdict.reserved:
            self._refusals.clear()
            for room in self._rooms:
                room.reserved |= room.card.id in verdict.reserved
                if room.card.id in verdict.gpus:
                    room.holders.append(verdict.job)
                    room.lenders = [job for job in room.lenders if job.id != verdict.job.id]
                    room.newly_granted += 1
        return verdict


def decide(
    ordered: list[Job],
    holders: list[Job],
    cards: list[DeviceLanes],
    unresponsive: set[str] | frozenset[str] = frozenset(),
    paused: bool = False,
) -> list[Verdict]:
    """A verdict for each waiter, in the order given. Jobs that have lent their lanes are among the waiters."""
    allocation = Allocation(cards, holders, ordered)
    return [
        passed_over(job) if job.id in unresponsive and not paused else allocation.accept(allocation.judge(job, paused))
        for job in ordered
    ]


def impossibility(job: Job, cards: list[DeviceLanes]) -> str | None:
    """Why the job can never be granted, if so."""
    wanted = [card for card in cards if not job.among or card.id in job.among]
    allowed = [card for card in wanted if card.lanes]
    if len(allowed) < job.count:
        closed = ", ".join([str(card.device.index) for card in wanted if not card.lanes])
        shortage = f"it needs {job.count} GPU{'s' * (job.count > 1)}, and can be given only {len(allowed)}"
        return shortage + f": queue.lanes is 0 for GPU {closed}" * bool(closed)
    large_enough = sum(card.could_ever_suit(job) for card in allowed)
    if large_enough >= job.count:
        return None
    largest = format_size(max(card.capacity_bytes or 0 for card in allowed))
    having = f"only {large_enough} have that much" if large_enough else f"the largest has {largest}"
    return f"it needs {format_size(job.vram)} on each GPU, and {having}"
