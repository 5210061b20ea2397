"""Which waiters get which cards, and why the others wait. Pure functions: no clock, no files."""

from gpuwho.devices import Device
from gpuwho.live.runtime.job import NEVER, Job
from gpuwho.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Cause = Literal[
        "starting",
        "lanes",
        "order",
        "gathering",
        "memory",
        "outsider",
        "withheld",
        "unknown",
        "paused",
        "passed_over",
        "quota",
        "after",
        "at_once",
        "stranded",
        "trouble",
    ]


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
        self.pids_of: dict[str, list[int]] = {}
        self.strays: dict[str, int] = {}
        """By job id: the pid of a process that is on this card although its job was granted others."""

    def could_ever_suit(self, job: Job) -> bool:
        wanted = job.gpus if job.state == "lent" else job.among
        large_enough = self.capacity_bytes is None or job.vram <= self.capacity_bytes
        return large_enough and (not wanted or self.id in wanted)


class Terms:
    """The time, and the settings that verdicts depend on. `max_gpus` is for each user; 0 is no limit."""

    def __init__(self, now: float = 0.0, grace_s: float = 0.0, max_gpus: int = 0) -> None:
        self.now, self.grace_s, self.max_gpus = now, grace_s, max_gpus

    def latest_end(self, job: Job) -> float:
        """Of a holder, or of a waiter that starts now. A job that has outlasted its limit promises nothing."""
        since = job.since if job.state in ("held", "claimed") else self.now
        end = since + job.limit_s - job.held_s + self.grace_s
        return end if end >= self.now else NEVER


class Verdict:
    gpus: tuple[str, ...] = ()
    """The ids granted to the job. If there are none, it waits."""
    reserved: tuple[str, ...] = ()
    """The cards that no later job may have, until this one has started."""
    kept: tuple[str, ...] = ()
    """Those of them that have a free lane."""
    starts_by = NEVER
    """When the limits of their holders will have freed the reserved cards."""

    def __init__(self, job: Job, cause: "Cause", why: str) -> None:
        self.job, self.cause, self.why = job, cause, why


def passed_over(job: Job) -> Verdict:
    return Verdict(job, "passed_over", "passed over: it did not take the lane that it was offered")


class _Room:
    """The lanes and memory that a card has left while the verdicts are made."""

    def __init__(self, card: DeviceLanes, holders: list[Job], lenders: list[Job]) -> None:
        self.card = card
        self.holders = [job for job in holders if card.id in job.gpus]
        self.lenders = [job for job in lenders if card.id in job.gpus]
        self.reserved, self.reserved_until = False, NEVER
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

    def is_open_until(self, end: float) -> bool:
        """A job that will be over before the reserving one is due delays nobody."""
        return not self.reserved or end <= self.reserved_until < NEVER

    def latest_opening(self, job: Job, terms: Terms) -> float:
        """For a job that cannot have this card now."""
        ends = sorted(map(terms.latest_end, self.holders))
        if self.lenders or not ends:
            return NEVER
        # Its memory is sure to be free only when all have gone.
        return ends[-1] if job.vram else ends[max(len(ends) - self.card.lanes, 0)]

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


def _quota(max_gpus: int) -> str:
    return f"a user may hold {max_gpus} GPU{'s' * (max_gpus > 1)} at once (queue.max_gpus_per_user)"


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

    def __init__(
        self, cards: list[DeviceLanes], holders: list[Job], waiters: list[Job], terms: Terms | None = None
    ) -> None:
        lenders = [job for job in waiters if job.state == "lent"]
        self._rooms = [_Room(card, holders, lenders) for card in cards]
        self._terms, self._gpus_held = terms or Terms(), dict[int, int]()
        for job in holders + lenders:
            self._count_gpus(job)
        # Most jobs in a long queue are alike. If one gets and reserves nothing, the next like it has the same verdict.
        self._refusals: dict[tuple[object, ...], Verdict] = {}

    def _count_gpus(self, job: Job) -> None:
        self._gpus_held[job.uid] = self._gpus_held.get(job.uid, 0) + job.count

    def free_lanes(self) -> list[DeviceLanes]:
        """The cards that a later job might still get."""
        return [room.card for room in self._rooms if room.has_lane() and (room.lenders or room.is_open_until(0))]

    def spare_bytes(self) -> list[int | None]:
        return [room.spare_bytes(Job("", 0)) for room in self._rooms if room.has_lane()]

    def judge(self, job: Job, paused: bool = False) -> Verdict:
        """Takes effect only if it is passed to `accept`."""
        returning = job.state == "lent"
        if paused and not returning:
            return Verdict(job, "paused", "the queue is paused")
        terms = self._terms
        if terms.max_gpus and not returning and self._gpus_held.get(job.uid, 0) + job.count > terms.max_gpus:
            return Verdict(job, "quota", f"{_quota(terms.max_gpus)}, and with this job its user would have more")
        kind = (job.count, job.among, job.vram, job.limit_s, returning and job.id)
        if refusal := self._refusals.get(kind):
            return Verdict(job, refusal.cause, refusal.why)
        suitable = [room for room in self._rooms if room.card.could_ever_suit(job)]
        usable = [room for room in suitable if room.admits(job)]
        ready = [room for room in usable if room.has_lane() and room.fits(job)]
        free = [room for room in ready if returning or room.is_open_until(terms.latest_end(job))]
        if len(free) >= job.count:
            chosen = sorted(free, key=lambda room: (room.reserved, len(room.holders), bool(room.lenders)))[: job.count]
            verdict = Verdict(job, "starting", "about to start")
            verdict.gpus = tuple([room.card.id for room in free if room in chosen])
            return verdict

        verdict = Verdict(job, *_why_not(job, suitable, usable, ready))
        # Reserve the cards nearest to suiting the job, or smaller jobs would take each lane as it came free.
        candidates = [room for room in usable if not room.reserved] if len(usable) >= job.count else []
        opens = {room: terms.now if room in ready else room.latest_opening(job, terms) for room in candidates}
        if nearest := sorted(candidates, key=lambda room: (room not in ready, len(room.holders), opens[room]))[
            : job.count
        ]:
            verdict.starts_by = max([opens[room] for room in nearest]) if len(nearest) == job.count else NEVER
            verdict.reserved = tuple([room.card.id for room in nearest])
            verdict.kept = tuple([room.card.id for room in nearest if room.has_lane()])
        else:
            self._refusals[kind] = verdict
        return verdict

    def accept(self, verdict: Verdict) -> Verdict:
        if verdict.gpus or verdict.reserved:
            self._refusals.clear()
            if verdict.gpus and verdict.job.state != "lent":
                self._count_gpus(verdict.job)
            for room in self._rooms:
                if room.card.id in verdict.reserved:
                    room.reserved, room.reserved_until = True, verdict.starts_by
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
    terms: Terms | None = None,
) -> list[Verdict]:
    """A verdict for each waiter, in the order given. Jobs that have lent their lanes are among the waiters."""
    allocation = Allocation(cards, holders, ordered, terms)
    return [
        passed_over(job) if job.id in unresponsive and not paused else allocation.accept(allocation.judge(job, paused))
        for job in ordered
    ]


def impossibility(job: Job, cards: list[DeviceLanes], max_gpus: int = 0) -> str | None:
    """Why the job can never be granted, if so."""
    if 0 < max_gpus < job.count:
        return f"it needs {job.count} GPUs, and {_quota(max_gpus)}"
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
