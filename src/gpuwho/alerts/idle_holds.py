"""The processes that hold a card and do no work on it, and what that has cost."""

from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from itertools import pairwise
from typing import NamedTuple

from gpuwho.billing.rates import Prices
from gpuwho.history import Line
from gpuwho.live.runtime.heartbeat import CardReadings
from gpuwho.units import GIB


class IdleHold(NamedTuple):
    """`gpu` and `process` are as in the snapshot's JSON."""

    gpu: Line
    process: Line
    cost: Decimal | None
    """Of the idle time, at the memory that it holds now."""

    @property
    def may_be_parked(self) -> bool:
        """As far as the snapshot shows. `gpuwho park` checks more."""
        is_whole_nvidia_card = self.gpu.get("vendor", "nvidia") == "nvidia" and not self.gpu["mig"]
        return (
            is_whole_nvidia_card
            and bool(self.process["mem"])
            and not (self.process["job"] or self.process["container"])
        )


def _cost(prices: Prices, gpu: Line, process: Line, now: int) -> Decimal | None:
    if process["mem"] is None:
        return None
    since, owner, cost = now - process["idle_s"], process["owner"], Decimal(0)
    # The card-hour is charged once, however many processes its owner has on the card.
    sharers = sum(each["owner"] == owner for each in gpu["procs"]) or 1
    for begin, end in pairwise(sorted({since, now, *(each for each in prices.moments if since < each < now)})):
        price = prices.at(gpu["name"], begin, prices.groups.at(owner, "", begin))
        cost += (price.gib_hour * int(process["mem"]) / GIB + price.card_hour / sharers) * (end - begin) / 3600
    return cost.quantize(Decimal("0.01"), ROUND_HALF_UP)


def _holds(snapshot: Line, least_s: float, prices: Prices) -> Iterator[IdleHold]:
    for gpu in snapshot["gpus"]:
        for process in gpu["procs"]:
            if (idle_s := process.get("idle_s")) is not None and idle_s >= least_s:
                yield IdleHold(gpu, process, _cost(prices, gpu, process, snapshot["t"]))


def idle_holds(snapshot: Line, least_s: float, prices: Prices) -> list[IdleHold]:
    """The costliest first."""
    return sorted(_holds(snapshot, least_s, prices), key=lambda hold: (-(hold.cost or 0), -hold.process["idle_s"]))


def unknowns(snapshot: Line, cards: dict[str, CardReadings]) -> Iterator[tuple[Line, Line]]:
    """Each process that is known neither to be idle nor to work, after its card."""
    for gpu in snapshot["gpus"]:
        working = cards.get(gpu["uuid"], CardReadings()).working
        for process in gpu["procs"]:
            if process.get("idle_s") is None and not process.get("util") and process["pid"] not in working:
                yield gpu, process
