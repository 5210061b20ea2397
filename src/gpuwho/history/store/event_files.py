"""The event log: joining starts to their ends, and dropping what was written twice."""

from collections.abc import Iterable, Iterator

from gpuwho.history import Warn
from gpuwho.history.store.lines import Progress, quietly, read_log
from gpuwho.history.store.months import CARRIED_NAME, EVENTS, MonthFile, list_files
from gpuwho.history.store.records import End, Event, Start

Key = tuple[int, int, int]
# An end, after its start if that is known.
Pair = tuple[Start | None, End]

# Closed stays are remembered only to spot repeats, which come within a month of the original.
_GENERATION_SIZE = 50_000


def list_logs(state_dir: str) -> list[MonthFile]:
    """Oldest first, beginning with the starts that were carried out of pruned months. That file may not exist."""
    return [MonthFile("", True, EVENTS, f"{state_dir}/{CARRIED_NAME}"), *list_files(state_dir, EVENTS)]


def key_of(event: Event) -> Key:
    return event.gpu, event.pid, event.pst


def make_stay_id(begin: float, gpu: int, pid: int) -> str:
    return f"{int(begin * 1000):x}.{gpu}.{pid}"


def id_parts(stay_id: str) -> Key | None:
    """The card, the pid and the second of the begin, if `make_stay_id` made it."""
    try:
        begin_ms, gpu, pid = stay_id.split(".")
        return int(gpu), int(pid), int(begin_ms, 16) // 1000
    except ValueError:
        return None


def takeover_id(start: Start) -> str:
    """The id of a stay that the collector knew only from the state of 0.1.2, which keeps whole seconds and no id."""
    return make_stay_id(start.t, start.gpu, start.pid)


def as_takeover_id(stay_id: str) -> str:
    """What this id became, if a tick of 0.1.2 made the collector take its own stay over."""
    begin_ms, dot, rest = stay_id.partition(".")
    try:
        return f"{int(begin_ms, 16) // 1000 * 1000:x}{dot}{rest}"
    except ValueError:
        return stay_id


class Joiner:
    """Fed the log in order. Starts and ends match on (gpu, pid, pst); our own `id` tells a process's stays apart."""

    def __init__(self) -> None:
        self.open: dict[Key, Start] = {}
        self.displaced: dict[str, Start] = {}
        """Open starts by id, whose key a later start has taken."""
        self.startless: dict[Key, End] = {}
        """Ends in 0.1.2's form whose start has not turned up. Ours need none: they repeat what it said."""
        self._closed: dict[object, float] = {}
        self._closed_before: dict[object, float] = {}
        self.withheld = 0
        """How many more keys and ids it would have closed, had it been fed the stays that a summary stands for."""

    def has_closed(self, key: Key, begin: float, stay_id: str | None) -> bool:
        """Whether the stay that began then is over."""
        if stay_id in self._closed or stay_id in self._closed_before:
            return True
        ended = self._closed.get(key) or self._closed_before.get(key)
        return ended is not None and stay_id is None and begin <= ended

    def begin_file(self) -> None:
        if len(self._closed) + self.withheld > _GENERATION_SIZE:
            self._closed_before, self._closed, self.withheld = self._closed, {}, 0

    def read(self, files: Iterable[MonthFile], warn: Warn, progress: Progress = quietly) -> Iterator[list[Pair]]:
        for file in files:
            self.begin_file()
            yield from map(self.feed, read_log(file.path, Start | End, warn, progress=progress))

    def skim(self, files: Iterable[MonthFile], warn: Warn) -> "Joiner":
        """Read these files only for what they leave open."""
        for _ in self.read(files, warn):
            pass
        return self

    def feed(self, batch: list[Start | End], accepted: list[Start | End] | None = None) -> list[Pair]:
        """The stays that this batch ends. `accepted` gets the events that are no repeats."""
        # This loop is much of a report's time, so the common case is spelled out in place.
        opened, closed, closed_before = self.open, self._closed, self._closed_before
        pairs: list[Pair] = []
        for event in batch:
            key = event.gpu, event.pid, event.pst
            if isinstance(event, Start):
                if key not in opened and key not in closed and key not in closed_before:
                    opened[key] = event
                elif not self._start_again(event, key, pairs):
                    continue
            else:
                start, stay_id = opened.get(key), event.id
                if start is not None and start.id == stay_id and (stay_id or key not in closed):
                    pairs.append((opened.pop(key), event))
                elif not self._end_otherwise(event, key, pairs):
                    continue
                closed[key] = ended = event.end or event.t
                if stay_id:
                    closed[stay_id] = ended
            if accepted is not None:
                accepted.append(event)
        return pairs

    def _start_again(self, start: Start, key: Key, pairs: list[Pair]) -> bool:
        """A start whose key is known. True if it is no repeat."""
        earlier, end = self.open.get(key), self.startless.get(key)
        if start.id is None and end and start.t <= (end.end or end.t):
            pairs.append((start, self.startless.pop(key)))
            return True
        if start.id in self.displaced or self.has_closed(key, start.t, start.id):
            return False
        if earlier and start.id in (None, earlier.id):
            self.open[key] = start if start.t < earlier.t else earlier
            return False
        if earlier:
            self.displaced[earlier.id or takeover_id(earlier)] = earlier
        self.open[key] = start
        return True

    def _end_otherwise(self, end: End, key: Key, pairs: list[Pair]) -> bool:
        """An end that is not plainly that of the open start. True if it is no repeat."""
        start = self.open.get(key)
        if self.has_closed(key, (end.end or end.t) if start else 0, end.id):
            return False
        if end.id in self.displaced:
            pairs.append((self.displaced.pop(end.id), end))
        elif start and (start.id is None or end.id in (None, takeover_id(start))):
            pairs.append((self.open.pop(key), end))
        elif end.t0 is not None:
            pairs.append((None, end))
        else:
            self.startless[key] = end
        return True
