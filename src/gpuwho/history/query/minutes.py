"""From the usage files' minutes to each user's use of each card. The bill and the database both rest on this."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuwho.history import Line
from gpuwho.history.query.amounts import MINUTE_MS, Amount, Holder, Presence, overlaps, share_time
from gpuwho.units import MIB

NOBODY = Holder("unknown", "unknown", False, "", -1)
_LONGEST_RUN = 1440


class CardUse(NamedTuple):
    """A user on a card, over minutes that are alike in all but memory. The lists have an item for each minute."""

    holder: Holder
    times: dict[str, Amount]
    """By access path, for any one of the minutes."""
    byte_minutes: dict[str, Sequence[int]]
    peak_mib: dict[str, Sequence[int]]
    """These two lack a path whose memory is unknown."""
    total_peak_mib: Sequence[int]


def _unknowns(line: Line) -> object:
    means, peaks = line["mean_mib"], line["peak_mib"]
    return (None in means or None in peaks) and [size is None for size in means + peaks]


def runs(lines: Iterable[Line], edges: Sequence[float]) -> Iterator[list[Line]]:
    """The minutes within the edges, in batches that have the same stays for the same seconds, and cross no edge."""
    run: list[Line] = []
    low = high = 0.0
    ids = firsts = helds = unknowns = None
    for line in lines:
        if (
            low <= line["t"] < high
            and line["id"] == ids
            and line["held_s"] == helds
            and line["first_s"] == firsts
            and _unknowns(line) == unknowns
            and len(run) < _LONGEST_RUN
        ):
            run.append(line)
        elif edges[0] <= line["t"] < edges[-1] and line["id"]:
            if run:
                yield run
            period = bisect_right(edges, line["t"])
            run, low, high = [line], edges[period - 1], edges[period]
            ids, firsts, helds, unknowns = line["id"], line["first_s"], line["held_s"], _unknowns(line)
    if run:
        yield run


def _byte_minutes(means_mib: Sequence[Any], held_ms: int) -> Sequence[int]:
    if held_ms == MINUTE_MS and type(sum(means_mib)) is int:
        return [mean << 20 for mean in means_mib]
    return [round(mean * MIB * held_ms / MINUTE_MS) for mean in means_mib]


def _summed(columns: list[Sequence[int]]) -> Sequence[int]:
    return columns[0] if len(columns) == 1 else list(map(sum, zip(*columns, strict=True)))


def _peak(together: list[list[int]], peaks: dict[int, Sequence[int]]) -> Sequence[int]:
    """The most that stays which were there together held. Their own peaks need not have come at the same tick."""
    sums = [_summed(known) for group in together if (known := [peaks[each] for each in group if each in peaks])]
    return list(map(max, zip(*sums, strict=True))) if len(sums) != 1 else sums[0]


def _shared(holder: Holder, presences: list[Presence], means: list[Any], peaks: list[Any]) -> CardUse:
    together = [list(here) for _, here in overlaps(presences)]
    known = {position: peaks[position] for position, each in enumerate(presences) if each.metered}
    use = CardUse(holder, share_time(presences), {}, {}, _peak(together, known))
    for access in {presences[position].access for position in known}:
        own = {position: column for position, column in known.items() if presences[position].access == access}
        use.peak_mib[access] = _peak(together, own)
        use.byte_minutes[access] = _summed(
            [_byte_minutes(means[p], presences[p].end_ms - presences[p].begin_ms) for p in own]
        )
    return use


def card_uses(run: list[Line], holders: Mapping[str, Holder]) -> Iterator[CardUse]:
    head = run[0]
    all_means = zip(*[line["mean_mib"] for line in run], strict=True)
    all_peaks = zip(*[line["peak_mib"] for line in run], strict=True)
    cards: dict[tuple[str, object], list[tuple[Holder, int, int, Any, Any]]] = {}
    for stay_id, first_s, held_s, means, peaks in zip(
        head["id"], head["first_s"], head["held_s"], all_means, all_peaks, strict=True
    ):
        if held_ms := round(held_s * 1000):
            holder = holders.get(stay_id, NOBODY)
            stay = holder, round(first_s * 1000), held_ms, means, (0,) * len(run) if peaks[0] is None else peaks
            cards.setdefault((holder.user, holder.uuid or holder.gpu), []).append(stay)

    for stays in cards.values():
        holder, _, held_ms, means, peaks = stays[0]
        if len(stays) == 1 and means[0] is not None:
            access, time = holder.access, Amount(held_ms, held_ms, held_ms * holder.guess)
            yield CardUse(holder, {access: time}, {access: _byte_minutes(means, held_ms)}, {access: peaks}, peaks)
        else:
            presences = [Presence(at, at + ms, who.access, who.guess, m[0] is not None) for who, at, ms, m, _ in stays]
            yield _shared(holder, presences, [stay[3] for stay in stays], [stay[4] for stay in stays])
