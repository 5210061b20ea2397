"""From a checkpoint and what a tick saw, to the next checkpoint and the lines to write. No clock, no files."""

from gpuwho.history import Line
from gpuwho.history.collect import accounted, energy, meter
from gpuwho.history.collect.events import end_event, start_event
from gpuwho.history.collect.observation import AccountingRecord, Listing, Observation, Sighting
from gpuwho.history.store.checkpoint import WHOLE_SERVER, Checkpoint, OpenGap, OpenStay, brief
from gpuwho.history.store.event_files import make_stay_id
from gpuwho.history.store.records import UNSEEN, Gap, Hold, Minute, Who
from gpuwho.procs.clock import step_between

# 0.1.2 knew a process by its start time in epoch seconds, which drifts with the clock.
_PST_TOLERANCE_S = 5
# A card that has dropped off the list may come back. After this long it is gone, whatever lives on of its processes.
_UNLISTED_PATIENCE_S = 600.0
# The driver forgets a process's work after this long, so a slower tick cannot vouch that there was none.
_ACTIVITY_MEMORY_S = 14.0


def _is_same_process(stay: OpenStay, sighting: Sighting) -> bool:
    if stay.ticks is not None and sighting.ticks is not None:
        return stay.ticks == sighting.ticks
    return not stay.pst or not sighting.pst or abs(stay.pst + stay.step_s - sighting.pst) <= _PST_TOLERANCE_S


def _certainty(who: Who) -> int:
    if who.owner in (None, "unknown"):
        return int(who.uid >= 0)
    return 2 if who.guess else 3 if who.owner.isdigit() or who.owner == "root" else 4


def _fills(who: Who, hold: Hold) -> bool:
    is_holders = who.owner == hold.owner or (hold.job is not None and who.job == hold.job)
    return is_holders and hold.slice in (None, who.slice)


class Tick:
    """Updates `checkpoint` in place, and leaves what is to be written in `events` and `usage`.

    A `card` is a device's id, or its index as text where the id has never been known.
    """

    def __init__(self, checkpoint: Checkpoint, seen: Observation) -> None:
        self._checkpoint, self._seen = checkpoint, seen
        self.events: list[Line] = []
        self.usage: list[Minute | Gap] = []
        self._holdings: list[meter.Holding] = []
        self._empty_holds: list[Hold] = []
        self._idle_watts: float | None = None
        self._energies_before, self._holds_before = checkpoint.energies_mj, checkpoint.holds
        checkpoint.energies_mj, checkpoint.holds = {}, []

        checkpoint.devices = {stay.uuid: stay.gpu for stay in checkpoint.open if stay.uuid} | checkpoint.devices
        self._follow_clock()
        if seen.trouble:
            self._open_gap(WHOLE_SERVER, seen.trouble)
            return
        self._observed_from = self._close_server_gap()
        cards = self._identify_cards()
        stays: dict[str, list[OpenStay]] = {card: [] for card in [*cards.values(), *checkpoint.devices]}
        stays |= {card: [] for card in checkpoint.gaps}
        for stay in checkpoint.open:
            stays.setdefault(stay.uuid or cards.get(stay.gpu, str(stay.gpu)), []).append(stay)
        checkpoint.open = []
        for listing in seen.listings:
            card = cards[listing.device.index]
            self._look_at(card, listing, stays.pop(card, []))
        for card, unplaced in stays.items():
            self._miss(card, unplaced)
        accounted.forget_old_pids(checkpoint, seen.now)
        self.usage += meter.advance(
            checkpoint, self._observed_from, seen.now, self._holdings, self._empty_holds, self._idle_watts
        )
        checkpoint.observed_until, checkpoint.allowance_s = seen.now, seen.allowance_s

    def _follow_clock(self) -> None:
        checkpoint, seen = self._checkpoint, self._seen
        rebooted = None not in (checkpoint.boot, seen.boot) and checkpoint.boot != seen.boot
        if rebooted or step_between(checkpoint.booted, seen.booted):
            self.usage += meter.close_minute(checkpoint)
        if rebooted:
            self._open_gap(WHOLE_SERVER, "the machine restarted")
        checkpoint.follow_clock(seen.boot, seen.booted)

        stays, checkpoint.open = checkpoint.open, []
        for stay in stays:
            if None in (stay.boot, seen.boot) or stay.boot == seen.boot:
                stay.follow_clock(seen.booted)
                checkpoint.open.append(stay)
            else:
                stay.sampled = False
                self.events.append(end_event(stay, seen.now))

    def _open_gap(self, card: str, reason: str, index: int | None = None) -> OpenGap:
        since = min(self._checkpoint.observed_until or self._seen.now, self._seen.now)
        return self._checkpoint.gaps.setdefault(card, OpenGap(since, reason, index))

    def _close_gap(self, card: str) -> bool:
        if gap := self._checkpoint.gaps.pop(card, None):
            uuid = card if card in self._checkpoint.devices else None
            self.usage.append(Gap(brief(max(gap.since, 0)), brief(self._seen.now), gap.reason, gap.gpu, uuid))
        return bool(gap)

    def _close_server_gap(self) -> float:
        """Returns the time from which this tick can vouch for what it saw."""
        checkpoint, now = self._checkpoint, self._seen.now
        before = now if checkpoint.observed_until is None else checkpoint.observed_until
        if now - before > checkpoint.allowance_s:
            self._open_gap(WHOLE_SERVER, "the collector was not running")
        if WHOLE_SERVER in checkpoint.gaps or before > now:
            self.usage += meter.close_minute(checkpoint)
        return now if self._close_gap(WHOLE_SERVER) else min(before, now)

    def _identify_cards(self) -> dict[int, str]:
        """The card at each index. A lost one has no id to give, and is taken for the missing one that was there."""
        checkpoint, devices = self._checkpoint, [listing.device for listing in self._seen.listings]
        listed = {device.id: device.index for device in devices if device.id}
        missing = {index: card for card, index in checkpoint.devices.items() if card not in listed}
        cards = {device.index: device.id or missing.get(device.index, str(device.index)) for device in devices}
        checkpoint.devices |= listed
        for index, card in cards.items():
            if gap := checkpoint.gaps.pop(str(index), None):
                checkpoint.gaps.setdefault(card, gap)
        return cards

    def _miss(self, card: str, stays: list[OpenStay]) -> None:
        """A card that has dropped off the list. Its time is a gap until it comes back or is known to be gone."""
        checkpoint, seen = self._checkpoint, self._seen
        is_new = card not in checkpoint.gaps
        index = checkpoint.devices.get(card, stays[0].gpu if stays else None)
        gap = self._open_gap(card, "the driver no longer lists it", index)
        may_be_listed = any(listing.trouble and not listing.device.id for listing in seen.listings)
        may_be_in_use = any(stay.id not in seen.exited for stay in stays)
        # A list with no cards at all is more likely a blind driver than an empty server.
        is_overdue = seen.listings and seen.now - gap.since > _UNLISTED_PATIENCE_S
        if (may_be_listed or may_be_in_use) and not is_overdue:
            checkpoint.open += stays
            return
        if is_new and self._observed_from == seen.now:
            del checkpoint.gaps[card]  # the whole server's gap covers it
        self._close_gap(card)
        self.events += [end_event(stay, seen.now) for stay in stays]
        checkpoint.devices.pop(card, None)

    def _look_at(self, card: str, listing: Listing, stays: list[OpenStay]) -> None:
        checkpoint, now, observed_from = self._checkpoint, self._seen.now, self._observed_from
        if listing.trouble:
            self._open_gap(card, listing.trouble, listing.device.index)
            checkpoint.open += stays
            return
        if self._close_gap(card):
            observed_from = now

        newcomers = {sighting.pid: sighting for sighting in listing.sightings}
        records = {record.pid: record for record in listing.records or ()}
        if listing.records is not None:
            accounted.follow_clock(checkpoint, card, listing.records, observed_from)
        watts = energy.mean_watts(self._energies_before.get(card), listing.energy_mj, now - observed_from)
        if watts is None and observed_from < now:
            watts = listing.power_w
        shares, stayed = energy.shares(listing) if watts is not None else {}, list[OpenStay]()
        for stay in stays:
            sighting = newcomers.get(stay.pid)
            if sighting and _is_same_process(stay, sighting):
                own_watts = None if watts is None else watts * shares[stay.pid]
                self._carry_on(stay, listing, newcomers.pop(stay.pid), max(observed_from, stay.seen), own_watts)
                stayed.append(stay)
            else:
                self._end(stay, card, listing, records.get(stay.pid))
        if watts is not None:
            self._idle_watts = (self._idle_watts or 0) + watts * max(1 - sum(shares[stay.pid] for stay in stayed), 0)
        if listing.energy_mj is not None:
            checkpoint.energies_mj[card] = listing.energy_mj
        checkpoint.holds += listing.holds
        for hold in listing.holds if observed_from < now else ():
            if hold in self._holds_before and not any(_fills(stay.who, hold) for stay in stayed):
                self._empty_holds.append(hold)
        for record in records.values():
            self._count_if_unseen(card, listing, record)
        for sighting in newcomers.values():
            if not sighting.hidden:
                self._begin(listing, sighting)
        for sighting in listing.sightings if listing.records is not None else ():
            accounted.note_seen(checkpoint, card, sighting.pid, now)

    def _begin(self, listing: Listing, sighting: Sighting) -> None:
        now, index, pid = self._seen.now, listing.device.index, sighting.pid
        stay = OpenStay(index, pid, sighting.pst, int(now), sighting.who, make_stay_id(now, index, pid))
        stay.booted = self._seen.booted
        self._carry_on(stay, listing, sighting, now)
        self.events.append(start_event(stay))

    def _carry_on(
        self, stay: OpenStay, listing: Listing, sighting: Sighting, since: float, watts: float | None = None
    ) -> None:
        seen = self._seen
        sizes = [size for size in (stay.mem_bytes, sighting.mem_bytes) if size is not None]
        if since < seen.now:
            mean_bytes = sum(sizes) / len(sizes) if sizes else None
            peak_bytes = max(sizes, default=None)
            self._holdings.append(meter.Holding(stay.id, since, mean_bytes, peak_bytes, sighting.util, watts))
            if sighting.util is not None:
                stay.sampled_s += seen.now - since
                stay.util_seconds += sighting.util * (seen.now - since)
        elif stay.latest > stay.seen:
            stay.latest += seen.now - stay.seen  # unobserved time is counted on the clock from before it went back
        is_idle = sighting.util == 0 and not listing.has_unnamed_work and 0 < seen.now - since <= _ACTIVITY_MEMORY_S
        stay.idle_s = stay.idle_s + seen.now - since if is_idle else 0.0
        if sizes:
            stay.peak_bytes = max(stay.peak_bytes or 0, *sizes)
        stay.seen, stay.mem_bytes, stay.sampled = seen.now, sighting.mem_bytes, stay.sampled or seen.sampled
        stay.uuid, stay.boot = stay.uuid or listing.device.id, seen.boot
        if stay.ticks is None:
            stay.ticks = sighting.ticks
        # A name that could not be looked up, or a launcher that has since dropped root. What 0.1.2 named stays.
        named_by_old_tool = stay.who.owner is None and stay.who.user not in ("", "unknown", "root", str(stay.who.uid))
        if not named_by_old_tool and _certainty(sighting.who) > _certainty(stay.who):
            stay.who = sighting.who
        elif stay.who.job == sighting.who.job:
            stay.who.account = stay.who.account or sighting.who.account
        self._checkpoint.open.append(stay)

    def _end(self, stay: OpenStay, card: str, listing: Listing, record: AccountingRecord | None) -> None:
        # A record may be of an earlier or a later process with the same pid, or of this one before it was parked.
        last_seen, slack_s = stay.seen - stay.step_s, accounted.TOLERANCE_S
        if record and record.start <= last_seen + slack_s and record.end >= max(stay.t0, last_seen) - slack_s:
            accounted.note_record(self._checkpoint, card, record, stay.t0)
        else:
            record = None
            if listing.records is not None:
                accounted.note_seen(self._checkpoint, card, stay.pid, max(last_seen, stay.seen))
        self.events.append(end_event(stay, self._seen.now, record))

    def _count_if_unseen(self, card: str, listing: Listing, record: AccountingRecord) -> None:
        """A process that began and ended between two ticks."""
        now, device = self._seen.now, listing.device
        if accounted.is_dealt_with(self._checkpoint, card, record):
            return
        # One that is still listed ended after the snapshot, and is dealt with as a sighting.
        if record.end >= now - accounted.TOLERANCE_S and any(each.pid == record.pid for each in listing.sightings):
            return
        accounted.note_record(self._checkpoint, card, record)
        # One that begins in the future is from before the clock went back, and may be that of a stay we saw.
        if not record.hidden and record.start <= now + accounted.TOLERANCE_S:
            begin, stay_id = int(record.start), make_stay_id(record.start, device.index, record.pid)
            stay = OpenStay(device.index, record.pid, begin, begin, Who(evidence=UNSEEN), stay_id, device.id)
            self.events += [start_event(stay), end_event(stay, max(now, record.end), record)]
