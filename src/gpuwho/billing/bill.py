"""The bill: each user's use of each server, priced. Its rows are those of the text, the CSV, the JSON and the board."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

from gpuwho import csvtext
from gpuwho.billing.rates import Prices
from gpuwho.history import Line
from gpuwho.history.query.amounts import GIB_HOUR, HOUR_MS, Amount
from gpuwho.history.query.gaps import clipped, describe_gaps
from gpuwho.history.query.servers import ServerHistory
from gpuwho.history.query.totals import Query
from gpuwho.history.store.records import Gap
from gpuwho.history.times import format_moment
from gpuwho.units import GIB

COLUMNS = ("user", "server", "access", "hours", "avg_vram_gib", "peak_vram_gib", "gib_hours", "charge")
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
    model: str | None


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
        "hours": round(amount.card_ms / HOUR_MS, 6),
        "avg_vram_gib": round(gib_hours / (amount.metered_ms / HOUR_MS), 3) if known else None,
        "peak_vram_gib": round(amount.peak_bytes / GIB, 3) if known else None,
        "gib_hours": round(gib_hours, 6) if known else None,
        "charge": Decimal(f"{int(exact * 100 + Fraction(1, 2))}e-2") if known else None,
        "unmetered_hours": round((amount.card_ms - amount.metered_ms) / HOUR_MS, 6),
        "guessed_hours": round(amount.guessed_ms / HOUR_MS, 6),
    }


def _caveats(servers: list[ServerHistory], until: int) -> Iterator[str]:
    holders: dict[tuple[str, str], str] = {}
    for name, sources in servers:
        begins = min((source.begins for source in sources if source.begins is not None), default=None)
        if begins is None or begins >= until:
            yield f"{name} has no history" + ("" if begins is None else f" before {format_moment(begins)}")
        if any(source.is_incomplete for source in sources):
            yield f"the database's history of {name} is incomplete: a push from it has not finished"
        server = sources[0].server
        for other in {holders.setdefault((server.hostname, device_id), name) for device_id in server.devices} - {name}:
            yield f"{other} and {name} have the same name and GPU: if their histories overlap, that time counts twice"


class Accounts:
    """Read once. It then gives the bill for any window between two of its edges, which are whole minutes."""

    def __init__(
        self, servers: list[ServerHistory], edges: Iterable[int], prices: Prices, users: Iterable[str] = ()
    ) -> None:
        self.prices, self._servers = prices, servers
        self.entries: list[Entry] = []
        self._gaps: dict[str, list[Gap]] = {}
        edges = sorted(set(edges))
        edges = sorted({*edges, *(rate.since for rate in prices.rates if edges[0] < rate.since < edges[-1])})
        query = Query(attrgetter("owner", "device.model"), frozenset(users), by_access=True, is_coarse=True)
        for server in servers if len(edges) > 1 else ():
            use = server.read(query, edges)
            self._gaps[server.name] = use.gaps
            for (period, (user, model), access), amount in use.amounts.items():
                price = prices.at(model or "", edges[period])
                self.entries.append(Entry(edges[period], (user, server.name, str(access)), price, amount, model))

    def bill(self, since: int, until: int) -> Bill:
        amounts: dict[Key, Amount] = defaultdict(Amount)
        by_price: dict[Key, dict[Decimal, int]] = defaultdict(Counter)
        unmodelled = 0
        for begins, key, price, amount, model in self.entries:
            if since <= begins < until:
                unmodelled += 0 if model else amount.byte_minutes
                amounts[key].add(amount)
                by_price[key][price] += amount.byte_minutes
        rows = [_row(key, amount, by_price[key]) for key, amount in amounts.items()]
        rows.sort(key=lambda r: (-(r["charge"] or 0), -(r["gib_hours"] or 0), r["user"], r["server"], r["access"]))
        gaps = {name: clipped(gaps, since, until) for name, gaps in self._gaps.items()}
        caveats = list(_caveats(self._servers, until))
        if unmodelled and any(rate.model for rate in self.prices.rates):
            caveats.append(
                f"{_brief(unmodelled / GIB_HOUR)} GiB-hours were on cards of unknown model, at the general rate"
            )
        if any(row["user"] == "unknown" and row["gib_hours"] for row in rows):
            caveats.append("`unknown` is use whose owner was not found, or is missing from the event log")
        return Bill(since, until, self.prices, rows, {name: found for name, found in gaps.items() if found}, caveats)
