"""Spreading the time between two ticks over minutes, and the lines of the usage files."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuwho.history import FORMAT_VERSION, Line
from gpuwho.history.store.checkpoint import Checkpoint, Minute, Use
from gpuwho.units import MIB

COLUMNS = ("id", "first_s", "held_s", "mean_mib", "peak_mib", "idle_s")


class Holding(NamedTuple):
    """What one stay did from `since` up to the present tick."""

    stay_id: str
    since: float
    mean_bytes: float | None
    peak_bytes: int | None
    util: float | None


def _brief(number: float, digits: int = 3) -> float:
    rounded = round(number, digits)
    return int(rounded) if rounded == int(rounded) else rounded


def _entry(stay_id: str, use: Use, minute_start: int) -> tuple[Any, ...]:
    mean_mib = None if use.byte_seconds is None else use.byte_seconds / use.held_s / MIB
    return (
        stay_id,
        _brief(use.first - minute_start),
        _brief(use.held_s),
        # Four figures: more would be noise, and noise does not compress.
        None if mean_mib is None else _brief(mean_mib, 0 if mean_mib >= 1000 else 3),
        None if use.peak_bytes is None else round(use.peak_bytes / MIB),
        None if use.idle_s is None else _brief(use.idle_s),
    )


def as_columns(entries: list[tuple[Any, ...]]) -> Line:
    """A list for each figure, not for each stay: most then repeat from minute to minute, and compress away."""
    return {name: [entry[position] for entry in entries] for position, name in enumerate(COLUMNS)}


def entries_of(line: Line) -> Iterator[tuple[Any, ...]]:
    """Each stay's figures, in the order of COLUMNS."""
    return zip(*[line[name] for name in COLUMNS], strict=True)


def minute_line(minute: Minute, boot: str | None) -> Line:
    start = int(minute.begin // 60 * 60)
    return {
        "v": FORMAT_VERSION,
        "ev": "minute",
        "t": start,
        "from": _brief(minute.begin - start),
        "to": _brief(minute.end - start),
        "boot": boot,
        "booted": None if minute.booted is None else round(minute.booted, 1),
        **as_columns([_entry(stay_id, use, start) for stay_id, use in minute.uses.items()]),
    }


def minute_identity(line: Line) -> tuple[object, ...]:
    """The same for a minute in progress and for the line that it later becomes."""
    return line["t"], line["from"], line.get("booted")


def gap_line(since: float, until: float, reason: str, gpu: int | None = None) -> Line:
    where = {} if gpu is None else {"gpu": gpu}
    return {"v": FORMAT_VERSION, "ev": "gap", "t": _brief(until), "since": _brief(since), "reason": reason} | where


def close_minute(checkpoint: Checkpoint) -> list[Line]:
    minute, checkpoint.minute = checkpoint.minute, None
    return [minute_line(minute, checkpoint.boot)] if minute else []


def _add(minute: Minute, holding: Holding, begin: float, end: float) -> None:
    begin = max(begin, holding.since)
    if end <= begin:
        return
    use = minute.uses.setdefault(holding.stay_id, Use(begin))
    use.held_s += end - begin
    if holding.mean_bytes is not None:
        use.byte_seconds = (use.byte_seconds or 0) + holding.mean_bytes * (end - begin)
        use.peak_bytes = max(use.peak_bytes or 0, holding.peak_bytes or 0)
    if holding.util is not None:
        use.idle_s = (use.idle_s or 0) + (0 if holding.util else end - begin)


def advance(checkpoint: Checkpoint, begin: float, end: float, holdings: list[Holding]) -> list[Line]:
    """Meter an observed stretch of time. Returns the minutes that it completes."""
    lines = []
    while begin < end:
        boundary = (begin // 60 + 1) * 60
        minute = checkpoint.minute = checkpoint.minute or Minute(begin, begin, checkpoint.booted)
        minute.end = min(boundary, end)
        for holding in holdings:
            _add(minute, holding, begin, minute.end)
        begin = minute.end
        if begin == boundary:
            lines += close_minute(checkpoint)
    return lines
