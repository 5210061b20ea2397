"""Joining starts to their ends, and dropping what was written twice."""

from collections.abc import Callable, Iterator
from typing import Any

from gpuwho.history import Line, Warn
from gpuwho.history.store.checkpoint import make_stay_id
from gpuwho.history.store.lines import LineReader, open_if_present
from gpuwho.history.times import LATEST

Key = tuple[int, int, int]
# An end, after its start if that is known.
Pair = tuple[Line | None, Line]

# Closed jobs are remembered only to spot repeats, which come within a month of the original.
_GENERATION_SIZE = 50_000


def key_of(event: Line) -> Key:
    return event["gpu"], event["pid"], event["pst"]


def id_of(start: Line) -> str:
    """A start that 0.1.2 wrote has the id that the collector gives it on taking it over."""
    return start.get("id") or make_stay_id(start["t"], start["gpu"], start["pid"])


def end_time(end: Line) -> float:
    moment: float = end.get("end") or end["t"]
    return moment


def _is_sound_end(event: Line) -> bool:
    get = event.get
    moment, duration_s, begin, step_s = get("end"), get("dur_s"), get("t0", 0), get("step_s", 0)
    moment, duration_s = 0 if moment is None else moment, 0 if duration_s is None else duration_s
    return (
        type(moment) is type(duration_s) is type(begin) is type(step_s) is int
        and 0 <= moment <= LATEST
        and 0 <= begin <= LATEST
        and -LATEST <= step_s <= LATEST
        and -LATEST <= duration_s <= LATEST
    )


class Joiner:
    """Fed the log in order. Starts and ends match on (gpu, pid, pst); our own `id` tells a job's stays apart."""

    def __init__(self) -> None:
        self.open: dict[Key, Line] = {}
        self.displaced: dict[str, Line] = {}
        """Open starts by id, whose key a later start has taken."""
        self.startless: dict[Key, Line] = {}
        """Ends in 0.1.2's form whose start has not turned up. Ours need none: they repeat what it said."""
        self._closed: dict[object, float] = {}
        self._closed_before: dict[object, float] = {}

    def has_closed(self, key: Key, begin: float, stay_id: str | None) -> bool:
        """Whether the stay that began then is over."""
        if stay_id in self._closed or stay_id in self._closed_before:
            return True
        ended = self._closed.get(key) or self._closed_before.get(key)
        return ended is not None and stay_id is None and begin <= ended

    def begin_month(self) -> None:
        if len(self._closed) > _GENERATION_SIZE:
            self._closed_before, self._closed = self._closed, {}

    def read(self, path: str, warn: Warn, progress: Callable[[int], None] | None = None) -> Iterator[list[Pair]]:
        if reader := open_if_present(path, warn, progress=progress):
            with reader:
                for batch in reader.batches():
                    yield self.feed(batch, reader)

    def feed(self, batch: list[Any], reader: LineReader, accepted: list[Line] | None = None) -> list[Pair]:
        """The stays that this batch settles. `accepted` gets the events that are neither broken nor repeats."""
        # This loop is most of a report's time, so the common case is spelled out in place.
        opened, closed, closed_before = self.open, self._closed, self._closed_before
        pairs: list[Pair] = []
        for index, event in enumerate(batch):
            try:
                kind, t, stay_id = event["ev"], event["t"], event.get("id")
                key = gpu, pid, pst = event["gpu"], event["pid"], event["pst"]
                sound = (
                    type(t) is type(gpu) is type(pid) is type(pst) is int
                    and 0 <= t <= LATEST
                    and event.get("v", 1) == 1
                    and (stay_id is None or type(stay_id) is str)
                )
            except (KeyError, TypeError):
                sound = False
            if sound and kind == "start":
                if key in opened or key in closed or key in closed_before:
                    if not self._start_again(event, key, pairs):
                        continue
                else:
                    opened[key] = event
            elif sound and kind == "end" and _is_sound_end(event):
                ended = event.get("end") or t
                start = opened.get(key)
                if start is not None and start.get("id") == stay_id and (stay_id or key not in closed):
                    pairs.append((opened.pop(key), event))
                elif not self._end_otherwise(event, key, pairs):
                    continue
                closed[key] = ended
                if stay_id:
                    closed[stay_id] = ended
            else:
                self._reject(index, event, reader)
                continue
            if accepted is not None:
                accepted.append(event)
        return pairs

    def _start_again(self, start: Line, key: Key, pairs: list[Pair]) -> bool:
        """A start whose key is known. True if it is no repeat."""
        stay_id, earlier = start.get("id"), self.open.get(key)
        if stay_id is None and key in self.startless and start["t"] <= end_time(self.startless[key]):
            pairs.append((start, self.startless.pop(key)))
            return True
        if self.has_closed(key, start["t"], stay_id):
            return False
        if stay_id in self.displaced:
            return False
        if earlier and stay_id in (None, earlier.get("id")):
            self.open[key] = min(earlier, start, key=lambda event: event["t"])
            return False
        if earlier:
            self.displaced[id_of(earlier)] = earlier
        self.open[key] = start
        return True

    def _end_otherwise(self, end: Line, key: Key, pairs: list[Pair]) -> bool:
        """An end that is not plainly that of the open start. True if it is no repeat."""
        stay_id, start = end.get("id"), self.open.get(key)
        if self.has_closed(key, end_time(end) if start else 0, stay_id):
            return False
        if stay_id in self.displaced:
            pairs.append((self.displaced.pop(stay_id), end))
        elif start and None in (stay_id, start.get("id")):
            pairs.append((self.open.pop(key), end))
        elif "t0" in end:
            pairs.append((None, end))
        else:
            self.startless[key] = end
        return True

    @staticmethod
    def _reject(index: int, event: Any, reader: LineReader) -> None:
        is_other_kind = isinstance(event, dict) and event.get("ev", "start") not in ("start", "end")
        if not is_other_kind or event.get("v", 1) != 1:
            reader.reject(index, event, "ev, or a whole number for t, gpu, pid, pst, end or dur_s")
