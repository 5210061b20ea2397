"""The slower readings of AMD's cards. This module is a `Monitor`."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Literal

from gpuwho.devices import Device
from gpuwho.devices.amd.reader import reader
from gpuwho.devices.interface import Result
from gpuwho.devices.readings import (
    ASLEEP,
    COUNTERS,
    ERRORS,
    FAILED,
    FROM_POWER,
    GAUGES,
    UNSUPPORTED,
    AccountingMode,
    Fault,
    Finished,
    Reading,
)

PERSISTENCE_ADVICE = "amdgpu has no persistence mode"
_GAUGES_WITHOUT_TRAFFIC = GAUGES[: GAUGES.index("pcie_tx_mb_s")]


class _Patience(threading.local):
    ends: float | None = None


_patience = _Patience()
_USUAL_PATIENCE_S = 10.0


def within(timeout_s: float, function: Callable[[], Result]) -> Result:
    """The reader has a thread of its own already, so each reading only needs to know the deadline."""
    before, _patience.ends = _patience.ends, time.monotonic() + timeout_s
    try:
        return function()
    finally:
        _patience.ends = before


def _read(device: Device, kind: Literal["gauges", "errors", "energy"], names: tuple[str, ...]) -> list[Reading]:
    timeout_s = _USUAL_PATIENCE_S if _patience.ends is None else _patience.ends - time.monotonic()
    readings = reader().read_sensors(device, kind, timeout_s)
    return [readings.get(name, UNSUPPORTED) if readings else FAILED for name in names]


def read_gauges(device: Device) -> list[Reading]:
    return _read(device, "gauges", _GAUGES_WITHOUT_TRAFFIC)


def read_errors(device: Device) -> list[Reading]:
    return _read(device, "errors", ERRORS)


def read_energy(device: Device) -> Reading:
    (reading,) = _read(device, "energy", ("energy",))
    return FROM_POWER if reading in (UNSUPPORTED, ASLEEP) else reading


def read_counters(device: Device, energy: Reading | None = None) -> list[Reading]:
    return [read_energy(device) if energy is None else energy, *_read(device, "errors", COUNTERS[1:])]


def read_bus_address(device: Device) -> Reading:
    address = reader().layout.address_of(device.id)
    return FAILED if address is None else address & ~0xFF | address >> 3 & 31


def read_activity(device: Device, look_back_s: float) -> dict[int, float] | None:
    """As the last snapshot found it: amdgpu keeps no samples."""
    return next((state.activity for state in reader().states if state.device.id == device.id), None)


def read_finished(device: Device, running_pids: Collection[int]) -> list[Finished] | None:
    return None


def accounting_mode(device: Device, enable: bool = False) -> AccountingMode:
    return AccountingMode(False, None, None, UNSUPPORTED, "amdgpu keeps no records of finished processes")


class SilentListener:
    """amdgpu tells its faults only to those who open /dev/kfd, and takes a second to measure PCIe traffic."""

    def follow(self, devices: list[Device]) -> None:
        pass

    def state(self, device: Device) -> Reading:
        return UNSUPPORTED

    def take_faults(self) -> list[Fault]:
        return []

    def take_pcie_traffic(self, device: Device) -> list[Reading]:
        return [UNSUPPORTED, UNSUPPORTED]


listen = SilentListener
