"""The stretches for which a job was off its card, as when it was parked. What the card did then is not the job's."""

from itertools import pairwise
from typing import NamedTuple

from gpuwho.history.query.stays import Stay

# The event log has whole seconds.
_ROUNDING_S = 1


class Absences(NamedTuple):
    spans: tuple[tuple[float, float], ...] = ()
    own_ids: frozenset[str] = frozenset()
    """Of the job's stays. A gauge row that lists one is the job's, whatever its time."""

    def cover(self, begin: float, end: float) -> bool:
        return any(first <= begin and end < last + _ROUNDING_S for first, last in self.spans)

    def seconds_until(self, end: float) -> float:
        return sum(max(min(last, end) - first, 0) for first, last in self.spans)


def find_absences(own: list[Stay], was_parked: bool = False) -> Absences:
    """Of one card: from a process's leaving to its return, unless another of these stays was there meanwhile.

    A job that `was_parked` may never have returned, so the time after its last stay is one too.
    """
    by_process: dict[object, list[Stay]] = {}
    for stay in sorted(own, key=lambda stay: stay.begin):
        by_process.setdefault((stay.who.pid, stay.who.pst), []).append(stay)
    gaps = [(a.end, float(b.begin)) for stays in by_process.values() for a, b in pairwise(stays) if a.end <= b.begin]
    spans = [(first, last) for first, last in gaps if not any(s.begin < last and s.end > first for s in own)]
    if was_parked and own and all(stay.outcome for stay in own):
        spans.append((max(stay.end for stay in own), float("inf")))
    return Absences(tuple(spans), frozenset(stay.id or "" for stay in own))
