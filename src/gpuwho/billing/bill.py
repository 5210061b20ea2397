"""The bill: each user's use of each server, priced. Its rows are those of the text, the CSV, the JSON and the board."""

from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from gpuwho import csvtext
from gpuwho.billing.rates import Prices
from gpuwho.billing.rows import MONEY, PARTS, added_up, added_up_by
from gpuwho.history import Line
from gpuwho.history.query.gaps import describe_gaps
from gpuwho.history.store.reassignments import Reassignment
from gpuwho.history.store.records import Gap
from gpuwho.history.times import format_moment

# Whatever the settings add comes after these, whose places in the CSV are fixed.
COLUMNS = ("user", "server", "access", "hours", "avg_vram_gib", "peak_vram_gib", "gib_hours", "charge")
TOTALS_BY = ("group", "user", "server")
_OPTIONAL = ("group", "held_hours", "kwh", "unpowered_hours", *PARTS)
_NAMED_LIMIT = 5


def brief_hours(hours: float) -> str:
    return f"{hours:.2f}".rstrip("0").rstrip(".") if hours >= 0.01 else f"{hours:.4f}"


def columns_for(prices: Prices, by: str | None = None) -> tuple[str, ...]:
    """Groups and parts are shown only where the settings have them."""
    cards, energy = prices.charges_cards, prices.charges_energy
    parts = [part for part, is_shown in zip(PARTS, (cards or energy, cards, energy), strict=True) if is_shown]
    more = *["held_hours"] * cards, *["kwh"] * energy, *parts
    return (
        (by, "hours", "gib_hours", "charge", *more) if by else (*COLUMNS, *["group"] * bool(prices.groups.names), *more)
    )


def _describe(server: str, record: Reassignment) -> str:
    change = f"{record.kind} {record.name} from {', '.join(record.owners)} to {record.to}"
    return f"{server}: {record.by} reassigned {change} on {format_moment(record.t)}: {record.reason}"


class Bill(NamedTuple):
    since: int
    until: int
    prices: Prices
    rows: list[Line]
    """One for each user, server, access path and group."""
    gaps: dict[str, list[Gap]]
    """By server."""
    caveats: list[str]
    reassignments: list[tuple[str, Reassignment]]
    """Each with its server."""
    by: str | None = None
    """What the rows are added up by when they are shown."""

    def columns(self) -> tuple[str, ...]:
        return columns_for(self.prices, self.by)

    def shown_rows(self) -> list[Line]:
        return added_up_by(self.by, self.rows) if self.by else self.rows

    def totals(self) -> Line:
        sums = added_up(self.rows)
        if not self.rows:
            sums = {key: Decimal("0.00") if key in MONEY else 0 for key in sums}
        first = {key: sums[key] for key in ("hours", "gib_hours", "charge")}
        rest = {key: sums[key] for key in ("held_hours", "kwh", *PARTS)}
        return first | {"users": len({row["user"] for row in self.rows})} | rest

    def notes(self) -> list[str]:
        return self.figure_notes() + [_describe(server, record) for server, record in self.reassignments]

    def figure_notes(self) -> list[str]:
        """What is missing from the figures or uncertain in them: the notes without the reassignments."""
        found = [f"{server}: {describe_gaps(gaps)}" for server, gaps in self.gaps.items()] + self.caveats
        prices = self.prices
        unpriced = "their memory is" if prices.charges_cards or prices.charges_energy else "are"
        for key, words in (
            ("unmetered_hours", f"have no memory records, and {unpriced} not priced"),
            *[("unpowered_hours", "have no energy records, and their energy is not priced")] * prices.charges_energy,
            ("guessed_hours", "are charged to an owner who is a guess, from evidence that a user could have forged"),
        ):
            hours: Counter[str] = Counter()
            for row in self.rows:
                hours.update({row["user"]: row[key]} if row[key] else {})
            named = [f"{user} {brief_hours(figure)}" for user, figure in hours.most_common(_NAMED_LIMIT)]
            more = f" and {len(hours) - len(named)} more" * (len(hours) > len(named))
            found += [f"{brief_hours(sum(hours.values()))} h {words} ({', '.join(named)}{more})"] * bool(hours)
        return found

    def to_csv(self) -> str:
        columns = self.columns()
        return csvtext.encode([columns, *([row[column] for column in columns] for row in self.shown_rows())])

    def to_document(self) -> Line:
        """Like the columns, it has keys for groups and parts only where the settings have them."""
        in_force, shown = self.prices.in_force(), self.columns()
        shown += ("unpowered_hours",) * self.prices.charges_energy

        def plain(row: Line) -> Line:
            kept = {key: value for key, value in row.items() if key in shown or key not in _OPTIONAL}
            return kept | {key: float(kept[key]) for key in MONEY if kept.get(key) is not None}

        rates = {
            f"{key}s": [
                {"rate": float(rate.price), "model": rate.model or None, "from": rate.since or None}
                | {name: value for name in ("group", "profile") if (value := getattr(rate, name))}
                for rate in each
            ]
            for key, each in in_force.items()
        }
        reassignments = [{"server": server, **record.to_json()} for server, record in self.reassignments]
        return {
            "from": self.since,
            "to": self.until,
            "currency": self.prices.currency or None,
            **rates,
            "rows": list(map(plain, self.shown_rows())),
            "total": plain(self.totals()),
            "notes": self.notes(),
            "gaps": [{"server": server, **gap.to_json()} for server, gaps in self.gaps.items() for gap in gaps],
        } | {key: value for key, value in (("by", self.by), ("reassignments", reassignments)) if value}
