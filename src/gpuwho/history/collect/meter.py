"""Spreading the time between two ticks over minutes."""

from typing import NamedTuple

from gpuwho.history.store.checkpoint import Checkpoint, OpenMinute, Use
from gpuwho.history.store.records import Minute


class Holding(NamedTuple):
    """What one stay did from `since` up to the present tick."""

    stay_id: str
    since: float
    mean_bytes: float | None
    peak_bytes: int | None
    util: float | None


def close_minute(checkpoint: Checkpoint) -> list[Minute]:
    line, checkpoint.minute = checkpoint.minute_so_far(), None
    return [line] if line else []


def _add(minute: OpenMinute, holding: Holding, begin: float, end: float) -> None:
    begin = max(begin, holding.since)
    if end <= begin:
        return
    use = minute.uses.setdefault(holding.stay_id, Use(begin, 0.0))
    use.held_s += end - begin
    if holding.mean_bytes is not None:
        use.byte_seconds = (use.byte_seconds or 0) + holding.mean_bytes * (end - begin)
        use.peak_bytes = max(use.peak_bytes or 0, holding.peak_bytes or 0)
    if holding.util is not None:
        use.idle_s = (use.idle_s or 0) + (0 if holding.util else end - begin)


def advance(checkpoint: Checkpoint, begin: float, end: float, holdings: list[Holding]) -> list[Minute]:
    """Meter an observed stretch of time. Returns the minutes that it completes."""
    lines = []
    while begin < end:
        boundary = (begin // 60 + 1) * 60
        minute = checkpoint.minute = checkpoint.minute or OpenMinute(begin, begin, checkpoint.booted)
        minute.end = min(boundary, end)
        for holding in holdings:
            _add(minute, holding, begin, minute.end)
        begin = minute.end
        if begin == boundary:
            lines += close_minute(checkpoint)
    return lines
