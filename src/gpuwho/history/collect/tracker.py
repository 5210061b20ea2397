"""The tracker: from a ledger and what a tick saw, to the next ledger and the lines to write. No clock, no files."""

from gpuwho.history import Line
from gpuwho.history.collect import meter
from gpuwho.history.collect.events import end_event, start_event
from gpuwho.history.collect.observation import AccountingRecord, CardView, Observation, Sighting
from gpuwho.history.store.checkpoint import Blindness, Checkpoint, Stay, Who, make_stay_id

UNSEEN = "it began and ended between two ticks"
# 0.1.2 knew a process by its start time in epoch seconds, which drifts with the clock.
_PST_TOLERANCE_S = 5
# How far the driver's timestamps may be from ours.
_RECORD_TOLERANCE_S = 2.0
# The driver may list a process's record only once it has closed the GPU, which can be long after we last saw it.
_ACCOUNTED_LIFE_S = 86400.0


def accounted_key(uuid: str | None, gpu: int, pid: int) -> str:
    return f"{uuid or gpu}/{pid}"


def _is_on(stay: Stay, card: CardView) -> bool:
    return stay.uuid == card.uuid if stay.uuid and card.uuid else stay.gpu == card.index


def _is_same_process(stay: Stay, sighting: Sighting) -> bool:
    if stay.ticks is not None and sighting.ticks is not None:
        return stay.ticks == sighting.ticks
    return not stay.pst or not sighting.pst or abs(stay.pst + stay.step_s - sighting.pst) <= _PST_TOLERANCE_S


def _certainty(who: Who) -> int:
    if who.owner in (None, "unknown"):
        return int(who.uid >= 0)
    return 2 if who.guess else 3 if who.owner.isdigit() or who.owner == "root" else 4


class Tick:
    """Updates `ledger` in place, and leaves what is to be written in `events` and `usage`."""

    def __init__(self, checkpoint: Checkpoint, seen: Observation) -> None:
        self._ledger, self._seen = checkpoint, seen
        self.events: list[Line] = []
        self.usage: list[Line] = []
        self._holdings: list[meter.Holding] = []

        self._follow_clock()
        if seen.trouble:
            self._go_blind("", seen.trouble)
            return
        observed_from = self._end_any_gap()
        unplaced, checkpoint.open = checkpoint.open, []
        for card in seen.cards:
            here = [stay for stay in unplaced if _is_on(stay, card)]
            unplaced = [stay for stay in unplaced if not _is_on(stay, card)]
            self._look_at(card, here, observed_from)
        # A card that has dropped off the list has not said that its jobs are over.
        checkpoint.open += unplaced
        for stay in unplaced:
            if stay.gpu >= len(seen.cards):
                self._go_blind(str(stay.gpu), "the driver no longer lists it")
        self.usage += meter.advance(checkpoint, observed_from, seen.now, self._holdings)
        checkpoint.observed_until, checkpoint.allowance_s = seen.now, seen.allowance_s

    def _follow_clock(self) -> None:
        checkpoint, seen = self._ledger, self._seen
        rebooted = None not in (checkpoint.boot, seen.boot) and checkpoint.boot != seen.boot
        if rebooted or checkpoint.step_to(seen.booted):
            self.usage += meter.close_minute(checkpoint)
        if rebooted:
            self._go_blind("", "the machine restarted")
        checkpoint.follow_clock(seen.boot, seen.booted)

        stays, checkpoint.open = checkpoint.open, []
        for stay in stays:
            if None in (stay.boot, seen.boot) or stay.boot == seen.boot:
                stay.follow_clock(seen.booted)
                checkpoint.open.append(stay)
            else:
                stay.sampled = False
                self.events.append(end_event(stay, seen.now))

    def _go_blind(self, key: str, reason: str) -> None:
        since = min(self._ledger.observed_until or self._seen.now, self._seen.now)
        self._ledger.blind.setdefault(key, Blindness(since, reason))

    def _end_any_gap(self) -> float:
        """Returns the time from which this tick can vouch for what it saw."""
        checkpoint, now = self._ledger, self._seen.now
        before = now if checkpoint.observed_until is None else checkpoint.observed_until
        if now - before > checkpoint.allowance_s:
            self._go_blind("", "the collector was not running")
        blindness = checkpoint.blind.pop("", None)
        if blindness or before > now:
            self.usage += meter.close_minute(checkpoint)
        if blindness:
            self.usage.append(meter.gap_line(blindness.since, now, blindness.reason))
        return now if blindness else min(before, now)

    def _look_at(self, card: CardView, stays: list[Stay], observed_from: float) -> None:
        checkpoint, now = self._ledger, self._seen.now
        if card.trouble:
            self._go_blind(str(card.index), card.trouble)
            checkpoint.open += stays
            return
        if blindness := checkpoint.blind.pop(str(card.index), None):
            self.usage.append(meter.gap_line(blindness.since, now, blindness.reason, card.index))
            observed_from = now

        newcomers = {sighting.pid: sighting for sighting in card.sightings}
        records = {record.pid: record for record in card.records or ()}
        for stay in stays:
            sighting = newcomers.get(stay.pid)
            if sighting and _is_same_process(stay, sighting):
                self._carry_on(stay, card, newcomers.pop(stay.pid), max(observed_from, stay.seen))
            else:
                self._end(stay, card, records.get(stay.pid))
        for record in records.values():
            self._count_if_unseen(card, record)
        for sighting in newcomers.values():
            if not sighting.hidden:
                self._begin(card, sighting)
        if card.records is not None:
            self._note_accounted(card)

    def _begin(self, card: CardView, sighting: Sighting) -> None:
        seen, pid = self._seen, sighting.pid
        stay = Stay(card.index, pid, sighting.pst, int(seen.now), sighting.who, make_stay_id(seen.now, card.index, pid))
        stay.booted = seen.booted
        self._carry_on(stay, card, sighting, seen.now)
        self.events.append(start_event(stay))

    def _carry_on(self, stay: Stay, card: CardView, sighting: Sighting, since: float) -> None:
        seen = self._seen
        sizes = [size for size in (stay.mem_bytes, sighting.mem_bytes) if size is not None]
        if since < seen.now:
            mean_bytes = sum(sizes) / len(sizes) if sizes else None
            self._holdings.append(meter.Holding(stay.id, since, mean_bytes, max(sizes, default=None), sighting.util))
            if sighting.util is not None:
                stay.sampled_s += seen.now - since
                stay.util_seconds += sighting.util * (seen.now - since)
        if sizes:
            stay.peak_bytes = max(stay.peak_bytes or 0, *sizes)
        stay.seen, stay.mem_bytes, stay.sampled = seen.now, sighting.mem_bytes, stay.sampled or seen.sampled
        stay.uuid, stay.boot = stay.uuid or card.uuid, seen.boot
        if stay.ticks is None:
            stay.ticks = sighting.ticks
        # A name that could not be looked up, or a launcher that has since dropped root. What 0.1.2 named stays.
        named_by_old_tool = stay.who.owner is None and stay.who.user not in ("unknown", "root", str(stay.who.uid))
        if not named_by_old_tool and _certainty(sighting.who) > _certainty(stay.who):
            stay.who = sighting.who
        self._ledger.open.append(stay)

    def _end(self, stay: Stay, card: CardView, record: AccountingRecord | None) -> None:
        # A record may be of an earlier or a later process with the same pid.
        last_seen = stay.seen - stay.step_s
        if record and not (
            record.start <= last_seen + _RECORD_TOLERANCE_S and record.end >= stay.t0 - _RECORD_TOLERANCE_S
        ):
            record = None
        self.events.append(end_event(stay, self._seen.now, record))
        if card.records is not None:
            self._account(card, stay.pid, max(last_seen, stay.seen))

    def _account(self, card: CardView, pid: int, until: float) -> None:
        key = accounted_key(card.uuid, card.index, pid)
        self._ledger.accounted[key] = max(self._ledger.accounted.get(key, 0.0), until)

    def _count_if_unseen(self, card: CardView, record: AccountingRecord) -> None:
        """A process that began and ended between two ticks."""
        accounted = self._ledger.accounted.get(accounted_key(card.uuid, card.index, record.pid), 0.0)
        if record.start <= max(accounted + _RECORD_TOLERANCE_S, self._ledger.accounted_before):
            return
        # One that is still listed ended after the snapshot, and is dealt with as a sighting.
        if record.end >= self._seen.now - _RECORD_TOLERANCE_S and any(s.pid == record.pid for s in card.sightings):
            return
        self._account(card, record.pid, record.start)
        if not record.hidden:
            begin, identity = int(record.start), make_stay_id(record.start, card.index, record.pid)
            who = Who(evidence=UNSEEN)
            stay = Stay(card.index, record.pid, begin, begin, who, identity, card.uuid)
            self.events += [start_event(stay), end_event(stay, max(self._seen.now, record.end), record)]

    def _note_accounted(self, card: CardView) -> None:
        checkpoint, now = self._ledger, self._seen.now
        for sighting in card.sightings:
            self._account(card, sighting.pid, now)
        prefix = accounted_key(card.uuid, card.index, 0)[:-1]
        listed = {f"{prefix}{record.pid}" for record in card.records or ()}
        checkpoint.accounted = {
            key: until
            for key, until in checkpoint.accounted.items()
            if until > now - _ACCOUNTED_LIFE_S or key in listed or not key.startswith(prefix)
        }
