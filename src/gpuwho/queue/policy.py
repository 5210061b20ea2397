"""Who goes next, and why the others wait. Pure functions: no clock, no files."""

from __future__ import annotations

from gpuwho.devices import Device
from gpuwho.live.runtime.leases import CLASSES, Job
from gpuwho.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    # When each user (label None) and each of their labels was last granted a lane.
    Served = dict[tuple[int, str | None], float]

# Never having been served counts as a day ago, or a stream of new labels could starve an old one.
_LONGEST_MEMORY_S = 86400.0


class DeviceLanes:
    """One device as the queue sees it."""

    def __init__(self, device: Device, lanes: int, capacity_bytes: int | None, free_bytes: int | None) -> None:
        self.device, self.id, self.lanes = device, device.key, lanes
        self.capacity_bytes, self.free_bytes = capacity_bytes, free_bytes
        self.trouble: str | None = None
        """Why it is unknown."""
        self.outsider: str | None = None
        self.used_by: dict[str, int] = {}
        """Bytes, by job id."""

    def could_ever_suit(self, job: Job) -> bool:
        wanted = job.gpus if job.state == "lent" else job.among
        large_enough = self.capacity_bytes is None or job.vram <= self.capacity_bytes
        return large_enough and (not wanted or self.id in wanted)


class Verdict:
    """`gpus` are those granted; if there are none, it waits."""

    def __init__(self, job: Job, why: str, gpus: tuple[str, ...] = (), blocks_others: bool = False) -> None:
        self.job, self.why, self.gpus, self.blocks_others = job, why, gpus, blocks_others


def waiting_since(job: Job) -> float:
    return job.since if job.state == "lent" else job.arrived


def in_order(waiters: list[Job], served: Served, now: float, aging_s: float) -> list[Job]:
    """The order in which they would start, given that each grant makes its user and label the latest served."""
    lines: dict[tuple[int, int], dict[str, list[Job]]] = {}
    for job in sorted(waiters, key=lambda job: (waiting_since(job), job.id), reverse=True):
        # Waiting raises a job by a class at a time, up to the first, where users simply take turns.
        level = max(CLASSES.index(job.job_class) - int(max(now - waiting_since(job), 0) // aging_s), 0)
        lines.setdefault((level, job.uid), {}).setdefault(job.label, []).append(job)

    served = dict(served)

    def rank(uid: int, label: str | None, head: Job) -> tuple[float, float, str]:
        since = waiting_since(head)
        return max(served.get((uid, label), 0.0), since - _LONGEST_MEMORY_S), since, head.id

    def head_of(line: tuple[int, int]) -> Job:
        return min([jobs[-1] for jobs in lines[line].values()], key=lambda job: rank(job.uid, job.label, job))

    ordered: list[Job] = []
    for level in sorted({level for level, _ in lines}):
        # Within a level, the users go round in a fixed order.
        users = [line for line in lines if line[0] == level]
        users.sort(key=lambda line: rank(line[1], None, head_of(line)))
        while users:
            for line in users:
                job = head_of(line)
                ordered.append(job)
                served[job.uid, None] = served[job.uid, job.label] = now + len(ordered)
                lines[line][job.label].pop()
                if not lines[line][job.label]:
                    del lines[line][job.label]
            users = [line for line in users if lines[line]]
    return ordered


class _Room:
    """What is left of a card as the lanes are handed out."""

    def __init__(self, card: DeviceLanes, holders: list[Job], lenders: list[Job]) -> None:
        self.card = card
        self.holders = [job for job in holders if card.id in job.gpus]
        self.lent = any(card.id in job.gpus for job in lenders)
        self.kept_for_another = False
        self.newly_granted = 0

    def _still_wanted(self, job: Job) -> float:
        return max(job.vram - self.card.used_by.get(job.id, 0), 0)

    def spare_bytes(self) -> float | None:
        free_bytes = self.card.free_bytes
        return None if free_bytes is None else free_bytes - sum(map(self._still_wanted, self.holders))

    def has_lane(self) -> bool:
        return len(self.holders) < self.card.lanes

    def fits(self, job: Job) -> bool:
        spare_bytes = self.spare_bytes()
        if spare_bytes is None:
            return not job.vram or job.state == "lent" or not (self.holders or self.lent)
        # A lender with the card to itself gets it back in any case: it would wait for ever on its own memory.
        if job.state == "lent" and not self.holders:
            return True
        return not job.vram or self._still_wanted(job) <= spare_bytes


def _why_not(job: Job, suitable: list[_Room], usable: list[_Room], ready: list[_Room]) -> str:
    count = int(job.count)
    if len(usable) < count:
        for card in [room.card for room in suitable if room not in usable]:
            if card.outsider:
                return f"GPU {card.device.index} is held from outside the queue by {card.outsider}"
        for card in [room.card for room in suitable if room not in usable]:
            return f"GPU {card.device.index} is unknown: {card.trouble}"
        return "the GPUs that it needs are unknown: the driver does not list them"
    with_lane = [room for room in usable if room.has_lane()]
    if len(ready) >= count or sum(room.has_lane() or room.newly_granted > 0 for room in usable) >= count > len(
        with_lane
    ):
        return "a lane is free, but others come first"
    if len(with_lane) >= count:
        room = max([room for room in with_lane if room not in ready], key=lambda room: room.spare_bytes() or 0)
        spare_bytes = room.spare_bytes()
        spare = "an unknown amount" if spare_bytes is None else format_size(max(spare_bytes, 0))
        return f"not enough memory: it needs {format_size(job.vram)}, and GPU {room.card.device.index} has {spare} to spare"
    if with_lane:
        return f"it needs {count} GPUs at once, and every lane is held on all but {len(with_lane)}"
    outsiders = [room.card for room in suitable if room.card.outsider]
    beside = (
        f"; GPU {outsiders[0].device.index} is held from outside the queue by {outsiders[0].outsider}"
        if outsiders
        else ""
    )
    return f"every lane is held{beside}"


def _judge(job: Job, rooms: list[_Room]) -> Verdict:
    count, returning = int(job.count), job.state == "lent"
    suitable = [room for room in rooms if room.card.could_ever_suit(job)]
    # A lender is on its cards already. Neither an outsider nor a job that waits for its memory may keep it out.
    usable = [room for room in suitable if not room.card.trouble and (returning or not room.card.outsider)]
    ready = [room for room in usable if room.has_lane() and room.fits(job)]
    free = [room for room in ready if returning or not room.kept_for_another]
    if len(free) >= count:
        chosen = sorted(free, key=lambda room: (len(room.holders), room.lent))[:count]
        for room in chosen:
            room.holders.append(job)
            room.newly_granted += 1
        return Verdict(job, "about to start", tuple([room.card.id for room in rooms if room in chosen]))

    verdict = Verdict(job, _why_not(job, suitable, usable, ready))
    # It keeps the cards that are nearest to suiting it, or smaller jobs would take each lane as it came free.
    if len(usable) >= count:
        candidates = [room for room in usable if not room.kept_for_another]
        for room in sorted(candidates, key=lambda room: (room not in ready, len(room.holders)))[:count]:
            room.kept_for_another = True
            verdict.blocks_others |= room.has_lane()
    return verdict


def decide(
    ordered: list[Job],
    holders: list[Job],
    cards: list[DeviceLanes],
    passed_over: Collection[str] = (),
    paused: bool = False,
) -> list[Verdict]:
    """A verdict for each waiter, in the order given. Jobs that have lent their lanes are among the waiters."""
    lenders = [job for job in ordered if job.state == "lent"]
    rooms = [_Room(card, holders, lenders) for card in cards]
    verdicts: list[Verdict] = []
    # In a long queue most jobs are alike. Once one changes nothing, neither will the next of its kind.
    settled: dict[tuple[object, ...], str] = {}
    for job in ordered:
        kind = (job.count, job.among, job.vram, job.state == "lent" and job.id)
        if paused and job.state != "lent":
            verdicts.append(Verdict(job, "the queue is paused"))
        elif job.id in passed_over:
            verdicts.append(Verdict(job, "passed over: it did not take the lane that it was offered"))
        elif kind in settled:
            verdicts.append(Verdict(job, settled[kind]))
        else:
            kept_before = sum([room.kept_for_another for room in rooms])
            verdicts.append(verdict := _judge(job, rooms))
            if verdict.gpus or kept_before != sum([room.kept_for_another for room in rooms]):
                settled.clear()
            else:
                settled[kind] = verdict.why
    return verdicts


def impossibility(job: Job, cards: list[DeviceLanes]) -> str | None:
    """Why no amount of waiting would get it a lane."""
    allowed = [card for card in cards if not job.among or card.id in job.among]
    if len(allowed) < job.count:
        return f"it needs {int(job.count)} GPU{'s' * (job.count > 1)}, and can be given only {len(allowed)}"
    large_enough = sum(card.could_ever_suit(job) for card in allowed)
    if large_enough >= job.count:
        return None
    largest = format_size(max(card.capacity_bytes or 0 for card in allowed))
    having = f"only {large_enough} have that much" if large_enough else f"the largest has {largest}"
    return f"it needs {format_size(job.vram)} on each GPU, and {having}"
