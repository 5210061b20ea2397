"""Summing the usage files by stay, a month at a time."""

from bisect import bisect_right
from collections.abc import Callable

from gpuwho.history import Line, Warn
from gpuwho.history.collect import meter
from gpuwho.history.query.gaps import Gap
from gpuwho.history.store import usage_files
from gpuwho.history.store.checkpoint import Checkpoint
from gpuwho.history.store.months import USAGE, list_files, month_of


class Tally:
    """One stay's usage in one period."""

    __slots__ = ("metered_s", "mib_seconds", "idle_s")

    def __init__(self) -> None:
        self.metered_s = 0.0
        self.mib_seconds: float | None = None
        self.idle_s: float | None = None

    def add(self, metered_s: float, mib_seconds: float | None, idle_s: float | None) -> None:
        if mib_seconds is not None:
            self.metered_s += metered_s
            self.mib_seconds = (self.mib_seconds or 0.0) + mib_seconds
        if idle_s is not None:
            self.idle_s = (self.idle_s or 0.0) + idle_s


class Tallies:
    """`edges` bound the periods, and the first and last bound the window; with none, nothing is read.

    Take stays out as they end.
    """

    def __init__(
        self,
        state_dir: str,
        edges: list[float],
        checkpoint: Checkpoint | None,
        warn: Warn,
        progress: Callable[[int], None] | None,
    ) -> None:
        self._edges, self._warn, self._progress = edges, warn, progress
        first, last = (month_of(edges[0] - 60), month_of(edges[-1])) if edges else ("", "")
        # A gap is filed under the month of its end, so later months can reach back into the window.
        months = usage_files.by_month(list_files(state_dir, USAGE)) if edges else []
        self._unread = [entry for entry in months if first <= entry[0] <= last]
        self._unread += [entry for entry in months if entry[0] > last][:1]
        self.size_bytes = sum(file.size() for _, files in self._unread for file in files)
        self._in_progress = (
            meter.minute_line(checkpoint.minute, checkpoint.boot) if checkpoint and checkpoint.minute else None
        )
        self.by_stay: dict[str, dict[int, Tally]] = {}
        self.last_seen: dict[str, float] = {}
        self.gaps: list[Gap] = []

    def read_through(self, month: str) -> None:
        """Everything up to this month's end. The state was read first, so its minute may be in a file by now."""
        pending = self._in_progress
        while self._unread and self._unread[0][0] <= month:
            for line in usage_files.read_month(self._unread.pop(0)[1], self._warn, self._progress):
                if line["ev"] == "gap":
                    self.add_gap(Gap.from_line(line))
                    continue
                if (
                    pending
                    and line["t"] == pending["t"]
                    and meter.minute_identity(line) == meter.minute_identity(pending)
                ):
                    pending = self._in_progress = None
                self._add_minute(line)
        if pending and month_of(pending["t"]) <= month:
            self._in_progress = None
            self._add_minute(pending)

    def add_gap(self, gap: Gap) -> None:
        if clipped := gap.within(self._edges[0], self._edges[-1]):
            self.gaps.append(clipped)

    def _add_minute(self, line: Line) -> None:
        edges, start = self._edges, line["t"]
        for stay_id, first_s, held_s, mean_mib, _, idle_s in meter.entries_of(line):
            begin = start + first_s
            end = self.last_seen[stay_id] = begin + held_s
            period = max(bisect_right(edges, begin) - 1, 0)
            while period < len(edges) - 1 and edges[period] < end:
                share_s = min(end, edges[period + 1]) - max(begin, edges[period])
                if share_s > 0:
                    periods = self.by_stay.get(stay_id) or self.by_stay.setdefault(stay_id, {})
                    tally = periods.get(period) or periods.setdefault(period, Tally())
                    tally.add(
                        share_s,
                        None if mean_mib is None else mean_mib * share_s,
                        None if idle_s is None else idle_s * share_s / held_s,
                    )
                period += 1
