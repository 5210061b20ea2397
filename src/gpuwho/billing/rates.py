"""What a GiB-hour costs, by GPU model and date."""

import re
from decimal import Decimal
from typing import NamedTuple

from gpuwho.history.times import format_moment, parse_when
from gpuwho.settings import Settings


class Rate(NamedTuple):
    price: Decimal
    model: str = ""
    since: int = 0

    def precedence(self) -> tuple[int, int]:
        """The most specific model prevails, and then the latest date."""
        return len(self.model), self.since

    def covers(self, name: str) -> bool:
        # Whole words, or A10 would price an A100.
        pattern = rf"(?<![^\W_]){re.escape(self.model)}(?![^\W_])"
        return not self.model or re.search(pattern, name, re.IGNORECASE) is not None


class Prices:
    def __init__(self, settings: Settings, flat_rate: str | None = None) -> None:
        self.currency = settings.currency
        self.rates = [Rate(Decimal(flat_rate or settings.rate))]
        for price, model, since in () if flat_rate else settings.rates:
            self.rates.append(Rate(Decimal(price), model, int(parse_when(since, 0)) // 60 * 60 if since else 0))
        self._known: dict[tuple[str, int], Decimal] = {}

    def at(self, name: str, moment: int) -> Decimal:
        if (name, moment) not in self._known:
            fitting = [rate for rate in reversed(self.rates) if rate.since <= moment and rate.covers(name)]
            self._known[name, moment] = max(fitting, key=Rate.precedence).price
        return self._known[name, moment]

    def money(self, amount: Decimal) -> str:
        return f"{amount:f} {self.currency}".rstrip()

    def describe(self) -> str:
        others = [
            f"{rate.price:f}"
            + f" on {rate.model}" * bool(rate.model)
            + f" from {format_moment(rate.since).removesuffix(' 00:00')}" * bool(rate.since)
            for rate in self.rates[1:]
        ]
        return "; ".join([f"{self.money(self.rates[0].price)} a GiB-hour", *others])
