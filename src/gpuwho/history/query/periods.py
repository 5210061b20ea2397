"""The window of time that a report covers."""

import re
from datetime import date, datetime, time, timedelta
from itertools import pairwise

from gpuwho.errors import InputError
from gpuwho.history.times import format_moment, parse_when

_REACH_S = {"day": 86400, "week": 7 * 86400, "month": 30 * 86400, "all": float("inf")}


def midnight(day: date) -> float:
    """When that local day begins."""
    return max(datetime.combine(max(day, date(1970, 1, 1)), time()).timestamp(), 0)


def _month(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"([1-8]\d{3})-(0?[1-9]|1[0-2])", text.strip(), re.ASCII)
    if not match:
        raise InputError(f"{text!r:.40} is not a month: write it like 2026-03")
    first = date(int(match[1]), int(match[2]), 1)
    return midnight(first), midnight((first + timedelta(31)).replace(day=1))


def window(
    now: float, reach: str, since: str | None = None, until: str | None = None, month: str | None = None
) -> tuple[float, float]:
    """`reach` is counted back from the end: a length of time, or to the start of its local day or quarter."""
    if month is not None:
        if since is not None or until is not None:
            raise InputError("a month is a whole window, and takes no since or until")
        return _month(month)
    end = now if until is None else parse_when(until, now)
    # An end at midnight closes the day before.
    day = date.fromtimestamp(max(end - 1e-3, 0))
    if since is not None:
        begin = parse_when(since, now)
    elif reach in _REACH_S:
        begin = max(end - _REACH_S[reach], 0)
    else:
        begin = midnight(day if reach == "today" else date(day.year, (day.month - 1) // 3 * 3 + 1, 1))
    if begin > end:
        raise InputError(f"the window begins at {format_moment(begin)}, after its end at {format_moment(end)}")
    return begin, end


def local_edges(since: float, until: float, step_s: int = 86400) -> list[int]:
    """The local midnights strictly inside the window, and every `step_s` seconds after each."""
    first, last = date.fromtimestamp(since), date.fromtimestamp(until)
    midnights = [int(midnight(first + timedelta(count))) for count in range((last - first).days + 2)]
    # A day on which the clocks go back is longer. Only hourly steps give the extra time a period of its own.
    days = [(begin, min(end, begin + 86400) if step_s > 3600 else end) for begin, end in pairwise(midnights)]
    moments = (moment for begin, end in days for moment in range(begin, end, step_s))
    return [moment for moment in moments if since < moment < until]
