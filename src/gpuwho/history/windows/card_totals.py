"""Summing the gauge rows of one card into one set of figures, in bounded memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import mul, sub
from typing import Any

from gpuwho.devices import Device
from gpuwho.devices.readings import COUNTERS, FAILED, FROM_POWER, GAUGES, NOT_SAMPLED
from gpuwho.history import Line
from gpuwho.history.store.gauge_files import (
    FIRST,
    FIRST_COUNTER,
    FIRST_GAUGE,
    LAST,
    PEAKS,
    ROW_LENGTH,
    STAYS,
    TOTAL_MIB,
    UNTIL,
    XID_STATE,
    Row,
)
from gpuwho.history.windows.absences import Absences
from gpuwho.history.windows.counters import Advance, CounterTotals
from gpuwho.history.windows.window_files import Mark

# A line's boot id, driver stamp and interval.
Session = tuple[object, object, float]

_ENERGY = FIRST_COUNTER + COUNTERS.index("energy")
_MEAN_POWER = FIRST_GAUGE + 3 * GAUGES.index("power_w") + 1
_BATCH_SIZE = 500
_NUMBERS = (int, float)
_WATT_LIMIT = 10_000
# Counters that the collector read this soon before a closing mark are skipped: they may be newer than the mark's.
_READING_MARGIN_S = 2.0


class Spread:
    def __init__(self) -> None:
        self.low, self.high = float("inf"), float("-inf")
        self.weighted = self.weight = 0.0
        self.reason = NOT_SAMPLED

    def add(self, lows: Sequence[Any], means: Sequence[Any], highs: Sequence[Any], weights: Sequence[float]) -> None:
        try:
            figures = min(self.low, *lows), max(self.high, *highs), sum(map(mul, means, weights), 0.0)
        except TypeError:
            rows = zip(lows, means, highs, weights, strict=True)
            if known := [row for row in rows if {*map(type, row[:3])} <= {*_NUMBERS}]:
                self.add(*zip(*known, strict=True))
            self.reason = next((mean for mean in means if type(mean) is str and mean != NOT_SAMPLED), self.reason)
            return
        self.low, self.high = figures[:2]
        self.weighted, self.weight = self.weighted + figures[2], self.weight + sum(weights)

    def merge(self, other: "Spread") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.weighted, self.weight = self.weighted + other.weighted, self.weight + other.weight
        self.reason = self.reason if other.reason == NOT_SAMPLED else other.reason

    def figures(self) -> Line | None:
        mean = round(self.weighted / (self.weight or 1), 1)
        return {"min": self.low, "mean": mean, "max": self.high} if self.weight else None


class CardTotals:
    """The sums of one card's rows from `begin` to `end` or, given `stay_ids`, of the rows that list one of them.

    `last` is the mark whose counters will be added last, if there is one.
    """

    def __init__(
        self, card: Device, begin: float, end: float, last: Mark | None, stay_ids: frozenset[str] = frozenset()
    ) -> None:
        self.card, self.begin, self.end, self.stay_ids = card, begin, end, stay_ids
        self.absences = Absences()
        """To be set before anything is added."""
        self._is_absent = False
        self.spreads = {name: Spread() for name in GAUGES}
        self.counters = CounterTotals()
        self.observed_s = 0.0
        self.resolution_s: float | None = None
        self.listener_state: object = NOT_SAMPLED
        self.memory: dict[tuple[str, ...], set[tuple[Any, ...]]] = {}
        """For each set of stays that were on the card together: the peaks of their sum, then of each."""
        self.incidents: list[tuple[float, int | str]] = []
        """A fault's code, or why the card could not be read."""
        self.incidents_until = end
        """Later than `end` for a process, which ends some time after the last tick that saw it."""
        self.ends_by_row = bool(stay_ids)
        """Whether the counters' last reading is that of the row which follows, for want of a mark."""
        self.awaits_reading = False
        self.has_successor = False
        self.samples = 0
        self.joules = self.powered_s = 0.0
        """Of a card without an energy counter: its power summed over the time for which that is known."""
        self._readings_until = end - _READING_MARGIN_S if last and card.key in last.counters else float("inf")
        self._rows: list[Row] = []
        self._moments: list[float] = []
        self._session: Session | None = None
        self._last_until = 0.0
        self._last_stays: list[str] = []

    def add_mark(self, mark: Mark, moment: float, occasion: str) -> None:
        readings = mark.counters.get(self.card.key)
        if readings is None and not mark.blind:
            self.incidents.append((moment, f"no answer {occasion}"))
        self.counters.note_session(mark.clock.boot, mark.clock.driver)
        self._add_counters(moment, readings or [FAILED] * len(COUNTERS))

    def add_row(self, row: Row, origin: float, session: Session) -> None:
        first, until = origin + row[FIRST], origin + row[UNTIL]
        if until > self.begin and first < self.end:
            overlap_s = (until if until < self.end else self.end) - (first if first > self.begin else self.begin)
            self.observed_s += overlap_s
            if row[_ENERGY] == FROM_POWER and type(watts := row[_MEAN_POWER]) in _NUMBERS and 0 <= watts <= _WATT_LIMIT:
                self.joules, self.powered_s = self.joules + watts * overlap_s, self.powered_s + overlap_s
        if self.absences.spans and self._is_left_out(row, first):
            return
        if self.stay_ids:
            is_own = any(stay_id in row[STAYS] for stay_id in self.stay_ids)
        else:
            is_own = first <= self.end and origin + row[LAST] >= self.begin
        if not is_own:
            is_soon = self.stay_ids or first < self.end + 2 * session[2]
            if self.awaits_reading and is_soon and abs(first - self._last_until) < 0.1:
                self.has_successor = any(stay_id not in self._last_stays for stay_id in row[STAYS])
                self.incidents_until = max(self.incidents_until, self._last_until)
                self._add_counters(first, row[FIRST_COUNTER:ROW_LENGTH])
            return
        if self.ends_by_row:
            self.awaits_reading, self._last_until, self._last_stays = bool(row[STAYS]), until, row[STAYS]
        if self.stay_ids:
            self.incidents_until = max(self.incidents_until, until)
        self._rows.append(row)
        self._moments.append(first)
        if session != self._session:
            boot, driver, interval_s = self._session = session
            self.counters.note_session(boot, driver)
            self.resolution_s = max(self.resolution_s or 0, interval_s)
        if len(self._rows) >= _BATCH_SIZE:
            self._flush()

    def _is_left_out(self, row: Row, first: float) -> bool:
        """The counters stop at the first row of an absence, and start again at the first after it."""
        is_absent = self.begin <= first <= self.end and self.absences.cover(first, first)
        is_absent = is_absent and not any(stay_id in row[STAYS] for stay_id in self.absences.own_ids)
        if is_absent != self._is_absent and first <= self.end:
            self._add_counters(first, row[FIRST_COUNTER:ROW_LENGTH])
        if is_absent:
            self.counters.skip()
        self._is_absent = is_absent
        return is_absent

    def _add_counters(self, moment: float, readings: Sequence[object]) -> None:
        self._flush()
        self.counters.add([moment], [[reading] for reading in readings])
        self.awaits_reading = False

    def finish(self) -> None:
        self._flush()
        if self.awaits_reading:
            self._add_counters(self.end, [NOT_SAMPLED] * len(COUNTERS))
        within = [each for each in self.incidents if self.begin <= each[0] <= self.incidents_until]
        # Whole seconds leave it open whose the ones at the edges were, so those are kept.
        own = [each for each in within if not self.absences.cover(each[0] - 1, each[0] + 1)]
        self.incidents = sorted(own, key=lambda each: each[0])

    def _flush(self) -> None:
        rows, moments, self._rows, self._moments = self._rows, self._moments, [], []
        if not rows:
            return
        columns = list(zip(*rows, strict=False))
        weights = [span_s or 0.001 for span_s in map(sub, columns[UNTIL], columns[FIRST])]
        for place, spread in zip(range(FIRST_GAUGE, FIRST_COUNTER, 3), self.spreads.values(), strict=True):
            spread.add(columns[place], columns[place + 1], columns[place + 2], weights)
        self.samples += len(rows) + round((sum(columns[LAST]) - sum(columns[FIRST])) / (self.resolution_s or 1))
        if self.listener_state != 1:
            self.listener_state = 1 if 1 in columns[XID_STATE] else columns[XID_STATE][-1]
        self._add_memory(columns)

        low = 0 if self.stay_ids else bisect_left(moments, self.begin)
        # A process always keeps its first reading, even within the margin: its counters are measured from there.
        high = max(bisect_right(moments, self._readings_until), bool(self.stay_ids) and not self.counters.has_readings)
        if low < high:
            self.counters.add(moments[low:high], [column[low:high] for column in columns[FIRST_COUNTER:]])

    def _add_memory(self, columns: list[tuple[Any, ...]]) -> None:
        latest: list[str] | None = None
        for stays, total, peaks in zip(columns[STAYS], columns[TOTAL_MIB], columns[PEAKS], strict=True):
            if stays != latest:
                latest, found = stays, self.memory.setdefault(tuple(map(str, stays)), set())
            try:
                found.add((total, *peaks))
            except TypeError:
                continue

    @property
    def is_energy_summed(self) -> bool:
        return bool(self.powered_s) and self.counters.advances()["energy"].amount is None

    def advances(self) -> dict[str, Advance]:
        """The counters' gains. Without an energy counter, the energy is that of the sampled power."""
        advances = self.counters.advances()
        if self.is_energy_summed:
            has_gaps = self.end - self.begin - self.powered_s > (self.resolution_s or 0)
            advances["energy"] = Advance(self.joules * 1000, has_gaps)
        elif advances["energy"].reason == FROM_POWER:
            advances["energy"] = advances["energy"]._replace(reason=self.spreads["power_w"].reason)
        return advances

    def sampled_ids(self) -> set[str]:
        return {stay_id for stays in self.memory for stay_id in stays}

    def peaks_by_stay(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for stays, readings in self.memory.items():
            for reading in readings:
                for stay_id, size in zip(stays, reading[1:], strict=False):
                    if type(size) in _NUMBERS and size >= found.get(stay_id, 0):
                        found[stay_id] = size
        return found

    def peak_mib(self, stay_ids: set[str]) -> float | None:
        """The most that these stays held together."""
        sums = []
        for stays, readings in self.memory.items():
            places = [place for place, stay_id in enumerate(stays, 1) if stay_id in stay_ids]
            for reading in readings:
                sizes = [reading[p] for p in places if p < len(reading) and type(reading[p]) in _NUMBERS]
                if sizes or not places:
                    # The stays may have peaked at different ticks, so the card's peak caps the sum.
                    sums.append(min(sum(sizes), reading[0]) if type(reading[0]) in _NUMBERS else sum(sizes))
                else:
                    sums.append(-1)
        return None if not sums or (max(sums) <= 0 and -1 in sums) else max(sums)
