"""One attempt at a query with summaries. It is void if anything that it reads contradicts one of them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from gpuwho.history.store.event_files import Key, id_parts, key_of
from gpuwho.history.store.months import month_end, month_start
from gpuwho.history.store.records import End, Start
from gpuwho.history.summaries.records import Sums, WholeMonth, fingerprints

# In place of a period's number: outside the window, and of no use because the query asks for finer figures.
OUTSIDE, CUT = -1, -2


class Attempt:
    def __init__(self, edges: Sequence[float], is_coarse: bool) -> None:
        """Without edges, no figures are wanted."""
        self._edges_ms, self._is_coarse = [round(edge * 1000) for edge in edges], is_coarse
        self.wholes: dict[str, WholeMonth] = {}
        """The months whose settled stays are not read."""
        self._bounds: list[int] = []
        self._fingerprints: list[tuple[str, Sequence[int]]] = []
        self.taken: list[Sums] = []
        self.contradicted: set[str] = set()

    def period_of(self, sums: Sums) -> int:
        edges = self._edges_ms
        if not edges or sums.until_ms <= edges[0] or sums.since_ms >= edges[-1]:
            return OUTSIDE
        period = bisect_right(edges, sums.since_ms) - 1
        return period if self._is_coarse and period >= 0 and sums.until_ms <= edges[period + 1] else CUT

    def use_whole(self, month: str, whole: WholeMonth) -> None:
        """The oldest first."""
        self.wholes[month] = whole
        self._bounds += month_start(month), month_end(month)
        self._fingerprints.append((month, whole.fingerprints.cast("I")))

    def check(self, keys: Iterable[Key | None]) -> None:
        """What names a settled stay, such as a repeated end, could have changed that stay or been changed by it."""
        for key in filter(None, keys) if self.wholes else ():
            if (place := bisect_right(self._bounds, key[2])) % 2:
                (month, known), (wanted,) = self._fingerprints[place // 2], fingerprints([key])
                if (found := bisect_left(known, wanted)) < len(known) and known[found] == wanted:
                    self.contradicted.add(month)

    def check_events(self, events: Sequence[Start | End]) -> None:
        self.check(map(key_of, events))
        self.check(id_parts(event.id) if event.id else (event.gpu, event.pid, event.t) for event in events)
