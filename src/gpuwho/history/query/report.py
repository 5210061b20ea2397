"""A report's rows, for its text, JSON and CSV."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any, NamedTuple

from gpuwho.devices import Device
from gpuwho.history import Line
from gpuwho.history.query.amounts import GIB_HOUR, HOUR_MS, Amount, StayTotals
from gpuwho.history.query.dimensions import COARSE, DIMENSIONS
from gpuwho.history.query.periods import midnight
from gpuwho.history.query.servers import ServerHistory
from gpuwho.history.query.totals import Query
from gpuwho.history.store.records import Gap

FIGURES = (
    *("gpu_hours", "avg_util", "peak_mem_mb", "jobs"),
    *("card_hours", "gib_hours", "idle_hours", "metered_hours", "guessed_hours"),
)
# What else names a card's row. These follow the figures, whose places in the CSV are fixed.
CARD_COLUMNS = ("server", "uuid", "model")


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


def _midnights(server: ServerHistory, since: float, until: float, now: float) -> list[float]:
    """Local midnights inside the window. A stay can be older than the log, so they reach a year further back."""
    begins = min(source.begins or now for source in server.sources)
    ends = max(now, *(source.observed_until or 0 for source in server.sources)) + 366 * 86400
    first, last = date.fromtimestamp(max(since, begins - 366 * 86400)), date.fromtimestamp(min(until, ends))
    days = (first + timedelta(count) for count in range(1, (last - first).days + 1))
    return [moment for moment in map(midnight, days) if since < moment < until]


def _names(value: Any, server: ServerHistory) -> tuple[Any, ...]:
    if not isinstance(value, Device):
        return value if isinstance(value, tuple) else (value,)
    device = server.sources[0].server.devices.get(value.id or "", value)
    return None if device.index < 0 else device.index, server.name, device.id, device.model


def build_report(
    servers: list[ServerHistory], since: float, until: float, now: float, by: str, owners: frozenset[str] = frozenset()
) -> Report:
    columns, dimensions = DIMENSIONS[by]
    stays: dict[tuple[Any, ...], StayTotals] = defaultdict(StayTotals)
    amounts: dict[tuple[Any, ...], Amount] = defaultdict(Amount)
    gaps, file_count = list[Gap](), 0
    for server in servers:
        edges = [since, *(_midnights(server, since, until, now) if by == "day" else ()), until]
        days = [date.fromtimestamp(max(edge - 1e-3, 0)).isoformat() for edge in edges[1:]]
        use = server.read(Query(dimensions, owners, is_coarse=by in COARSE), edges)
        for (period, value), totals in use.stays.items():
            if (
                earlier := stays.setdefault(_names(days[period] if by == "day" else value, server), totals)
            ) is not totals:
                earlier.add(totals)
        for (period, value, _), amount in use.amounts.items():
            amounts[_names(days[period] if by == "day" else value, server)].add(amount)
        gaps, file_count = gaps + use.gaps, file_count + use.file_count

    def order(names: tuple[Any, ...]) -> tuple[float, list[str]]:
        return 0 if by == "day" else -stays[names].held_ms, list(map(str, names))

    rows = [
        dict(zip(columns, names, strict=False))
        | _figures(stays[names], amounts[names])
        | (dict(zip(CARD_COLUMNS, names[1:], strict=True)) if by == "gpu" else {})
        for names in sorted({*stays, *amounts}, key=order)
    ]
    return Report(since, until, by, file_count, rows, gaps)
