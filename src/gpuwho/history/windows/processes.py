"""The processes that the event log has on the cards, and which of them are a window's own."""

from collections.abc import Callable
from typing import NamedTuple

from gpuwho.history import Line, Warn
from gpuwho.history.query.dimensions import owner_of
from gpuwho.history.query.stays import Interval, IntervalReader
from gpuwho.history.query.usage_totals import Tallies
from gpuwho.history.store.checkpoint import Checkpoint, Stay
from gpuwho.history.windows.window_files import Window
from gpuwho.units import MIB


class Visit(NamedTuple):
    """One stay. Its times are those of the first and last ticks that saw it."""

    id: str
    uuid: str | None
    begin: float
    end: float
    running: bool | None
    """None: it was, when the collector stopped."""
    peak_mib: float | None
    who: Line


def _visit(interval: Interval, listed: dict[str, Stay], now: float) -> Visit:
    begin, end, who, outcome = interval
    stay_id, uuid, peak = outcome.get("id") or "", who.get("uuid"), outcome.get("max_mem_mb")
    is_open = "ev" not in outcome
    if is_open and (stay := listed.get(stay_id)):
        peak = None if stay.peak_bytes is None else round(stay.peak_bytes / MIB)
        return Visit(stay_id, stay.uuid, begin, stay.seen, end >= now or None, peak, who)
    uuid, peak = uuid if type(uuid) is str else None, peak if type(peak) in (int, float) else None
    return Visit(stay_id, uuid, begin, end, is_open and end >= now, peak, who)


def read_visits(
    state_dir: str,
    since: float,
    now: float,
    checkpoint: Checkpoint | None,
    wanted: Callable[[float, Line], bool],
    warn: Warn,
    expected: set[str] | None = None,
) -> list[Visit]:
    """Those that ended after `since`. `wanted` is asked about each one's beginning and its line.

    The reading stops once it has found all the `expected` ids.
    """
    listed = {stay.id: stay for stay in checkpoint.open} if checkpoint else {}
    reader = IntervalReader(state_dir, since, now, checkpoint, Tallies(state_dir, [], None, warn, None), warn, None)
    visits, missing = [], set(expected or ())
    for intervals in reader.batches():
        found = [_visit(each, listed, now) for each in intervals if each[1] >= since and wanted(each[0], each[2])]
        visits += found
        missing.difference_update(visit.id for visit in found)
        if expected and not missing:
            break
    return visits


def own_visits(window: Window, user: str, visits: list[Visit]) -> list[Visit]:
    """Those of the Slurm job that the window is named after, else those of the window's user."""
    slurm_id = window.id.partition(".")[0]
    if in_slurm_job := [visit for visit in visits if visit.who.get("job") == slurm_id]:
        return in_slurm_job
    visits = [visit for visit in visits if not (slurm_id.isdigit() and visit.who.get("job"))]
    own = [visit for visit in visits if visit.who.get("uid") == window.uid or owner_of(visit.who) == user]
    if window.new_processes_only:
        return [visit for visit in own if visit.who["pst"] >= window.start.clock.now - 2]
    # Root marks jobs on other people's behalf.
    return own or (visits if window.uid == 0 else [])
