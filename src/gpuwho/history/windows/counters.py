"""How far a card's counters advanced, over readings between which they may have been reset."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from gpuwho.devices.readings import COUNTERS, ERRORS, NOT_SAMPLED, SLOWDOWNS

# The most that a counter can gain in a second, and a margin for one that the driver updates in bursts.
_LIMITS: dict[str, tuple[float, float]] = {"energy": (1e7, 1e9)}
_LIMITS |= dict.fromkeys(ERRORS, (1e3, 1e8)) | dict.fromkeys(SLOWDOWNS, (1010, 3e4))
_NUMBERS = (int, float)


class Advance(NamedTuple):
    amount: float | None
    partial: bool
    """Whether `amount` is only a lower bound."""
    reason: str = NOT_SAMPLED
    """Why there is no amount."""


class _Counter:
    def __init__(self, name: str) -> None:
        self._rate, self._margin = _LIMITS[name]
        self._latest: tuple[float, float] | None = None
        self._amount: float | None = None
        self._reason = NOT_SAMPLED
        self._ends_read = [False, False]
        self.jumped = False

    def add(self, moments: Sequence[float], values: Sequence[Any], is_first: bool) -> None:
        first_read = type(values[0]) in _NUMBERS if is_first else self._ends_read[0]
        self._ends_read = [first_read, type(values[-1]) in _NUMBERS]
        try:
            rose_steadily = type(values[0]) is int and list(values) == sorted(values)
        except TypeError:
            rose_steadily = False
        if rose_steadily and len(values) > 2 and values[-1] - values[0] <= self._rate * (moments[-1] - moments[0]):
            moments, values = (moments[0], moments[-1]), (values[0], values[-1])
        known = [pair for pair in zip(moments, values, strict=True) if type(pair[1]) in _NUMBERS]
        self._reason = next((value for value in values if type(value) is str), self._reason)
        for (then, before), (now, after) in pairwise([self._latest, *known] if self._latest else known):
            # After a reset or a wrap, all that the counter shows was gained since.
            gain, margin = (after - before, self._margin) if after >= before else (after, 0)
            possible = 0 <= gain <= self._rate * abs(now - then) + margin
            self._amount = (self._amount or 0) + gain * possible
            self.jumped |= after < before or not possible
        self._latest = known[-1] if known else self._latest

    def skip(self) -> None:
        self._latest = None

    def advance(self, interrupted: bool) -> Advance:
        partial = self._amount is not None and (interrupted or self.jumped or not all(self._ends_read))
        return Advance(self._amount, partial, self._reason)


class CounterTotals:
    """Takes one card's readings in order."""

    def __init__(self) -> None:
        self._counters = {name: _Counter(name) for name in COUNTERS}
        self._boots: set[str] = set()
        self._drivers: set[str] = set()
        self.has_readings = False

    def note_session(self, boot: object, driver: object) -> None:
        for seen, stamp in ((self._boots, boot), (self._drivers, driver)):
            if type(stamp) is str:
                seen.add(stamp)

    def add(self, moments: Sequence[float], columns: Sequence[Sequence[Any]]) -> None:
        """`columns` has each counter's values at these moments."""
        for counter, values in zip(self._counters.values(), columns, strict=False):
            counter.add(moments, values, not self.has_readings)
        self.has_readings = True

    def skip(self) -> None:
        """What they gain until the next reading does not count."""
        for counter in self._counters.values():
            counter.skip()

    @property
    def interruption(self) -> str | None:
        if len(self._boots) > 1:
            return "the machine restarted"
        if len(self._drivers) > 1:
            return "the driver was reloaded"
        # Energy is 64 bits wide and never wraps, so the other counters were reset with it.
        return "its counters were reset" if self._counters["energy"].jumped else None

    def advances(self) -> dict[str, Advance]:
        return {name: counter.advance(bool(self.interruption)) for name, counter in self._counters.items()}
