"""Summing ticks into the rows of the gauge files. No clock, no files.

A row ends with its minute, when the card's processes or errors change, and when someone marks a job. So a
process or a job window is a whole number of rows, however short it is.
"""

from typing import NamedTuple

from gpuwho.devices.readings import GAUGES, NOT_SAMPLED, Reading
from gpuwho.history import FORMAT_VERSION, Line
from gpuwho.history.store.gauge_files import Row
from gpuwho.procs.clock import Clock
from gpuwho.units import MIB

# When, the device's id, and a fault's code or why the card could not be read.
Incident = tuple[float, str, int | str]

_INCIDENT_LIMIT = 1000
# The line in progress is written out at every tick, so under churn it must end before its minute does.
_ROW_LIMIT = 128


class Sample(NamedTuple):
    """One card at one tick."""

    gpu: int
    gauges: list[Reading]
    listener_state: Reading
    mem_bytes: dict[str, int | None]
    """By stay."""
    counters: list[Reading] | None
    """Counters are slow to read, so only a sample that begins a row has them."""


def _rounded(number: float) -> float:
    """Three figures, or a whole number: more would be noise, and noise does not compress."""
    rounded = round(number, 1) if number < 100 else round(number)
    return int(rounded) if rounded == int(rounded) else rounded


class _OpenRow:
    def __init__(self, uuid: str, now: float, sample: Sample) -> None:
        self.uuid, self.first, self._opening = uuid, now, sample
        self.peaks: dict[str, int | None] = dict.fromkeys(sample.mem_bytes)
        self._total_bytes: int | None = None
        self._values: list[list[float]] = [[] for _ in GAUGES]
        self._reasons = [NOT_SAMPLED] * len(GAUGES)
        self.last = self.until = now

    def add(self, now: float, sample: Sample) -> None:
        self.last, self._listener_state = now, sample.listener_state
        for position, reading in enumerate(sample.gauges):
            if not isinstance(reading, str):
                self._values[position].append(reading)
            elif reading != NOT_SAMPLED:
                self._reasons[position] = reading
        sizes = {stay_id: size for stay_id, size in sample.mem_bytes.items() if size is not None}
        for stay_id, size in sizes.items():
            self.peaks[stay_id] = max(self.peaks[stay_id] or 0, size)
        if sizes or not self.peaks:
            self._total_bytes = max(self._total_bytes or 0, sum(sizes.values()))

    def to_row(self, origin: float) -> Row:
        total, *peaks = [None if n is None else round(n / MIB) for n in (self._total_bytes, *self.peaks.values())]
        moments = [round(max(moment - origin, 0), 3) for moment in (self.first, self.last, self.until)]
        row = [self.uuid, self._opening.gpu, *moments, self._listener_state, total, list(self.peaks), peaks]
        for values, reason in zip(self._values, self._reasons, strict=True):
            row += (
                map(_rounded, (min(values), sum(values) / len(values), max(values))) if values else (None, reason, None)
            )
        return [*row, *(self._opening.counters or ())]


class Recorder:
    def __init__(self, interval_s: float, allowance_s: float) -> None:
        self._interval_s, self._allowance_s = interval_s, allowance_s
        self._began: Clock | None = None
        self._rows: list[_OpenRow] = []
        self._open: dict[str, _OpenRow] = {}
        self._incidents: list[Incident] = []
        self._last_tick = 0.0

    def _is_continuous(self, clock: Clock) -> bool:
        stepped = self._began and self._began.step_to(clock.boot, clock.booted)
        return not stepped and 0 <= clock.now - self._last_tick <= self._allowance_s

    def _ends_line(self, clock: Clock) -> bool:
        began = self._began
        is_same = began and began.now // 60 == clock.now // 60 and began.driver == clock.driver
        return not (is_same and self._is_continuous(clock) and len(self._rows) < _ROW_LIMIT)

    def begins_row(self, clock: Clock, uuid: str, stay_ids: set[str], marked_at: float) -> bool:
        """`marked_at` is when a job was last marked."""
        row = self._open.get(uuid)
        # A mark is dated a little before its file is written, so the ticks on both sides of it are kept apart.
        marked = self._last_tick - 0.05 < marked_at < clock.now + self._allowance_s
        return marked or not row or row.peaks.keys() != stay_ids or self._ends_line(clock)

    def add(self, clock: Clock, samples: dict[str, Sample], incidents: list[Incident]) -> list[Line]:
        """Returns the line that this tick completes, if any."""
        now = clock.now
        if self._is_continuous(clock):
            for row in self._open.values():
                row.until = now
        self._incidents += incidents[: _INCIDENT_LIMIT - len(self._incidents)]
        finished = self.finish() if self._ends_line(clock) else []
        self._began, self._last_tick = self._began or clock, now
        before, self._open = self._open, {}
        for uuid, sample in samples.items():
            if sample.counters is not None:
                before[uuid] = _OpenRow(uuid, now, sample)
                self._rows.append(before[uuid])
            row = self._open[uuid] = before[uuid]
            row.add(now, sample)
            row.until = now + self._interval_s
        return finished

    def line_in_progress(self) -> Line | None:
        if not (self._began and (self._rows or self._incidents)):
            return None
        began = self._began
        return {
            "v": FORMAT_VERSION,
            "ev": "gauges",
            "t": round(began.now, 3),
            "interval_s": self._interval_s,
            "boot": began.boot,
            "booted": round(began.booted, 2),
            "driver": began.driver,
            "rows": [row.to_row(began.now) for row in self._rows],
            "incidents": [[round(t, 3), uuid, what] for t, uuid, what in self._incidents],
        }

    def finish(self) -> list[Line]:
        line = self.line_in_progress()
        if self._began:
            self._began, self._rows, self._open, self._incidents = None, [], {}, []
        return [line] if line else []
