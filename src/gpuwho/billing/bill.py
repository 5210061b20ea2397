"""The one aggregation behind the bill's text, CSV and JSON, and the board."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from gpuwho import csvtext
from gpuwho.billing.rates import Prices
from gpuwho.billing.sources import Tracked
from gpuwho.history import Line
from gpuwho.history.query.amounts import GIB_HOUR, Amount, Presence, Span, share_time
from gpuwho.history.query.gaps import Gap, describe_gaps
from gpuwho.history.times import format_moment
from gpuwho.units import GIB

COLUMNS = ("user", "server", "access", "hours", "avg_vram_gib", "peak_vram_gib", "gib_hours", "charge")
_HOUR_MS = 3_600_000
_NAMED_LIMIT = 5

# User, server and access path.
Key = tuple[str, str, str]


def _brief(hours: float) -> str:
    return f"{hours:.2f}".rstrip("0").rstrip(".") if hours >= 0.01 else f"{hours:.4f}"


class Entry(NamedTuple):
    """Use at one price, in the period that begins at `since`."""

    since: int
    key: Key
    price: Decimal
    amount: Amount
    model: str


class Bill(NamedTuple):
    since: int
    until: int
    prices: Prices
    rows: list[Line]
    gaps: dict[str, list[Gap]]
    """By server."""
    caveats: list[str]

    def totals(self) -> Line:
        def summed(key: str) -> float:
            return round(sum(row[key] or 0.0 for row in self.rows), 6)

        is_known = not self.rows or any(row["charge"] is not None for row in self.rows)
        return {
            "hours": summed("hours"),
            "gib_hours": summed("gib_hours") if is_known else None,
            "charge": sum((row["charge"] or 0 for row in self.rows), Decimal("0.00")) if is_known else None,
            "users": len({row["user"] for row in self.rows}),
        }

    def notes(self) -> list[str]:
        found = [f"{server}: {describe_gaps(gaps)}" for server, gaps in self.gaps.items()] + self.caveats
        for key, words in (
            ("unmetered_hours", "have no memory records, and are not priced"),
            ("guessed_hours", "are charged to an owner who is a guess, from evidence that a user could have forged"),
        ):
            hours: Counter[str] = Counter()
            for row in self.rows:
                hours.update({row["user"]: row[key]} if row[key] else {})
            named = [f"{user} {_brief(figure)}" for user, figure in hours.most_common(_NAMED_LIMIT)]
            more = f" and {len(hours) - len(named)} more" * (len(hours) > len(named))
            found += [f"{_brief(sum(hours.values()))} h {words} ({', '.join(named)}{more})"] * bool(hours)
        return found

    def to_csv(self) -> str:
        return csvtext.encode([COLUMNS, *([row[column] for column in COLUMNS] for row in self.rows)])

    def to_document(self) -> Line:
        def plain(row: Line) -> Line:
            return row | {"charge": None if row["charge"] is None else float(row["charge"])}

        rates = [{"rate": float(r.price), "model": r.model or None, "from": r.since or None} for r in self.prices.rates]
        return {
            "from": self.since,
            "to": self.until,
            "currency": self.prices.currency or None,
            "rates": rates,
            "rows": list(map(plain, self.rows)),
            "total": plain(self.totals()),
            "notes": self.notes(),
            "gaps": [{"server": server, **gap.to_json()} for server, gaps in self.gaps.items() for gap in gaps],
        }


def whole_minutes(since: float, until: float, now: float) -> tuple[int, int]:
    """Both ends go back to the minute, so that windows which meet share none. One that ends now keeps its last."""
    return int(since // 60 * 60), int(until // 60 * 60) + 60 * (int(now) <= until <= now)


def _row(key: Key, amount: Amount, by_price: dict[Decimal, int]) -> Line:
    known = amount.metered_ms > 0
    exact = sum(Fraction(price) * byte_minutes for price, byte_minutes in by_price.items()) / Fraction(GIB_HOUR)
    gib_hours = amount.byte_minutes / GIB_HOUR
    return {
        **dict(zip(COLUMNS, key, strict=False)),
        "hours": round(amount.card_ms / _HOUR_MS, 6),
        "avg_vram_gib": round(gib_hours / (amount.metered_ms / _HOUR_MS), 3) if known else None,
        "peak_vram_gib": round(amount.peak_bytes / GIB, 3) if known else None,
        "gib_hours": round(gib_hours, 6) if known else None,
        "charge": Decimal(f"{int(exact * 100 + Fraction(1, 2))}e-2") if known else None,
        "unmetered_hours": round((amount.card_ms - amount.metered_ms) / _HOUR_MS, 6),
        "guessed_hours": round(amount.guessed_ms / _HOUR_MS, 6),
    }


def _doubts(servers: list[Tracked], until: int) -> Iterator[str]:
    holders: dict[tuple[str, str], str] = {}
    for name, parts in servers:
        begins = min((part.history.begins for part in parts if part.history.begins is not None), default=None)
        if begins is None or begins >= until:
            yield f"{name} has no history" + ("" if begins is None else f" before {format_moment(begins)}")
        server = parts[0].history.server
        for other in {holders.setdefault((server.hostname, gpu.uuid), name) for gpu in server.gpus} - {name}:
            yield f"{other} and {name} have the same name and GPU: if their histories overlap, that time counts twice"


class Accounts:
    """Read once. It then gives the bill for any window between two of its edges, which are whole minutes."""

    def __init__(self, servers: list[Tracked], edges: Iterable[int], prices: Prices) -> None:
        self.prices, self._servers = prices, servers
        self.entries: list[Entry] = []
        self._spans: list[tuple[str, Span]] = []
        self._gaps: dict[str, list[Gap]] = defaultdict(list)
        edges = sorted(set(edges))
        edges = sorted({*edges, *(rate.since for rate in prices.rates if edges[0] < rate.since < edges[-1])})
        for name, parts in servers:
            for history, since, until in parts:
                first, last = int(max(since, edges[0])), int(min(until, edges[-1]))
                if first >= last:
                    continue
                own = [first, *edges[bisect_right(edges, first) : bisect_left(edges, last)], last]
                amounts, spans, gaps = history.read(own)
                self.entries += [
                    Entry(own[period], (user, name, access), prices.at(model, own[period]), amount, model)
                    for (period, user, access, model), amount in amounts.items()
                ]
                self._spans += [(name, s._replace(begin=max(s.begin, first), end=min(s.end, last))) for s in spans]
                self._gaps[name] += filter(None, (gap.within(first, last) for gap in gaps))

    def _unmetered(self, since: int, until: int) -> Iterable[tuple[Key, Amount]]:
        cards: dict[tuple[str, str, int], list[Presence]] = defaultdict(list)
        for server, (holder, _, begin, end) in self._spans:
            if (first := max(begin, since)) < (last := min(end, until)):
                presence = Presence(first * 1000, last * 1000, holder.access, False, False)
                cards[holder.user, server, holder.gpu].append(presence)
        for (user, server, _), presences in cards.items():
            yield from (((user, server, access), amount) for access, amount in share_time(presences).items())

    def bill(self, since: int, until: int, users: Collection[str] = ()) -> Bill:
        amounts: dict[Key, Amount] = defaultdict(Amount)
        by_price: dict[Key, dict[Decimal, int]] = defaultdict(Counter)
        unmodelled = 0
        for begins, key, price, amount, model in self.entries:
            if since <= begins < until:
                unmodelled += 0 if model else amount.byte_minutes
                amounts[key].add(amount)
                by_price[key][price] += amount.byte_minutes
        for key, amount in self._unmetered(since, until):
            amounts[key].add(amount)
        rows = [_row(key, amount, by_price[key]) for key, amount in amounts.items() if not users or key[0] in users]
        rows.sort(key=lambda r: (-(r["charge"] or 0), -(r["gib_hours"] or 0), r["user"], r["server"], r["access"]))
        gaps = {name: list(filter(None, (g.within(since, until) for g in gaps))) for name, gaps in self._gaps.items()}
        caveats = list(_doubts(self._servers, until))
        if unmodelled and any(rate.model for rate in self.prices.rates):
            caveats.append(
                f"{_brief(unmodelled / GIB_HOUR)} GiB-hours were on cards of unknown model, at the general rate"
            )
        if any(row["user"] == "unknown" and row["gib_hours"] for row in rows):
            caveats.append("`unknown` is use whose owner was not found, or is missing from the event log")
        return Bill(since, until, self.prices, rows, {name: found for name, found in gaps.items() if found}, caveats)
