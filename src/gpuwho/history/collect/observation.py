"""What one tick saw, as plain data for the tracker."""

from dataclasses import dataclass, field

from gpuwho.devices import Device
from gpuwho.devices.readings import Reading
from gpuwho.history.store.records import Hold, Who


@dataclass(slots=True)
class Sighting:
    pid: int
    ticks: int | None
    pst: int
    who: Who
    mem_bytes: int | None
    util: float | None = None
    hidden: bool = False
    """A rule hides it, so it is followed only if it is being followed already."""


@dataclass(slots=True)
class AccountingRecord:
    pid: int
    start: float
    end: float
    util: int | None
    max_mem_bytes: int | None
    hidden: bool = False


@dataclass(slots=True)
class Listing:
    """The processes on one card."""

    device: Device
    trouble: str | None = None
    """Why the list cannot be trusted."""
    sightings: list[Sighting] = field(default_factory=list)
    records: list[AccountingRecord] | None = None
    """Of finished processes; None where accounting is off."""
    has_unnamed_work: bool = False
    """The card is working, and the driver does not say for whom."""
    energy: Reading | None = None
    """The card's counter: the one reading that serves the whole tick. None if the driver did not answer."""
    power_w: float | None = None
    """Of a card without a counter: a sample, which stands for the time since the last tick."""
    holds: list[Hold] = field(default_factory=list)
    """Its leases and allocations, of no length."""

    @property
    def energy_mj(self) -> int | None:
        return None if self.energy is None or isinstance(self.energy, str) else int(self.energy)


@dataclass(slots=True)
class Observation:
    now: float
    boot: str | None
    booted: float
    """The clock less the time since boot. It changes only when the clock is stepped."""
    allowance_s: float
    sampled: bool
    listings: list[Listing] = field(default_factory=list)
    trouble: str | None = None
    """Why the driver could not be asked at all."""
    exited: set[str] = field(default_factory=set)
    """The ids of those open stays, on cards that are no longer listed, whose processes are gone."""
