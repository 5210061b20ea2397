"""A report's rows, for its text, JSON and CSV."""

import time
from collections import defaultdict
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from gpuwho.devices import Device
from gpuwho.history import Line
from gpuwho.history.query.amounts import GIB_HOUR, HOUR_MS, Amount, StayTotals, Use
from gpuwho.history.query.dimensions import COARSE, DIMENSIONS
from gpuwho.history.query.gaps import of_cards
from gpuwho.history.query.periods import local_edges
from gpuwho.history.query.servers import ServerHistory
from gpuwho.history.query.totals import Query
from gpuwho.history.store.records import Gap
from gpuwho.history.times import LAST_DAY

FIGURES = (
    *("gpu_hours", "avg_util", "peak_mem_mb", "jobs"),
    *("card_hours", "gib_hours", "idle_hours", "metered_hours", "guessed_hours"),
)
# What else names a card's row. These follow the figures, whose places in the CSV are fixed.
CARD_COLUMNS = ("server", "uuid", "model")
# The rows that are periods: the seconds between them within a day, and the form of their names.
_PERIODS = {"day": (86400, "%Y-%m-%d"), "hour": (3600, "%Y-%m-%d %H:00")}


class Grouping(Protocol):
    moments: set[int]
    """When anyone's group can change."""

    def at(self, user: str, account: str, moment: float) -> str | None: ...


class Report(NamedTuple):
    since: float
    until: float
    by: str
    file_count: int
    rows: list[Line]
    gaps: list[Gap]


def _figures(stays: StayTotals, amount: Amount) -> Line:
    return {
        "gpu_hours": round(stays.held_ms / HOUR_MS, 3),
        "avg_util": round(stays.util_ms / stays.rated_ms, 1) if stays.rated_ms else None,
        "peak_mem_mb": stays.peak_mib,
        "jobs": stays.count,
        "card_hours": round(amount.card_ms / HOUR_MS, 3),
        "gib_hours": round(amount.byte_minutes / GIB_HOUR, 6) if amount.metered_ms else None,
        "idle_hours": None if stays.idle_ms is None else round(stays.idle_ms / HOUR_MS, 6),
        "metered_hours": round(stays.metered_ms / HOUR_MS, 3),
        "guessed_hours": round(stays.guessed_ms / HOUR_MS, 6),
    }


def _edges(server: ServerHistory, since: float, until: float, now: float, step_s: int) -> list[float]:
    """A stay can be older than the log, so they reach a year further back."""
    begins = min(source.begins or now for source in server.sources)
    ends = max(now, *(source.observed_until or 0 for source in server.sources)) + 366 * 86400
    first, last = max(since, begins - 366 * 86400), min(until, ends, LAST_DAY - 3 * 86400)
    return [since, *(local_edges(first, last, step_s) if first < last else ()), until]


class _Sums:
    """By the values that name a row."""

    def __init__(self, by: str, query: Query, groups: Grouping | None) -> None:
        self._by, self._query, self._groups = by, query, groups
        self.stays: dict[tuple[Any, ...], StayTotals] = defaultdict(StayTotals)
        self.amounts: dict[tuple[Any, ...], Amount] = defaultdict(Amount)

    def _names(self, server: ServerHistory, value: Any, period_end: float) -> tuple[Any, ...]:
        if self._by in _PERIODS:
            return (time.strftime(_PERIODS[self._by][1], time.localtime(max(period_end - 1e-3, 0))),)
        if self._by == "server":
            return (server.name,)
        if self._by == "gpu":
            device = server.sources[0].server.devices.get(value[0] or "") or Device(*value)
            return None if device.index < 0 else device.index, server.name, device.id, device.model
        return value if isinstance(value, tuple) else (value,)

    def add(self, server: ServerHistory, since: float, until: float, now: float) -> Use:
        if self._groups:
            return self._add_by_group(server, since, until, self._groups)
        edges = _edges(server, since, until, now, _PERIODS[self._by][0]) if self._by in _PERIODS else [since, until]
        use = server.read(self._query, edges)
        for (period, value), totals in use.stays.items():
            if (earlier := self.stays.setdefault(self._names(server, value, edges[period + 1]), totals)) is not totals:
                earlier.add(totals)
        for (period, value, _), amount in use.amounts.items():
            if amount.card_ms or amount.byte_minutes:
                self.amounts[self._names(server, value, edges[period + 1])].add(amount)
        return use

    def _add_by_group(self, server: ServerHistory, since: float, until: float, groups: Grouping) -> Use:
        """A group's card-hours are the sum of its members', as on the bill, so that the groups add up."""
        edges = [since, *sorted(moment for moment in groups.moments if since < moment < until), until]
        use = server.read(self._query, edges)
        for (period, (user, account)), totals in use.stays.items():
            group = groups.at(user, account, edges[period])
            is_counted = period and group == groups.at(user, account, edges[period - 1])
            self.stays[group,].add(replace(totals, count=totals.begun) if is_counted else totals)
        by_path = self._query._replace(dimensions=attrgetter("owner", "device.share"), by_access=True)
        for (period, (user, share), path), amount in server.read(by_path, edges).amounts.items():
            if path and (amount.card_ms or amount.byte_minutes):
                weighted = replace(amount, card_ms=round(amount.card_ms * share))
                self.amounts[groups.at(user, path[1], edges[period]),].add(weighted)
        return use


def build_report(
    servers: list[ServerHistory],
    since: float,
    until: float,
    now: float,
    by: str,
    owners: frozenset[str] = frozenset(),
    gpus: frozenset[int] = frozenset(),
    groups: Grouping | None = None,
) -> Report:
    """`groups` is for a report by group."""
    columns, dimensions = DIMENSIONS[by]
    sums = _Sums(by, Query(dimensions, owners, is_coarse=by in COARSE, gpus=gpus), groups)
    gaps, file_count, stays, amounts = list[Gap](), 0, sums.stays, sums.amounts
    for server in servers:
        use = sums.add(server, since, until, now)
        gaps, file_count = gaps + use.gaps, file_count + use.file_count

    def order(names: tuple[Any, ...]) -> tuple[float, list[str]]:
        return 0 if by in _PERIODS else -stays[names].held_ms, list(map(str, names))

    rows = [
        dict(zip(columns, names, strict=False))
        | _figures(stays[names], amounts[names])
        | (dict(zip(CARD_COLUMNS, names[1:], strict=True)) if by == "gpu" else {})
        for names in sorted({*stays, *amounts}, key=order)
    ]
    return Report(since, until, by, file_count, rows, of_cards(gaps, gpus))
