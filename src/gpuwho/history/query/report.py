"""The one aggregation behind a report's text, JSON and CSV."""

import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from datetime import date, timedelta
from typing import Any, NamedTuple

from gpuwho.history import Line, Warn
from gpuwho.history.query.dimensions import GROUPINGS, owner_of
from gpuwho.history.query.gaps import Gap, ongoing_gaps, unobserved_s
from gpuwho.history.query.stays import Interval, IntervalReader
from gpuwho.history.query.usage_totals import Tallies, Tally
from gpuwho.history.store.checkpoint import load_checkpoint_if_sound
from gpuwho.history.store.lines import collection_paused
from gpuwho.history.store.months import list_files

FIGURES = (
    *("gpu_hours", "avg_util", "peak_mem_mb", "jobs"),
    *("card_hours", "gib_hours", "idle_hours", "metered_hours", "guessed_hours"),
)
_NUMBERS = (int, float)


class Query(NamedTuple):
    since: float
    until: float
    by: str = "user"
    owners: frozenset[str] = frozenset()


class Stretch(NamedTuple):
    """A state directory, and the part of the window that is taken from it."""

    state_dir: str
    since: float
    until: float


class Report(NamedTuple):
    query: Query
    file_count: int
    rows: list[Line]
    gaps: list[Gap]

    @property
    def unobserved_s(self) -> float:
        """The time for which some or all of the GPUs went unobserved."""
        return unobserved_s(self.gaps)


def _unite(spans: "array[float]", begin: float, end: float) -> None:
    """Add a span to sorted, disjoint ones, kept flat: begin, end, begin, end."""
    low, high = bisect_left(spans, begin), bisect_right(spans, end)
    spans[low:high] = array("d", (begin, end)[low % 2 : 2 - high % 2])


def _length(spans: "array[float]") -> float:
    return sum(map(float.__sub__, spans[1::2], spans[::2]))


def _hours(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds / 3600, 6)


class _Row:
    __slots__ = ("held_s", "jobs", "util_seconds", "rated_s", "peak_mib", "guessed_s", "cards", "usage")

    def __init__(self) -> None:
        self.held_s = self.util_seconds = self.rated_s = self.guessed_s = 0.0
        self.jobs = 0
        self.peak_mib: float | None = None
        self.cards: dict[object, array[float]] = {}
        self.usage = Tally()

    def merge(self, other: "_Row") -> None:
        """Takes in the row of another server, whose cards are others."""
        for name in ("held_s", "jobs", "util_seconds", "rated_s", "guessed_s"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.peak_mib = max((peak for peak in (self.peak_mib, other.peak_mib) if peak is not None), default=None)
        self.cards |= {object(): spans for spans in other.cards.values()}
        self.usage.add(other.usage.metered_s, other.usage.mib_seconds, other.usage.idle_s)

    def figures(self) -> Line:
        mib_seconds = self.usage.mib_seconds
        return {
            "gpu_hours": round(self.held_s / 3600, 3),
            "avg_util": round(self.util_seconds / self.rated_s, 1) if self.rated_s else None,
            "peak_mem_mb": self.peak_mib,
            "jobs": self.jobs,
            "card_hours": round(sum(map(_length, self.cards.values())) / 3600, 3),
            "gib_hours": _hours(None if mib_seconds is None else mib_seconds / 1024),
            "idle_hours": _hours(self.usage.idle_s),
            "metered_hours": round(self.usage.metered_s / 3600, 3),
            "guessed_hours": _hours(self.guessed_s),
        }


class _Aggregation:
    def __init__(self, query: Query, edges: list[float], tallies: Tallies) -> None:
        self._query, self._edges, self._tallies = query, edges, tallies
        self._group_of = GROUPINGS[query.by][1]
        self._periods: list[dict[Any, _Row]] = [{} for _ in edges[1:]]

    def add(self, intervals: list[Interval]) -> None:
        by_stay, last_seen, owners = self._tallies.by_stay, self._tallies.last_seen, self._query.owners
        wanted = [interval for interval in intervals if owner_of(interval[2]) in owners] if owners else intervals
        if len(self._periods) == 1:
            self._add_spans(0, wanted)
        else:
            for interval in wanted:
                first, last = bisect_right(self._edges, interval[0]), bisect_right(self._edges, interval[1])
                for period in range(max(first - 1, 0), min(max(first, last), len(self._periods))):
                    self._add_spans(period, [interval])
        for _, _, who, outcome in intervals if last_seen else ():
            last_seen.pop(outcome.get("id", ""), None)
            self._add_usage(who, by_stay.pop(outcome.get("id", ""), {}))

    def _add_spans(self, period: int, intervals: list[Interval]) -> None:
        # This loop runs once a job, so it avoids calls where it can.
        rows, group_of, since, until = self._periods[period], self._group_of, *self._edges[period : period + 2]
        for whole_begin, whole_end, who, outcome in intervals:
            begin = whole_begin if whole_begin > since else since
            end = whole_end if whole_end < until else until
            if end <= begin:
                # A job seen only once lasts no time, but is a job.
                if not (whole_end <= whole_begin and since <= whole_begin < until):
                    continue
                end = begin
            group = group_of(who)
            row = rows.get(group) or rows.setdefault(group, _Row())
            held_s = end - begin
            row.held_s += held_s
            row.jobs += 1
            if who.get("guess"):
                row.guessed_s += held_s or 0.01
            util, peak_mib = outcome.get("avg_util"), outcome.get("max_mem_mb")
            if type(util) in _NUMBERS and 0 <= util <= 100:  # type: ignore[operator]
                row.util_seconds += util * held_s  # type: ignore[operator]
                row.rated_s += held_s
            if type(peak_mib) in _NUMBERS and (row.peak_mib or -1) < peak_mib < 1e12:  # type: ignore[operator]
                row.peak_mib = peak_mib
            spans = row.cards.get(who["gpu"])
            if spans is None:
                row.cards[who["gpu"]] = array("d", (begin, end))
            elif begin > spans[-1]:
                spans.append(begin)
                spans.append(end)
            elif begin >= spans[-2]:
                if end > spans[-1]:
                    spans[-1] = end
            else:
                _unite(spans, begin, end)

    def _add_usage(self, who: Line, periods: dict[int, Tally]) -> None:
        if periods and (not self._query.owners or owner_of(who) in self._query.owners):
            for period, tally in periods.items():
                row = self._periods[period].setdefault(self._group_of(who), _Row())
                row.usage.add(tally.metered_s, tally.mib_seconds, tally.idle_s)

    def finish(self) -> dict[tuple[Any, ...], _Row]:
        # Usage whose job is in no log and no state is still usage, unless it is only the minute
        # that was in progress when everything was pruned.
        for periods in self._tallies.by_stay.values():
            if sum(tally.metered_s for tally in periods.values()) >= 60:
                self._add_usage({}, periods)
        rows = {}
        for period, groups in enumerate(self._periods):
            for group, row in groups.items():
                names = group if isinstance(group, tuple) else (group,)
                if self._query.by == "day":
                    names = (date.fromtimestamp(self._edges[period + 1] - 1e-3).isoformat(),)
                rows[names] = row
        return rows


def _midnights(state_dir: str, query: Query, now: float) -> list[float]:
    """Local midnights inside the window. A job can be older than the log, so they reach a year further back."""
    months = [file.month for file in list_files(state_dir)]
    first_logged = date.fromisoformat(f"{max(months[0], '1971-01')}-01") if months else date.fromtimestamp(now)
    last_logged = date.fromisoformat(f"{min(months[-1], '9998-01')}-01") if months else first_logged
    day = max(date.fromtimestamp(query.since), first_logged - timedelta(366))
    last = min(date.fromtimestamp(query.until), max(date.fromtimestamp(now), last_logged + timedelta(32)))
    days = (day + timedelta(count) for count in range(1, (last - day).days + 2))
    return [moment for day in days if query.since < (moment := time.mktime(day.timetuple())) < query.until]


def _read(
    state_dir: str, query: Query, now: float, warn: Warn, progress: Callable[[float], None]
) -> tuple[dict[tuple[Any, ...], _Row], int, list[Gap]]:
    checkpoint, read_bytes = load_checkpoint_if_sound(state_dir, warn), 0

    def count(more_bytes: int) -> None:
        nonlocal read_bytes
        read_bytes += more_bytes
        progress(min(read_bytes / (tallies.size_bytes + reader.size_bytes + 1), 1))

    edges = [query.since, *(_midnights(state_dir, query, now) if query.by == "day" else ()), query.until]
    tallies = Tallies(state_dir, edges, checkpoint, warn, count)
    reader = IntervalReader(state_dir, query.since, now, checkpoint, tallies, warn, count)
    aggregation = _Aggregation(query, edges, tallies)
    with collection_paused():
        for intervals in reader.batches():
            aggregation.add(intervals)
    for gap in ongoing_gaps(checkpoint, now) if checkpoint else ():
        tallies.add_gap(gap)
    return aggregation.finish(), reader.file_count, tallies.gaps


def build_report(
    stretches: list[Stretch], query: Query, now: float, warn: Warn, progress: Callable[[float], None] = lambda _: None
) -> Report:
    """`progress` is told the share of a directory's files that has been read."""
    merged: dict[tuple[Any, ...], _Row] = {}
    gaps: list[Gap] = []
    file_count = 0
    for state_dir, since, until in stretches:
        found, more_files, more_gaps = _read(state_dir, query._replace(since=since, until=until), now, warn, progress)
        for names, row in found.items():
            if (earlier := merged.setdefault(names, row)) is not row:
                earlier.merge(row)
        file_count, gaps = file_count + more_files, gaps + more_gaps

    def order(names: tuple[Any, ...]) -> tuple[float, list[str]]:
        return 0 if query.by == "day" else -merged[names].held_s, list(map(str, names))

    columns = GROUPINGS[query.by][0]
    rows = [dict(zip(columns, names, strict=False)) | merged[names].figures() for names in sorted(merged, key=order)]
    return Report(query, file_count, rows, gaps)
