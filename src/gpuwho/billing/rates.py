"""What a GiB-hour, a card-hour and a kWh cost, by GPU model, MIG profile, group and date."""

import re
from decimal import Decimal
from typing import NamedTuple

from gpuwho.billing.groups import Groups, first_minute
from gpuwho.history.times import format_moment
from gpuwho.settings import Settings

# The parts of a charge: each one's key in the settings, and the unit that it prices.
UNITS = {"rate": "GiB-hour", "card_hour_rate": "card-hour", "kwh_rate": "kWh"}


class Price(NamedTuple):
    gib_hour: Decimal
    card_hour: Decimal
    kwh: Decimal


class Rate(NamedTuple):
    price: Decimal
    model: str = ""
    since: int = 0
    group: str = ""
    profile: str = ""
    item: int = 0
    """Its place in `billing.rates`, from 1."""

    def precedence(self) -> tuple[bool, bool, int, int]:
        """A group's rate prevails, then a profile's, then the most specific model's, and then the latest date."""
        return bool(self.group), bool(self.profile), len(self.model), self.since

    def covers(self, name: str) -> bool:
        # Whole words, or A10 would price an A100.
        pattern = rf"(?<![^\W_]){re.escape(self.model)}(?![^\W_])"
        return not self.model or re.search(pattern, name, re.IGNORECASE) is not None

    def applies(self, model: str, moment: float, group: str | None, profile: str | None) -> bool:
        is_named = self.group in ("", group) and self.profile.lower() in ("", (profile or "").lower())
        return is_named and self.since <= moment and self.covers(model)

    def describe(self) -> str:
        cards = f"{self.model} {self.profile}".strip()
        since = f" from {format_moment(self.since).removesuffix(' 00:00')}" * bool(self.since)
        return f"{self.price:f}" + f" on {cards}" * bool(cards) + f" for {self.group}" * bool(self.group) + since


class Prices:
    def __init__(self, settings: Settings, flat_rate: str | None = None) -> None:
        """`flat_rate` stands in for every rate of a GiB-hour."""
        self.currency, self.groups = settings.currency, Groups(settings.groups)
        self.rates = {key: [Rate(Decimal(getattr(settings, key)))] for key in UNITS}
        """By the part's key. The general rate comes first."""
        for number, entry in enumerate(settings.rates, 1):
            since = first_minute(entry["from"]) if "from" in entry else 0
            model, group, profile = (entry.get(key, "") for key in ("model", "group", "profile"))
            if group:
                self.groups.check_known(group, f"billing.rates: item {number}")
            for key in entry.keys() & UNITS:
                self.rates[key].append(Rate(Decimal(entry[key]), model, since, group, profile, number))
        if flat_rate:
            self.rates["rate"] = [Rate(Decimal(flat_rate))]
        self.charges_cards, self.charges_energy = (
            any(rate.price for rate in self.rates[key]) for key in ("card_hour_rate", "kwh_rate")
        )
        self.moments = {rate.since for rates in self.rates.values() for rate in rates} - {0} | self.groups.moments
        """When a price or a group can change."""
        self._known: dict[object, Price] = {}

    def at(self, model: str, moment: float, group: str | None = None, profile: str | None = None) -> Price:
        case = model, max((each for each in self.moments if each <= moment), default=0), group, profile
        if case not in self._known:
            # Reversed, so that an entry dated before all history prevails over the general rate.
            fitting = [[rate for rate in reversed(rates) if rate.applies(*case)] for rates in self.rates.values()]
            self._known[case] = Price(*[max(rates, key=Rate.precedence).price for rates in fitting])
        return self._known[case]

    def in_force(self) -> dict[str, list[Rate]]:
        """The rates of those parts that are charged."""
        is_charged = True, self.charges_cards, self.charges_energy
        return {key: rates for (key, rates), shown in zip(self.rates.items(), is_charged, strict=True) if shown}

    def unmatched(self, models: set[str], until: float) -> dict[int, str]:
        """The `model`, by item, of each entry that begins before `until` and covers none of these."""
        rates = [rate for each in self.in_force().values() for rate in each if rate.model and rate.since < until]
        return dict(sorted((rate.item, rate.model) for rate in rates if not any(map(rate.covers, models))))

    def money(self, amount: Decimal) -> str:
        return f"{amount:f} {self.currency}".rstrip()

    def describe(self) -> str:
        return ", plus ".join(
            "; ".join([f"{self.money(general.price)} a {UNITS[key]}", *map(Rate.describe, others)])
            for key, (general, *others) in self.in_force().items()
        )
