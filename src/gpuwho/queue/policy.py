"""Which waiters get which cards, and why the others wait. Pure functions: no clock, no files."""

from gpuwho.devices import Device
from gpuwho.live.runtime.job import NEVER, Job
from gpuwho.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Literal, TypeVar

    Choice = TypeVar("Choice")

    Cause = Literal[
        "starting",
        "lanes",
        "order",
        "gathering",
        "memory",
        "outsider",
        "withheld",
        "unknown",
        "partitioned",
        "profile",
        "paused",
        "passed_over",
        "quota",
        "after",
        "at_once",
        "stranded",
        "trouble",
        "parking",
    ]


# Seven sevenths are to be no more than one.
_ROUNDING = 1e-6


class DeviceLanes:
    """One card or slice as the queue sees it."""

    def __init__(self, device: Device, lanes: int, capacity_bytes: int | None, free_bytes: int | None) -> None:
        self.device, self.id, self.lanes = device, device.key, lanes
        self.capacity_bytes, self.free_bytes = capacity_bytes, free_bytes
        self.trouble: str | None = None
        """Why its state is unknown."""
        self.withheld: str | None = None
        """Why no new job may have it, as the end of "GPU 0 is …"."""
        self.is_failing = False
        self.outsider: str | None = None
        """A process on it that belongs to none of its jobs."""
        self.used_by: dict[str, int] = {}
        """Bytes, by job id."""
        self.pids_of: dict[str, list[int]] = {}
        self.strays: dict[str, int] = {}
        """By job id: the pid of a process that is on this card although its job was granted others."""
        self.profiles: list[str] = []
        """Of a partitioned card's slices."""
        self.is_slice, self.share = device.parent is not None, device.share or 1.0
        self.size = (0, capacity_bytes or 0, self.share) if self.is_slice else (1, 0, 1.0)
        """To choose by, smallest first. Whole cards count as equal."""

    def could_ever_suit(self, job: Job) -> bool:
        return self.is_of_a_kind_for(job) and (self.capacity_bytes is None or job.vram <= self.capacity_bytes)

    def is_among(self, ids: tuple[str, ...]) -> bool:
        return not ids or self.id in ids or self.device.parent in ids

    def is_of_a_kind_for(self, job: Job) -> bool:
        """Whether the job could have it, if its memory is enough."""
        if job.state in ("lent", "parked"):
            return self.id in job.gpus
        if not self.is_among(job.among) or not (job.any_kind or (self.device.vendor == "nvidia" and not self.is_slice)):
            return False
        if not self.is_slice:
            return not job.profile
        if job.count > 1:
            return False
        if job.profile:
            return job.profile == self.device.profile
        # A job that does not say what it needs may need a whole card.
        return self.id in job.among or bool(job.vram and self.capacity_bytes)


def of_one_vendor(
    best_first: "Sequence[Choice]", count: int, card_of: "Callable[[Choice], DeviceLanes]"
) -> "list[Choice]":
    """The first `count` of one vendor. If no vendor has so many, those of the one with most."""
    by_vendor: dict[str, list[Choice]] = {}
    for choice in best_first:
        (group := by_vendor.setdefault(card_of(choice).device.vendor, [])).append(choice)
        if len(group) == count:
            return group
    return max(by_vendor.values(), key=len, default=[])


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
    share = 1.0
    """How much of a card each of them is."""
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

    def __init__(self, card: DeviceLanes, holders: list[Job], lenders: list[Job], parked: list[Job]) -> None:
        self.card = card
        self.is_awaited = any(card.id in job.gpus for job in parked)
        self.holders = [job for job in holders if job.is_on(card.device)]
        self.lenders = [job for job in lenders if job.is_on(card.device)]
        self.reserved, self.reserved_until = False, NEVER
        self.newly_granted = 0
        self.sharing_memory = [self]

    def _promised_bytes(self, job: Job) -> int:
        return max(job.needed_bytes - self.card.used_by.get(job.id, 0), 0)

    def _never_used_bytes(self, lender: Job) -> int:
        """A lender gives up what it has freed, and keeps what it has yet to allocate."""
        return min(self._promised_bytes(lender), max(lender.vram - lender.peak_bytes, 0))

    def spare_bytes(self, job: Job) -> int | None:
        if self.card.free_bytes is None:
            return None
        return self.card.free_bytes - sum([room._spoken_for_bytes(job) for room in self.sharing_memory])

    def _spoken_for_bytes(self, job: Job) -> int:
        kept_bytes = sum([self._never_used_bytes(lender) for lender in self.lenders if lender.id != job.id])
        return sum(map(self._promised_bytes, self.holders)) + kept_bytes

    def admits(self, job: Job) -> bool:
        """A lender still has memory on its cards, and has to finish there. A parked job may finish there too."""
        card = self.card
        if job.state == "parked":
            return not (card.trouble or card.outsider or card.is_failing)
        return not card.trouble and (job.state == "lent" or not (card.outsider or card.withheld))

    def has_lane(self) -> bool:
        return len(self.holders) < (self.card.lanes or bool(self.lenders or self.is_awaited))

    def is_open_until(self, end: float) -> bool:
        """A job that will be over before the reserving one is due delays nobody."""
        return not self.reserved or end <= self.reserved_until < NEVER

    def latest_opening(self, job: Job, terms: Terms) -> float:
        """For a job that cannot have this card now."""
        ends = sorted(map(terms.latest_end, self.holders))
        if self.lenders or not ends:
            return NEVER
        # Its memory is sure to be free only when all have gone.
        return ends[-1] if job.needed_bytes else ends[max(len(ends) - self.card.lanes, 0)]

    def fits(self, job: Job) -> bool:
        spare_bytes = self.spare_bytes(job)
        if job.state == "parked":
            return spare_bytes is not None and self._promised_bytes(job) <= spare_bytes
        if spare_bytes is None:
            return not job.vram or job.state == "lent" or not any(r.holders or r.lenders for r in self.sharing_memory)
        if job.state == "lent" and not self.holders:
            # The latest lender always fits, or lenders could wait for ever for memory that they hold themselves.
            is_latest = all(job.since >= lender.since for lender in self.lenders)
            return is_latest or self._never_used_bytes(job) <= max(spare_bytes, 0)
        return not job.vram or self._promised_bytes(job) <= spare_bytes


def _together(rooms: list[_Room], count: int) -> list[_Room]:
    return of_one_vendor(rooms, count, lambda room: room.card)


def _obstacle(card: DeviceLanes, job: Job) -> "tuple[Cause, str]":
    gpu = f"GPU {card.device.label}"
    if card.withheld and (card.is_failing or job.state != "parked"):
        return "withheld", f"{gpu} is {card.withheld}"
    if card.profiles:
        return "partitioned", (
            f"MIG is on for {gpu}: only a job of one GPU can have a slice of it ({', '.join(card.profiles)}), "
            "with --profile or with a --vram that fits"
        )
    if card.outsider:
        return "outsider", f"{gpu} is held from outside the queue by {card.outsider}"
    return "unknown", f"{gpu} is unknown: {card.trouble}"


def _quota(max_gpus: int) -> str:
    return f"a user may hold {max_gpus} GPU{'s' * (max_gpus > 1)} at once (queue.max_gpus_per_user)"


def _why_not(job: Job, suitable: list[_Room], usable: list[_Room], ready: list[_Room]) -> "tuple[Cause, str]":
    count, unusable = job.count, [room.card for room in suitable if room not in usable]
    if len(_together(usable, count)) < count:
        if job.profile and not unusable:
            return "profile", f"no slice that it could use has the profile {job.profile} at present"
        if not unusable:
            return "unknown", "the GPUs that it needs are unknown: the driver does not list them"
        # What is likeliest to end is named.
        card = min(unusable, key=lambda c: (bool(c.profiles), not c.lanes, bool(c.withheld), not c.outsider))
        if card.profiles and not card.withheld and job.vram and count == 1 and job.any_kind:
            gpu, profiles, size = f"GPU {card.device.label}", ", ".join(card.profiles), format_size(job.vram)
            return "partitioned", f"MIG is on for {gpu}, and none of its slices ({profiles}) is known to hold {size}"
        return _obstacle(card, job)
    with_lane = _together([room for room in usable if room.has_lane()], count)
    had_lane = len(_together([room for room in usable if room.has_lane() or room.newly_granted], count))
    if len(_together(ready, count)) >= count or had_lane >= count > len(with_lane):
        return "order", "a lane is free, but others come first"
    if len(with_lane) >= count:
        too_full = [room for room in usable if room.has_lane() and room not in ready]
        room = max(too_full, key=lambda room: room.spare_bytes(job) or 0)
        spare_bytes = room.spare_bytes(job)
        spare = "an unknown amount" if spare_bytes is None else format_size(max(spare_bytes, 0))
        gpu, size = f"GPU {room.card.device.label}", format_size(job.needed_bytes)
        return "memory", f"not enough memory: it needs {size}, and {gpu} has {spare} to spare"
    if with_lane:
        having = "1 has" if len(with_lane) == 1 else f"{len(with_lane)} have"
        return "gathering", f"it needs {count} GPUs at once, and only {having} room so far"
    outsiders = [_obstacle(card, job)[1] for card in unusable if card.outsider and not card.profiles]
    return "lanes", "; ".join(["every lane is held", *outsiders[:1]])


class Allocation:
    """Hands out the cards to the waiters, who are judged one by one in their order."""

    def __init__(
        self, cards: list[DeviceLanes], holders: list[Job], waiters: list[Job], terms: Terms | None = None
    ) -> None:
        lenders = [job for job in waiters if job.state == "lent"]
        parked = [job for job in waiters if job.state == "parked"]
        self._rooms = [_Room(card, holders, lenders, parked) for card in cards]
        self._leaving_for = {job.parking.for_job: job for job in holders if job.parking and not job.parking.is_out}
        by_card: dict[str | None, list[_Room]] = {}
        for room in [room for room in self._rooms if room.card.is_slice]:
            by_card.setdefault(room.card.device.parent, []).append(room)
        for rooms in by_card.values():
            for room in rooms:
                room.sharing_memory = [each for each in rooms if room.card.device.may_share_memory(each.card.device)]
        self._terms, self._gpus_held = terms or Terms(), dict[int, float]()
        for job in holders + lenders:
            self._count_gpus(job, job.share)
        # Most jobs in a long queue are alike. If one gets and reserves nothing, the next like it has the same verdict.
        self._refusals: dict[tuple[object, ...], Verdict] = {}

    def _count_gpus(self, job: Job, share: float) -> None:
        self._gpus_held[job.uid] = self._gpus_held.get(job.uid, 0) + job.count * share

    def _largest_share(self, job: Job) -> float:
        """How much of a card the quota lets each of the job's GPUs be."""
        if not self._terms.max_gpus or job.state == "lent":
            return 1.0
        return min((self._terms.max_gpus + _ROUNDING - self._gpus_held.get(job.uid, 0)) / job.count, 1.0)

    def free_lanes(self) -> list[DeviceLanes]:
        """The cards that a later job might still get."""
        rooms = [room for room in self._rooms if room.has_lane() and not room.card.profiles]
        return [room.card for room in rooms if room.lenders or room.is_open_until(0)]

    def spare_bytes(self) -> list[int | None]:
        return [room.spare_bytes(Job("", 0)) for room in self._rooms if room.has_lane()]

    def judge(self, job: Job, paused: bool = False) -> Verdict:
        """Takes effect only if it is passed to `accept`."""
        verdict = self._judge(job, paused)
        if verdict.cause in ("lanes", "memory", "gathering") and (leaving := self._leaving_for.get(job.id)):
            verdict = verdict if verdict.reserved else Verdict(job, verdict.cause, verdict.why)
            verdict.cause, verdict.why = "parking", f"job {leaving.public_id} is being parked to make room for it"
        return verdict

    def _judge(self, job: Job, paused: bool) -> Verdict:
        returning, has_begun = job.state == "lent", job.state in ("lent", "parked")
        if paused and not has_begun:
            return Verdict(job, "paused", "the queue is paused")
        terms, largest_share = self._terms, self._largest_share(job)
        kind = (
            job.count,
            job.among,
            job.vram,
            job.profile,
            job.any_kind,
            job.limit_s,
            largest_share,
            has_begun and job.id,
        )
        if refusal := self._refusals.get(kind):
            return Verdict(job, refusal.cause, refusal.why)
        suitable = [room for room in self._rooms if room.card.share <= largest_share and room.card.could_ever_suit(job)]
        if largest_share < 1 and not suitable:
            why = f"{_quota(terms.max_gpus)}, and with this job its user would have more"
            return self._refusals.setdefault(kind, Verdict(job, "quota", why))
        usable = [room for room in suitable if room.admits(job)]
        ready = [room for room in usable if room.has_lane() and room.fits(job)]
        free = [room for room in ready if returning or room.is_open_until(terms.latest_end(job))]
        best = sorted(free, key=lambda room: (room.reserved, len(room.holders), bool(room.lenders), room.card.size))
        if len(chosen := _together(best, job.count)) == job.count:
            verdict = Verdict(job, "starting", "about to start")
            verdict.gpus, verdict.share = tuple([room.card.id for room in free if room in chosen]), chosen[0].card.share
            return verdict

        verdict = Verdict(job, *_why_not(job, suitable, usable, ready))
        # Reserve the cards nearest to suiting the job, or smaller jobs would take each lane as it came free.
        vendors = [room.card.device.vendor for room in usable]
        enough = {vendor for vendor in set(vendors) if vendors.count(vendor) >= job.count}
        candidates = [room for room in usable if not room.reserved and room.card.device.vendor in enough]
        opens = {room: terms.now if room in ready else room.latest_opening(job, terms) for room in candidates}
        candidates.sort(key=lambda room: (room not in ready, len(room.holders), opens[room], room.card.size))
        if nearest := _together(candidates, job.count):
            verdict.starts_by = max([opens[room] for room in nearest]) if len(nearest) == job.count else NEVER
            verdict.reserved = tuple([room.card.id for room in nearest])
            verdict.kept = tuple([room.card.id for room in nearest if room.has_lane()])
        else:
            self._refusals[kind] = verdict
        return verdict

    def reserve(self, card_ids: tuple[str, ...]) -> None:
        for room in self._rooms:
            room.reserved |= room.card.id in card_ids

    def accept(self, verdict: Verdict) -> Verdict:
        if verdict.gpus or verdict.reserved:
            self._refusals.clear()
            if verdict.gpus and verdict.job.state != "lent":
                self._count_gpus(verdict.job, verdict.share)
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
    """A verdict for each waiter, in the order given. Lenders, and parked jobs that are to return, are among them."""
    allocation = Allocation(cards, holders, ordered, terms)
    return [
        passed_over(job) if job.id in unresponsive and not paused else allocation.accept(allocation.judge(job, paused))
        for job in ordered
    ]


def _slice_impossibility(job: Job, cards: list[DeviceLanes]) -> str | None:
    slices = [card for card in cards if card.is_slice and card.is_among(job.among)]
    if job.count > 1 and (job.profile or any(card.id in job.among for card in slices)):
        return "a job gets one slice at most, because a CUDA process sees only one; `--gpus 1` chooses among several"
    if not job.profile or any(card.device.profile == job.profile for card in slices):
        return None
    present = ", ".join(dict.fromkeys([card.device.profile or "unknown" for card in slices]))
    which = "no slice that it names" if job.among else "no slice"
    return f"{which} has the profile {job.profile}: there are {present or 'none'}"


def impossibility(job: Job, cards: list[DeviceLanes], max_gpus: int = 0) -> str | None:
    """Why the job can never be granted, if so."""
    if reason := _slice_impossibility(job, cards):
        return reason
    if 0 < max_gpus < job.count:
        return f"it needs {job.count} GPUs, and {_quota(max_gpus)}"
    wanted = [card for card in cards if card.is_of_a_kind_for(job)]
    allowed = [card for card in wanted if card.lanes]
    if (most := len(of_one_vendor(allowed, job.count, lambda card: card))) < job.count:
        closed = ", ".join(dict.fromkeys([str(card.device.index) for card in wanted if not card.lanes]))
        shortage = f"it needs {job.count} GPU{'s' * (job.count > 1)}, and can be given only {most}"
        return (
            shortage + " of one vendor" * (most < len(allowed)) + f": queue.lanes is 0 for GPU {closed}" * bool(closed)
        )
    large_enough = [card for card in allowed if card.could_ever_suit(job)]
    if (most := len(of_one_vendor(large_enough, job.count, lambda card: card))) == job.count:
        return None
    largest = format_size(max(card.capacity_bytes or 0 for card in allowed))
    vendor = " of one vendor" * (most < len(large_enough))
    having = f"only {most}{vendor} have that much" if most else f"the largest has {largest}"
    return f"it needs {format_size(job.vram)} on each GPU, and {having}"
