"""The one aggregation: stays and their minutes, summed by period and by any dimensions."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuwho.history.query.amounts import Amount, Path, StayTotals
from gpuwho.history.query.minutes import MINUTE_MS, Run
from gpuwho.history.query.stays import EMPTY, METERED, OBSERVED, POWERED, UNOBSERVED, Stay
from gpuwho.history.store.records import ACCESS_PATHS
from gpuwho.units import MIB

# What tells one row's presences on a card apart: the path, whether a guess, the clock, and what was recorded.
_Track = tuple[Path | None, bool, float | None, int]
# One of those without its path, and its flat spans as an array's bytes.
PackedTrack = tuple[bool, float | None, int, bytes]


class Query(NamedTuple):
    dimensions: Callable[[Stay], Any]
    """Gives the values that name a stay's row. Within a row a card counts once, however many stays are on it."""
    owners: frozenset[str] = frozenset()
    """Only these, if any are named."""
    by_access: bool = False
    """Split each row by path, for a bill. Paths that overlap share that time, and no StayTotals are made.

    Each slice counts whole, so the rows should tell shares apart.
    """
    is_coarse: bool = False
    """`dimensions` goes by no more than the owner, the device and the path, so summaries can answer."""
    gpus: frozenset[int] = frozenset()
    """Only the cards with these indices, if any are named."""

    def wants(self, stay: Stay) -> bool:
        return (not self.owners or stay.owner in self.owners) and (not self.gpus or stay.device.index in self.gpus)


def access_path(stay: Stay) -> str:
    return stay.who.access if stay.who.access in ACCESS_PATHS else "unknown"


def path_of(stay: Stay) -> Path:
    return access_path(stay), stay.who.account or ""


def _unite(spans: "array[int]", begin: int, end: int) -> None:
    """Add a span to sorted, disjoint ones, kept flat: begin, end, begin, end."""
    low, high = bisect_left(spans, begin), bisect_right(spans, end)
    spans[low:high] = array("q", (begin, end)[low % 2 : 2 - high % 2])


def _unite_all(spans: "array[int]", more: "array[int]") -> None:
    """The same for many, which mostly lie where there are none yet."""
    low, high = bisect_left(spans, more[0]) & ~1, bisect_right(spans, more[-1]) + 1 & ~1
    fewer = spans[low:high]
    if len(fewer) > len(more):
        fewer, more = more, fewer
    for place in range(0, len(fewer), 2):
        _unite(more, fewer[place], fewer[place + 1])
    spans[low:high] = more


def _overlaps(tracks: dict[_Track, "array[int]"]) -> dict[frozenset[_Track], Sequence[int]]:
    """For each set of tracks, the flat spans in which just those are present."""
    if len(tracks) == 1:
        return {frozenset(tracks): next(iter(tracks.values()))}
    found: dict[frozenset[_Track], Any] = defaultdict(list)
    singles = [frozenset([track]) for track in tracks]
    present, since = frozenset[_Track](), 0
    for moment, place in sorted((moment, place) for place, spans in enumerate(tracks.values()) for moment in spans):
        if present and moment > since:
            found[present] += since, moment
        present, since = present ^ singles[place], moment
    return found


def _shares(present: frozenset[_Track]) -> Iterator[tuple[Path | None, int, int, int, bool]]:
    """Who gets a span's time: each path, its rank and the count of them, what was recorded, whether a guess."""
    # Time that was lived through twice, because the clock went back, counts once for each setting of the clock.
    settings: list[list[_Track]] = [[]]
    before = None
    for track in sorted(present, key=lambda track: track[2] or 0):
        settings += [[]] if before and (track[2] or 0) - before > 2 else []
        settings[-1].append(track)
        before = track[2] or before
    for on_one_clock in settings:
        in_use = [track for track in on_one_clock if track[3] != EMPTY] or on_one_clock
        tracks = [track for track in in_use if track[3] & OBSERVED] or in_use
        paths = sorted({track[0] for track in tracks}, key=str)
        for rank, path in enumerate(paths):
            own = [track for track in tracks if track[0] == path]
            yield path, rank, len(paths), reduce(or_, [t[3] for t in own]), any(t[1] for t in own)


def _byte_minutes(means_mib: Sequence[Any], held_ms: int) -> int:
    """Rounded minute by minute, as the database's rows are."""
    if held_ms == MINUTE_MS and type(total_mib := sum(means_mib)) is int:
        return total_mib << 20
    return sum([round(mean * MIB * held_ms / MINUTE_MS) for mean in means_mib])


def _idle_ms(idles_s: Sequence[Any]) -> int | None:
    """Rounded minute by minute, too. None if no minute was sampled."""
    if None in idles_s and not (idles_s := [idle_s for idle_s in idles_s if idle_s is not None]):
        return None
    return total_s * 1000 if type(total_s := sum(idles_s)) is int else sum([round(s * 1000) for s in idles_s])


def _peak_bytes(run: Run, places: list[int], minutes: slice) -> int:
    """The most that stays which were there together held. Their own peaks need not have come at the same tick."""
    firsts, helds = run.first_ms, run.held_ms
    peaks = {place: run.peak_mib[place][minutes] for place in places if run.peak_mib[place][0] is not None}
    if len(peaks) < 2:
        return int(max(next(iter(peaks.values()), [0])) * MIB)
    moments = {firsts[place] for place in peaks}
    together = [[peaks[p] for p in peaks if firsts[p] <= moment < firsts[p] + helds[p]] for moment in moments]
    return int(max(max(map(sum, zip(*columns, strict=True))) for columns in together) * MIB)


class Totals:
    """`edges` are epoch milliseconds. They bound the periods, and the first and last bound the window."""

    def __init__(self, query: Query, edges: Sequence[int], for_summary: bool = False) -> None:
        """A summary serves bills and reports alike, so it has StayTotals though it is by access path."""
        self._query, self._edges, self._counts_stays = query, edges, for_summary or not query.by_access
        self._is_narrowed = bool(query.owners or query.gpus)
        self.amounts: dict[tuple[int, Any, Path | None], Amount] = defaultdict(Amount)
        self.stays: dict[tuple[int, Any], StayTotals] = defaultdict(StayTotals)
        self.joint_peaks: dict[tuple[int, Any], int] = defaultdict(int)
        """In bytes, over all of a row's access paths, where several were on a card in one minute."""
        self._tracks: dict[tuple[Any, ...], array[int]] = {}

    def add(self, record: Run | list[Stay]) -> None:
        if isinstance(record, Run):
            self._add_run(record)
            self.add_holders(record)
            return
        stays = list(filter(self._query.wants, record)) if self._is_narrowed else record
        rows = list(map(self._query.dimensions, stays))
        self._add_presence(stays, rows)
        if self._counts_stays:
            self._count(stays, rows)

    def add_holders(self, run: Run) -> None:
        if holders := run.holders and list(filter(self._query.wants, run.holders)):
            self._add_presence(holders, list(map(self._query.dimensions, holders)))

    def packed_tracks(self) -> Iterator[tuple[Any, PackedTrack]]:
        """In place of `finish`: each row's presence so far, for another's `add_sums`."""
        for (row, _, _, is_guess, clock, kind), spans in self._tracks.items():
            yield row, (is_guess, clock, kind, spans.tobytes())

    def add_sums(
        self, period: int, stay: Stay, amount: Amount | None, totals: StayTotals | None, tracks: list[PackedTrack]
    ) -> None:
        """What was summed earlier, for stays with this one's owner, device and path."""
        if not self._query.wants(stay):
            return
        by_access = self._query.by_access
        row, path = self._query.dimensions(stay), path_of(stay) if by_access else None
        if amount:
            self.amounts[period, row, path].add(amount if by_access else replace(amount, peak_bytes=0))
        if totals and self._counts_stays:
            self.stays[period, row].add(totals)
        for is_guess, clock, kind, packed in tracks:
            more = array("q", packed)
            if (spans := self._tracks.setdefault((row, stay.device, path, is_guess, clock, kind), more)) is not more:
                _unite_all(spans, more)

    def finish(self) -> None:
        """Turns presence into card time, which cannot be summed before every stay is in."""
        cards: dict[Any, dict[_Track, array[int]]] = defaultdict(dict)
        while self._tracks:
            key, spans = self._tracks.popitem()
            cards[key[:2]][key[2:]] = spans
        for (row, device), tracks in cards.items():
            share = 1 if self._query.by_access or device.parent is None else device.share
            for present, flat in _overlaps(tracks).items():
                for path, rank, count, kind, is_guess in _shares(present):
                    for period, length_ms in self._lengths(flat, rank, count):
                        amount, card_ms = self.amounts[period, row, path], round(length_ms * share)
                        if kind == EMPTY:
                            amount.empty_ms += card_ms
                            continue
                        amount.card_ms += card_ms
                        amount.metered_ms += card_ms if kind & METERED else 0
                        amount.powered_ms += card_ms if kind & POWERED else 0
                        amount.guessed_ms += card_ms * is_guess

    def _cut(self, begin: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each period that this span touches, and the part of it there."""
        edges = self._edges
        period, begin, end = max(bisect_right(edges, begin) - 1, 0), max(begin, edges[0]), min(end, edges[-1])
        while begin < end:
            edge = edges[period + 1]
            yield period, begin, (begin := edge if edge < end else end)
            period += 1

    def _lengths(self, flat: Sequence[int], rank: int, count: int) -> Iterator[tuple[int, int]]:
        if count == 1 and len(self._edges) == 2:
            yield 0, sum(flat[1::2]) - sum(flat[::2])
            return
        for span in zip(flat[::2], flat[1::2], strict=True):
            for period, begin, end in self._cut(*span):
                if count == 1:
                    yield period, end - begin
                    continue
                # Odd milliseconds go by rank within each minute, so that minutes and months add up to the same.
                head_ms = min(-begin % MINUTE_MS, end - begin)
                yield period, (head_ms + rank) // count + (end - begin - head_ms + rank) // count

    def _add_presence(self, stays: list[Stay], rows: list[Any]) -> None:
        # This loop and the next run once a stay, so they avoid calls where they can.
        tracks, by_access, since, until = self._tracks, self._query.by_access, self._edges[0], self._edges[-1]
        for stay, row in zip(stays, rows, strict=True):
            path = path_of(stay) if by_access else None
            for begin, end, clock, kind in stay.presence or ((stay.begin * 1000, stay.seen * 1000, None, UNOBSERVED),):
                if (begin := begin if begin > since else since) >= (end := end if end < until else until):
                    continue
                key = row, stay.device, path, kind != UNOBSERVED and stay.who.guess, clock, kind
                if (spans := tracks.get(key)) is None:
                    tracks[key] = array("q", (begin, end))
                elif begin > spans[-1]:
                    spans.append(begin)
                    spans.append(end)
                elif begin < spans[-2]:
                    _unite(spans, begin, end)
                elif end > spans[-1]:
                    spans[-1] = end

    def _count(self, stays: list[Stay], rows: list[Any]) -> None:
        edges, found = self._edges, self.stays
        since, until, is_one_period = edges[0], edges[-1], len(edges) == 2
        for stay, row in zip(stays, rows, strict=True):
            whole_begin, whole_end = stay.begin * 1000, round(stay.end * 1000)
            if is_one_period and since <= whole_begin < whole_end <= until:
                parts: Any = ((0, whole_begin, whole_end),)
            elif whole_begin < whole_end:
                parts = self._cut(whole_begin, whole_end)
            else:  # a stay that was seen only once lasts no time, but counts
                parts = [(period, begin, begin) for period, begin, _ in self._cut(whole_begin, whole_begin + 1)]
            for period, begin, end in parts if whole_end else ():
                totals, held_ms = found[period, row], end - begin
                totals.count += 1
                totals.begun += begin == whole_begin
                totals.held_ms += held_ms
                if stay.who.guess:
                    totals.guessed_ms += held_ms or 10
                if outcome := stay.outcome:
                    if outcome.avg_util is not None:
                        totals.util_ms += int(outcome.avg_util * held_ms)
                        totals.rated_ms += held_ms
                    if outcome.max_mem_mb is not None and outcome.max_mem_mb > (totals.peak_mib or -1):
                        totals.peak_mib = outcome.max_mem_mb

    def _minutes(self, run: Run) -> Iterator[tuple[int, slice, int, int]]:
        """Each period's minutes of the run, and from and to which millisecond of each they count."""
        for period, begin, end in self._cut(run.t_ms, run.t_ms + run.count * MINUTE_MS):
            (first, from_ms), (last, to_ms) = divmod(begin - run.t_ms, MINUTE_MS), divmod(end - run.t_ms, MINUTE_MS)
            if from_ms:
                yield period, slice(first, first + 1), from_ms, to_ms if last == first else MINUTE_MS
                first += 1
            if first < last:
                yield period, slice(first, last), 0, MINUTE_MS
            if to_ms and first <= last:
                yield period, slice(last, last + 1), 0, to_ms

    def _add_run(self, run: Run) -> None:
        dimensions, by_access = self._query.dimensions, self._query.by_access
        cards: dict[tuple[Any, object], dict[Path | None, list[int]]] = defaultdict(dict)
        for place, stay in enumerate(run.stays if (parts := list(self._minutes(run))) else ()):
            if stay and (not self._is_narrowed or self._query.wants(stay)):
                path = path_of(stay) if by_access else None
                cards[dimensions(stay), stay.device].setdefault(path, []).append(place)
        for (row, _), paths in cards.items():
            path, (place, *others) = next(iter(paths.items()))
            means_mib, peaks_mib = run.mean_mib[place], run.peak_mib[place]
            # The usual case is spelled out, because a push comes here for each row that it sends.
            is_plain = len(paths) == 1 and not others and None not in (means_mib[0], peaks_mib[0])
            for period, minutes, from_ms, to_ms in parts:
                if is_plain and to_ms - from_ms == run.held_ms[place] == MINUTE_MS:
                    amount = self.amounts[period, row, path]
                    amount.byte_minutes += _byte_minutes(means_mib[minutes], MINUTE_MS)
                    if run.joules and run.joules[place][0] is not None:
                        amount.joules += sum(run.joules[place][minutes])
                    if by_access and (peak_bytes := int(max(peaks_mib[minutes]) * MIB)) > amount.peak_bytes:
                        amount.peak_bytes = peak_bytes
                    if self._counts_stays:
                        totals = self.stays[period, row]
                        totals.metered_ms += (minutes.stop - minutes.start) * MINUTE_MS
                        if (idle_ms := _idle_ms(run.idle_s[place][minutes])) is not None:
                            totals.idle_ms = (totals.idle_ms or 0) + idle_ms
                else:
                    self._add_card(run, (period, row), paths, minutes, from_ms, to_ms)

    def _add_card(self, run: Run, key: Any, paths: dict[Any, list[int]], minutes: slice, *span_ms: int) -> None:
        metered: list[int] = []
        for path, places in paths.items():
            own = [place for place in places if self._add_usage(run, place, (*key, path), minutes, *span_ms)]
            if own and self._query.by_access:
                amount = self.amounts[key[0], key[1], path]
                amount.peak_bytes = max(amount.peak_bytes, _peak_bytes(run, own, minutes))
                metered += own
        if metered and len(paths) > 1:
            self.joint_peaks[key] = max(self.joint_peaks[key], _peak_bytes(run, metered, minutes))

    def _add_usage(self, run: Run, place: int, key: Any, minutes: slice, from_ms: int, to_ms: int) -> bool:
        """Whether the stay has memory records in that time."""
        first_ms, whole_ms, means_mib = run.first_ms[place], run.held_ms[place], run.mean_mib[place][minutes]
        if (held_ms := min(first_ms + whole_ms, to_ms) - max(first_ms, from_ms)) <= 0:
            return False
        if is_metered := means_mib[0] is not None:
            self.amounts[key].byte_minutes += _byte_minutes(means_mib, held_ms)
        if run.joules and run.joules[place][0] is not None:
            self.amounts[key].joules += round(sum(run.joules[place][minutes]) * held_ms / whole_ms)
        if self._counts_stays:
            totals = self.stays[key[:2]]
            totals.metered_ms += len(means_mib) * held_ms * is_metered
            if (idle_ms := _idle_ms(run.idle_s[place][minutes])) is not None:
                totals.idle_ms = (totals.idle_ms or 0) + round(idle_ms * held_ms / whole_ms)
        return is_metered
