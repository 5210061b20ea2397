"""A server's history as its state directory has it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from functools import cached_property

from gpuwho.history import Line, Warn
from gpuwho.history.collect import meter
from gpuwho.history.collect.tracker import UNSEEN
from gpuwho.history.query.amounts import ACCESS_PATHS, Amounts, Holder, Record, Span
from gpuwho.history.query.dimensions import owner_of
from gpuwho.history.query.gaps import Gap, ongoing_gaps
from gpuwho.history.query.minutes import card_uses, runs
from gpuwho.history.query.stays import IntervalReader
from gpuwho.history.query.usage_totals import Tallies
from gpuwho.history.store import usage_files
from gpuwho.history.store.checkpoint import load_checkpoint_if_sound
from gpuwho.history.store.lines import collection_paused
from gpuwho.history.store.months import USAGE, list_files, month_of
from gpuwho.history.store.server_file import NAME_LIMIT, first_event, load_server
from gpuwho.history.times import LATEST
from gpuwho.procs.clock import step_between
from gpuwho.units import MIB

# A stay's times in the event log and in the usage files differ by however far the clock was stepped.
_CLOCK_SLACK_S = 7 * 86400
_MISSING = "its usage records are missing or damaged"


def holder_of(who: Line) -> Holder:
    access, uuid = who.get("access"), who.get("uuid")
    return Holder(
        owner_of(who)[:NAME_LIMIT],
        access if access in ACCESS_PATHS else "unknown",
        bool(who.get("guess")),
        uuid[:96] if type(uuid) is str else "",
        who["gpu"],
    )


def _is_stepped(before: Line, line: Line) -> bool:
    """Whether the clock may have jumped between these lines. A gap does not say what its clock was."""
    return before.get("boot") == line.get("boot") and step_between(before.get("booted"), line.get("booted")) != 0


class Folder:
    def __init__(self, state_dir: str, now: float, warn: Warn) -> None:
        self.state_dir: str | None = state_dir
        self._path, self._now, self._warn = state_dir, now, warn
        # Before the files, so that whatever it has moved out of the state by now is in them.
        self.checkpoint = checkpoint = load_checkpoint_if_sound(state_dir, warn)
        self.months = dict(usage_files.by_month(list_files(state_dir, USAGE)))
        self.server = load_server(state_dir, checkpoint.server_id if checkpoint else None, warn)
        self.observed_until = checkpoint.observed_until if checkpoint else None
        self.in_progress = (
            meter.minute_line(checkpoint.minute, checkpoint.boot) if checkpoint and checkpoint.minute else None
        )
        if self.in_progress:
            self.months.setdefault(month_of(self.in_progress["t"]), [])
        self.begins = self._first_minute()
        self._last_sign = self.observed_until or 0.0

    @cached_property
    def _metered_from(self) -> float:
        lines = (line for month in sorted(self.months) for line in self.lines(month, lambda _: None))
        return next((line["t"] + line["from"] for line in lines if line["ev"] == "minute"), float("inf"))

    def _first_minute(self) -> float | None:
        event = first_event(self._path)
        first = min(self._metered_from, event["t"] if event else float("inf"))
        return None if first == float("inf") else max(first, 0) // 60 * 60

    def lines(self, month: str, warn: Warn | None = None) -> Iterator[Line]:
        """Its minutes and gaps in the order written, and last the minute in progress, unless that is filed by now."""
        pending = self.in_progress if self.in_progress and month_of(self.in_progress["t"]) == month else None
        for line in usage_files.read_month(self.months[month], warn or self._warn):
            if pending and line["t"] == pending["t"] and line["ev"] == "minute":
                pending = None if meter.minute_identity(line) == meter.minute_identity(pending) else pending
            yield line
        if pending:
            yield pending

    def stays(self, since: float, until: float, with_holders: bool = True) -> tuple[dict[str, Holder], list[Span]]:
        """Whose each stay of about that time is, and those parts of them that have no memory records."""
        no_usage, earliest = Tallies(self._path, [], None, self._warn, None), since - _CLOCK_SLACK_S
        reader = IntervalReader(self._path, earliest, self._now, self.checkpoint, no_usage, self._warn, None)
        uuids = {stay.id: stay.uuid for stay in self.checkpoint.open} if self.checkpoint else {}
        holders: dict[str, Holder] = {}
        alike: dict[Holder, Holder] = {}
        spans = []
        for begin, end, who, outcome in (interval for batch in reader.batches() for interval in batch):
            if end < earliest or begin > until + _CLOCK_SLACK_S:
                continue
            stay_id = outcome.get("id")
            holder = holder_of({"uuid": uuids[stay_id], **who} if stay_id in uuids else who)
            holder = alike.setdefault(holder, holder)
            unmetered_until = end
            if stay_id and who.get("evidence") != UNSEEN:
                unmetered_until = min(end, self._metered_from)
                self._last_sign = max(self._last_sign, end if "ev" in outcome else 0)
                if with_holders:
                    holders[stay_id] = holder
            first = int(max(begin, self.begins or 0))
            if max(first, since) < min(int(unmetered_until), until) and unmetered_until - begin >= 1:
                spans.append(Span(holder, who["pid"], first, int(unmetered_until)))
        return holders, spans

    def open_stays(self) -> dict[str, list[object]]:
        """When each began, and whose it is for now."""
        return {
            stay.id: [
                stay.t0 - 60 + min(int(stay.step_s), 0),
                *holder_of(stay.who.to_line() | {"gpu": stay.gpu, "uuid": stay.uuid}),
            ]
            for stay in (self.checkpoint.open if self.checkpoint else ())
        }

    def _lines_about(self, since: float, until: float) -> Iterator[Line]:
        first, last = month_of(since), month_of(min(until, LATEST) - 1)
        # A gap is filed under the month of its end, so a later month can reach back into the window.
        later = sorted(month for month in self.months if month > last)[:1]
        for month in [month for month in sorted(self.months) if first <= month <= last] + later:
            for line in self.lines(month):
                yield line
                if month > last and line["t"] > until + 3600:
                    return

    def _minutes(self, since: float, until: float, gaps: list[Gap]) -> Iterator[Line]:
        """Fills in `gaps`. Every observed minute has a line, so time with neither a line nor a gap was lost."""
        reached = max(since, self._metered_from)
        before: Line = {}
        for line in self._lines_about(since, until):
            if line["ev"] == "minute":
                begin, end = line["t"] + line["from"], line["t"] + line["to"]
                yield line
            else:
                gaps.append(Gap.from_line(line))
                begin, end = (reached, reached) if "gpu" in line else (line["since"], line["t"])
            if begin > reached + 60 and not _is_stepped(before, line):
                gaps.append(Gap(reached, begin, _MISSING, None))
            reached, before = end if end > reached else reached, line if "booted" in line else before
        gaps += ongoing_gaps(self.checkpoint, self._now) if self.checkpoint else ()
        if (end := min(self._last_sign, until)) > reached + 60:
            gaps.append(Gap(reached, end, _MISSING, None))

    def gaps_since(self, since: float) -> list[Gap]:
        gaps: list[Gap] = []
        deque(self._minutes(since, LATEST, gaps), 0)
        return [gap for gap in gaps if gap.until > since]

    def read(self, edges: list[int]) -> Record:
        models = {device.uuid: device.name for device in self.server.gpus}
        amounts, gaps = Amounts(), list[Gap]()
        with collection_paused():
            holders, spans = self.stays(edges[0], edges[-1])
            for run in runs(self._minutes(edges[0], edges[-1], gaps), edges):
                period, count = bisect_right(edges, run[0]["t"]) - 1, len(run)
                for holder, times, byte_minutes, peak_mib, _ in card_uses(run, holders):
                    for access, time in times.items():
                        amount = amounts[period, holder.user, access, models.get(holder.uuid, "")]
                        amount.card_ms += time.card_ms * count
                        amount.metered_ms += time.metered_ms * count
                        amount.guessed_ms += time.guessed_ms * count
                        if access in byte_minutes:
                            amount.byte_minutes += sum(byte_minutes[access])
                            amount.peak_bytes = max(amount.peak_bytes, int(max(peak_mib[access]) * MIB))
        return Record(amounts, spans, gaps)
