"""The processes that the event log has on the cards, and which of them are a window's own."""

from collections.abc import Callable
from typing import NamedTuple

from gpuwho.history import Line, Warn
from gpuwho.history.groups import owner_of
from gpuwho.history.intervals import Interval, IntervalReader
from gpuwho.history.jobs.marks import Window
from gpuwho.history.ledger import Ledger, Stay
from gpuwho.history.tallies import Tallies
from gpuwho.units import MIB


class Visit(NamedTuple):
    """One stay. Its times are those of the first and last ticks that saw it."""

    id: str
    uuid: str | None
    begin: float
    end: float
    running: bool
    peak_mib: float | None
    who: Line


def _visit(interval: Interval, listed: dict[str, Stay], now: float) -> Visit:
    begin, end, who, outcome = interval
    stay_id, uuid, peak = outcome.get("id") or "", who.get("uuid"), outcome.get("max_mem_mb")
    is_open = "ev" not in outcome
    if is_open and (stay := listed.get(stay_id)):
        peak = None if stay.peak_bytes is None else round(stay.peak_bytes / MIB)
        return Visit(stay_id, stay.uuid, begin, stay.seen, end >= now, peak, who)
    uuid, peak = uuid if type(uuid) is str else None, peak if type(peak) in (int, float) else None
    return Visit(stay_id, uuid, begin, end, is_open and end >= now, peak, who)


def read_visits(
    state_dir: str, since: float, now: float, ledger: Ledger | None, wanted: Callable[[float, Line], bool], warn: Warn
) -> list[Visit]:
    """Those that ended after `since`. `wanted` is asked about each one's beginning and its line."""
    listed = {stay.id: stay for stay in ledger.open} if ledger else {}
    reader = IntervalReader(state_dir, since, now, ledger, Tallies(state_dir, [], None, warn, None), warn, None)
    return [
        _visit(interval, listed, now)
        for intervals in reader.batches()
        for interval in intervals
        if interval[1] >= since and wanted(interval[0], interval[2])
    ]


def own_visits(window: Window, user: str, visits: list[Visit]) -> list[Visit]:
    """Those of the Slurm job that the window is named after, else those of the window's user."""
    if in_slurm_job := [visit for visit in visits if visit.who.get("job") == window.id.partition(".")[0]]:
        return in_slurm_job
    own = [visit for visit in visits if visit.who.get("uid") == window.uid or owner_of(visit.who) == user]
    if window.new_processes_only:
        return [visit for visit in own if visit.who["pst"] >= window.start.clock.now - 2]
    # Root marks jobs on other people's behalf.
    return own or (visits if window.uid == 0 else [])
