"""A bill's rows. Only the finest are rounded, part by part, so that every way of adding them up gives one total."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from gpuwho.billing.rates import Price, Prices
from gpuwho.history import Line
from gpuwho.history.query.amounts import GIB_HOUR, HOUR_MS, KWH, Amount
from gpuwho.units import GIB

NAMES = ("user", "server", "access", "group")
PARTS = ("memory_charge", "card_charge", "energy_charge")
MONEY = (*PARTS, "charge")
_SUMMED = ("hours", "gib_hours", "held_hours", "kwh", "unmetered_hours", "guessed_hours", "unpowered_hours")

# The values of NAMES.
Key = tuple[str, str, str, str | None]
# A row's use, by its price and its share of a card.
Priced = dict[tuple[Price, float], Amount]


def exact_share(share: float) -> Fraction:
    """Slices are sevenths or quarters, which the log holds as floats."""
    return Fraction(share).limit_denominator(64)


def _charge(products: Iterable[Fraction], unit: int) -> Decimal:
    return Decimal(f"{int(sum(products, Fraction()) * 100 / unit + Fraction(1, 2))}e-2")


def _sum_of_known(figures: Iterable[Any]) -> Any:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def make_row(key: Key, priced: Priced, prices: Prices) -> Line:
    total, amounts = Amount(), priced.items()
    for amount in priced.values():
        total.add(amount)

    def hours(name: str) -> float:
        # Unlike sum(), the same in any order: a folder and the database list their amounts differently.
        return math.fsum(getattr(amount, name) * share for (_, share), amount in amounts) / HOUR_MS

    memory = cards = energy = None
    if is_metered := total.metered_ms > 0:
        memory = _charge((Fraction(price.gib_hour) * a.byte_minutes for (price, _), a in amounts), GIB_HOUR)
    if prices.charges_cards:
        held = (
            Fraction(price.card_hour) * exact_share(share) * (a.card_ms + a.empty_ms) for (price, share), a in amounts
        )
        cards = _charge(held, HOUR_MS)
    # An empty hold is known to have used no energy.
    is_powered = total.powered_ms > 0 or not total.card_ms
    if prices.charges_energy and is_powered:
        energy = _charge((Fraction(price.kwh) * a.joules for (price, _), a in amounts), KWH)
    gib_hours, card_hours = total.byte_minutes / GIB_HOUR, hours("card_ms")
    return {
        **dict(zip(NAMES[:3], key, strict=False)),
        "hours": round(card_hours, 6),
        "avg_vram_gib": round(gib_hours / (total.metered_ms / HOUR_MS), 3) if is_metered else None,
        "peak_vram_gib": round(total.peak_bytes / GIB, 3) if is_metered else None,
        "gib_hours": round(gib_hours, 6) if is_metered else None,
        "charge": _sum_of_known((memory, cards, energy)),
        "unmetered_hours": round(card_hours - hours("metered_ms"), 6),
        "guessed_hours": round(hours("guessed_ms"), 6),
        "group": key[3],
        "held_hours": round(card_hours + hours("empty_ms"), 6),
        "kwh": round(total.joules / KWH, 6) if is_powered else None,
        "unpowered_hours": round(card_hours - hours("powered_ms"), 6),
        **dict(zip(PARTS, (memory, cards, energy), strict=True)),
    }


def order(row: Line) -> tuple[Any, ...]:
    return -(row["charge"] or 0), -(row["gib_hours"] or 0), *(row.get(name) or "" for name in NAMES)


def added_up(rows: Sequence[Line]) -> Line:
    """A figure that no row knows stays unknown."""
    sums = {key: _sum_of_known(row[key] for row in rows) for key in (*_SUMMED, *MONEY)}
    if sums["hours"] and not any(row["hours"] and row["kwh"] is not None for row in rows):
        # An empty hold's 0 says nothing of the processes beside it.
        sums |= {"kwh": None, "energy_charge": None}
    return {key: figure if figure is None or key in MONEY else round(figure, 6) for key, figure in sums.items()}


def added_up_by(name: str, rows: Iterable[Line]) -> list[Line]:
    grouped: dict[str | None, list[Line]] = defaultdict(list)
    for row in rows:
        grouped[row[name]].append(row)
    return sorted(({name: value} | added_up(own) for value, own in grouped.items()), key=order)
