"""Who goes next, and why the others wait. Pure functions: no clock, no files."""

from gpuwho.devices import Device
from gpuwho.live.runtime.leases import CLASSES, Job
from gpuwho.units import format_size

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
        self.outsider: str | None = None
        """A process on it that belongs to no job of the queue."""
        self.used_by: dict[str, int] = {}
        """Bytes, by job id."""

    def could_ever_suit(self, job: Job) -> bool:
        wanted = job.gpus if job.state == "lent" else job.among
        large_enough = self.capacity_bytes is None or job.vram <= self.capacity_bytes
        return large_enough and (not wanted or self.id in wanted)


class Verdict:
    """`gpus` are the ids granted to the job. If there are none, it waits."""

    def __init__(self, job: Job, why: str, gpus: tuple[str, ...] = (), blocks_others: bool = False) -> None:
        self.job, self.why, self.gpus, self.blocks_others = job, why, gpus, blocks_others


def waiting_since(job: Job) -> float:
    return job.since if job.state == "lent" else job.arrived


def in_order(waiters: list[Job], served: Served, now: float, aging_s: float) -> list[Job]:
    """The order in which they would start, given that each grant makes its user and label the latest served."""
    lines: dict[tuple[int, int], dict[str, list[Job]]] = {}
    for job in sorted(waiters, key=lambda job: (waiting_since(job), job.id), reverse=True):
        # Waiting raises a job one class at a time, up to the highest.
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
    """The lanes and memory that a card has left while the verdicts are made."""

    def __init__(self, card: DeviceLanes, holders: list[Job], lenders: list[Job]) -> None:
        self.card = card
        self.holders = [job for job in holders if card.id in job.gpus]
        self.lent = any(card.id in job.gpus for job in lenders)
        self.reserved = False
        self.newly_granted = 0

    def _promised_bytes(self, job: Job) -> float:
        return max(job.vram - self.card.used_by.get(job.id, 0), 0)

    def spare_bytes(self) -> float | None:
        free_bytes = self.card.free_bytes
        return None if free_bytes is None else free_bytes - sum(map(self._promised_bytes, self.holders))

    def has_lane(self) -> bool:
        return len(self.holders) < self.card.lanes

    def fits(self, job: Job) -> bool:
        spare_bytes = self.spare_bytes()
        if spare_bytes is None:
            return not job.vram or job.state == "lent" or not (self.holders or self.lent)
        # A lender always fits a card with no holder, or it could wait for ever for memory that it holds itself.
        if job.state == "lent" and not self.holders:
            return True
        return not job.vram or self._promised_bytes(job) <= spare_bytes


def _outsiders(cards: list[DeviceLanes]) -> list[str]:
    return [f"GPU {c.device.index} is held from outside the queue by {c.outsider}" for c in cards if c.outsider]


def _why_not(job: Job, suitable: list[_Room], usable: list[_Room], ready: list[_Room]) -> str:
    count = int(job.count)
    if len(usable) < count:
        unusable = [room.card for room in suitable if room not in usable]
        unknown = [f"GPU {card.device.index} is unknown: {card.trouble}" for card in unusable]
        return [*_outsiders(unusable), *unknown, "the GPUs that it needs are unknown: the driver does not list them"][0]
    with_lane = [room for room in usable if room.has_lane()]
    had_lane = sum(room.has_lane() or room.newly_granted > 0 for room in usable)
    if len(ready) >= count or had_lane >= count > len(with_lane):
        return "a lane is free, but others come first"
    if len(with_lane) >= count:
        room = max([room for room in with_lane if room not in ready], key=lambda room: room.spare_bytes() or 0)
        spare_bytes = room.spare_bytes()
        spare = "an unknown amount" if spare_bytes is None else format_size(max(spare_bytes, 0))
        gpu = f"GPU {room.card.device.index}"
        return f"not enough memory: it needs {format_size(job.vram)}, and {gpu} has {spare} to spare"
    if with_lane:
        return f"it needs {count} GPUs at once, and every lane is held on all but {len(with_lane)}"
    return "; ".join(["every lane is held", *_outsiders([room.card for room in suitable])[:1]])


def _judge(job: Job, rooms: list[_Room]) -> Verdict:
    count, returning = int(job.count), job.state == "lent"
    suitable = [room for room in rooms if room.card.could_ever_suit(job)]
    # A lender still has memory on its cards, so neither an outsider nor a reservation keeps it out.
    usable = [room for room in suitable if not room.card.trouble and (returning or not room.card.outsider)]
    ready = [room for room in usable if room.has_lane() and room.fits(job)]
    free = [room for room in ready if returning or not room.reserved]
    if len(free) >= count:
        chosen = sorted(free, key=lambda room: (len(room.holders), room.lent))[:count]
        for room in chosen:
            room.holders.append(job)
            room.newly_granted += 1
        return Verdict(job, "about to start", tuple([room.card.id for room in rooms if room in chosen]))

    verdict = Verdict(job, _why_not(job, suitable, usable, ready))
    # Reserve the cards nearest to suiting the job, or smaller jobs would take each lane as it came free.
    if len(usable) >= count:
        candidates = [room for room in usable if not room.reserved]
        for room in sorted(candidates, key=lambda room: (room not in ready, len(room.holders)))[:count]:
            room.reserved = True
            verdict.blocks_others |= room.has_lane()
    return verdict


def decide(
    ordered: list[Job],
    holders: list[Job],
    cards: list[DeviceLanes],
    passed_over: set[str] | frozenset[str] = frozenset(),
    paused: bool = False,
) -> list[Verdict]:
    """A verdict for each waiter, in the order given. Jobs that have lent their lanes are among the waiters."""
    lenders = [job for job in ordered if job.state == "lent"]
    rooms = [_Room(card, holders, lenders) for card in cards]
    verdicts: list[Verdict] = []
    # Most jobs in a long queue are alike. If one gets and reserves nothing, the next like it has the same verdict.
    why_by_kind: dict[tuple[object, ...], str] = {}
    for job in ordered:
        kind = (job.count, job.among, job.vram, job.state == "lent" and job.id)
        if paused and job.state != "lent":
            verdicts.append(Verdict(job, "the queue is paused"))
        elif job.id in passed_over:
            verdicts.append(Verdict(job, "passed over: it did not take the lane that it was offered"))
        elif kind in why_by_kind:
            verdicts.append(Verdict(job, why_by_kind[kind]))
        else:
            reserved_before = sum([room.reserved for room in rooms])
            verdicts.append(verdict := _judge(job, rooms))
            if verdict.gpus or reserved_before != sum([room.reserved for room in rooms]):
                why_by_kind.clear()
            else:
                why_by_kind[kind] = verdict.why
    return verdicts


def impossibility(job: Job, cards: list[DeviceLanes]) -> str | None:
    """Why the job can never be granted, if so."""
    allowed = [card for card in cards if not job.among or card.id in job.among]
    if len(allowed) < job.count:
        return f"it needs {int(job.count)} GPU{'s' * (job.count > 1)}, and can be given only {len(allowed)}"
    large_enough = sum(card.could_ever_suit(job) for card in allowed)
    if large_enough >= job.count:
        return None
    largest = format_size(max(card.capacity_bytes or 0 for card in allowed))
    having = f"only {large_enough} have that much" if large_enough else f"the largest has {largest}"
    return f"it needs {format_size(job.vram)} on each GPU, and {having}"
