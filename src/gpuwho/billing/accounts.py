"""Reading the servers' use, and pricing it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from gpuwho.billing.bill import Bill, brief_hours
from gpuwho.billing.rates import Price, Prices
from gpuwho.billing.rows import Key, Priced, make_row, order
from gpuwho.history.query.amounts import GIB_HOUR, HOUR_MS, Amount
from gpuwho.history.query.gaps import clipped, of_cards
from gpuwho.history.query.servers import ServerHistory
from gpuwho.history.query.totals import Query
from gpuwho.history.store.records import Gap
from gpuwho.history.times import format_moment

# All that a price can depend on. The database answers no other query.
BY_PRICE = attrgetter("owner", "device.model", "device.profile", "device.share")


class Entry(NamedTuple):
    """Use at one price, in the period that begins at `since`."""

    since: int
    key: Key
    price: Price
    amount: Amount
    model: str | None
    share: float
    """Of a card, for a slice's times."""


def whole_minutes(since: float, until: float, now: float) -> tuple[int, int]:
    """Both ends go back to the minute, so that windows which meet share none. One that ends now keeps its last."""
    return int(since // 60 * 60), int(until // 60 * 60) + 60 * (int(now) <= until <= now)


def _caveats(servers: list[ServerHistory], since: int, until: int) -> Iterator[str]:
    holders: dict[tuple[str, str], str] = {}
    for history in servers:
        (name, sources), begins = history, history.begins()
        # What was pruned is no gap, and the bill would pass for a whole one.
        if begins is None or begins >= until or 0 < since < begins:
            yield f"{name} has no history" + ("" if begins is None else f" before {format_moment(begins)}")
        if any(source.is_incomplete for source in sources):
            yield f"the database's history of {name} is incomplete: a push from it has not finished"
        server = sources[0].server
        for other in {holders.setdefault((server.hostname, device_id), name) for device_id in server.devices} - {name}:
            yield f"{other} and {name} have the same name and GPU: if their histories overlap, that time counts twice"


class Accounts:
    """Read once. It then gives the bill for any window between two of its edges, which are whole minutes."""

    def __init__(
        self,
        servers: list[ServerHistory],
        edges: Iterable[int],
        prices: Prices,
        users: Iterable[str] = (),
        gpus: Iterable[int] = (),
        groups: Iterable[str | None] = (),
    ) -> None:
        """Only these users, card indices and groups count, where any are named. None is the use in no group."""
        self.prices, self._servers, groups = prices, servers, frozenset(groups)
        self.entries: list[Entry] = []
        self._gaps: dict[str, list[Gap]] = {}
        edges = sorted(set(edges))
        edges = sorted({*edges, *(moment for moment in prices.moments if edges[0] < moment < edges[-1])})
        query = Query(BY_PRICE, frozenset(users), by_access=True, is_coarse=True, gpus=frozenset(gpus))
        group_at, price_at = cache(prices.groups.at), cache(prices.at)
        for server in servers if len(edges) > 1 else ():
            use = server.read(query, edges)
            self._gaps[server.name] = of_cards(use.gaps, query.gpus)
            for (period, (user, model, profile, share), path), amount in use.amounts.items():
                (access, account), since = path or ("unknown", ""), edges[period]
                group = group_at(user, account, since) if prices.groups.names else None
                if (amount.card_ms or amount.byte_minutes or prices.charges_cards) and (not groups or group in groups):
                    price = price_at(model or "", since, group, profile)
                    self.entries.append(Entry(since, (user, server.name, access, group), price, amount, model, share))

    def bill(self, since: int, until: int) -> Bill:
        priced: dict[Key, Priced] = defaultdict(lambda: defaultdict(Amount))
        unmodelled = Amount()
        # A card that is there but unused counts, as does one that was used and has since been removed.
        models = {each.model or "" for server in self._servers for each in server.sources[0].server.present_devices()}
        for begins, key, price, amount, model, share in self.entries:
            if since <= begins < until:
                priced[key][price, share].add(amount)
                models.add(model or "")
                if not model:
                    unmodelled.add(amount)
        rows = sorted((make_row(key, amounts, self.prices) for key, amounts in priced.items()), key=order)
        gaps = {name: found for name, gaps in self._gaps.items() if (found := clipped(gaps, since, until))}
        caveats = list(_caveats(self._servers, since, until))
        for part, size, unit in (
            ("rate", unmodelled.byte_minutes / GIB_HOUR, "GiB-hours"),
            ("card_hour_rate", (unmodelled.card_ms + unmodelled.empty_ms) / HOUR_MS, "card-hours"),
        ):
            if size and any(rate.model for rate in self.prices.rates[part]):
                caveats.append(f"{brief_hours(size)} {unit} were on cards of unknown model, at the general rate")
        for item, model in self.prices.unmatched(models, until).items():
            caveats.append(f"billing.rates: item {item} is not used: its model {model!r} matches no card of this bill")
        if any(row["user"] == "unknown" and (row["gib_hours"] or row["charge"]) for row in rows):
            caveats.append("`unknown` is use whose owner was not found, or is missing from the event log")
        owners = {row["user"] for row in rows}
        corrections = [
            (server.name, record)
            for server in self._servers
            for record in server.reassignments().between(since, until)
            if not owners.isdisjoint([record.to, *record.owners])
        ]
        return Bill(since, until, self.prices, rows, gaps, caveats, corrections)
