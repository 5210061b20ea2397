"""A card's gauges, counters and bus address, and its processes' utilization."""

import time
from collections.abc import Callable
from typing import Any

import pynvml

from gpuwho.devices import Device
from gpuwho.devices.nvidia.session import ask, reason_for
from gpuwho.devices.readings import SLOWDOWNS, UNSUPPORTED, Reading

_ALL_ONES = ((1 << 32) - 1, (1 << 64) - 1)
# Later drivers renumbered the newer fields for slowdown. These six, from 74 on, have not changed.
_SLOWDOWN_FIELDS = [74 + policy for policy in range(len(SLOWDOWNS))]
# The driver samples about five times a second: a shorter look back could find nothing, and call a busy job idle.
_SHORTEST_LOOK_BACK_S = 1.0


def _figure(value: int, code: int, divisor: int = 1) -> Reading:
    if code or value in _ALL_ONES:
        return reason_for(code) if code else UNSUPPORTED
    return value if divisor == 1 else value / divisor


def _read(device: Device, function: Callable[..., Any], *arguments: object, divisor: int = 1) -> Reading:
    return _figure(*ask(device, function, *arguments), divisor)


def _temperature(device: Device) -> Reading:
    """Older drivers and bindings lack the first call, and newer ones are to drop the second."""
    calls = [getattr(pynvml, name, None) for name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")]
    readings = (_read(device, call, pynvml.NVML_TEMPERATURE_GPU) for call in calls if call)
    return next((reading for reading in readings if reading != UNSUPPORTED), UNSUPPORTED)


def read_gauges(device: Device) -> list[Reading]:
    rates, code = ask(device, pynvml.nvmlDeviceGetUtilizationRates)
    return [
        _read(device, pynvml.nvmlDeviceGetPowerUsage, divisor=1000),
        *(_figure(getattr(rates, part, 0), code) for part in ("gpu", "memory")),
        *(_read(device, pynvml.nvmlDeviceGetClockInfo, kind) for kind in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)),
        _temperature(device),
    ]


def read_pcie_traffic(device: Device) -> list[Reading]:
    """From the card and to it. This blocks for 20 ms each way."""
    ways = pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES
    return [_read(device, pynvml.nvmlDeviceGetPcieThroughput, way, divisor=1000) for way in ways]


def _slowdowns(device: Device) -> list[Reading]:
    fields, code = ask(device, pynvml.nvmlDeviceGetFieldValues, _SLOWDOWN_FIELDS)
    readings = []
    for policy in range(len(SLOWDOWNS)):
        reading = reason_for(code) if code else _figure(fields[policy].value.ullVal, fields[policy].nvmlReturn)
        if reading == UNSUPPORTED and hasattr(pynvml, "nvmlDeviceGetViolationStatus"):
            status, old_code = ask(device, pynvml.nvmlDeviceGetViolationStatus, policy)
            reading = _figure(getattr(status, "violationTime", 0), old_code)
        readings.append(reading if isinstance(reading, str) else reading // 1_000_000)
    return readings


def read_errors(device: Device) -> list[Reading]:
    kinds = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    ecc = [_read(device, pynvml.nvmlDeviceGetTotalEccErrors, kind, pynvml.NVML_VOLATILE_ECC) for kind in kinds]
    return [*ecc, _read(device, pynvml.nvmlDeviceGetPcieReplayCounter)]


def read_energy(device: Device) -> Reading:
    return _read(device, pynvml.nvmlDeviceGetTotalEnergyConsumption)


def read_counters(device: Device, energy: Reading | None = None) -> list[Reading]:
    return [read_energy(device) if energy is None else energy, *read_errors(device), *_slowdowns(device)]


def read_bus_address(device: Device) -> Reading:
    pci, code = ask(device, pynvml.nvmlDeviceGetPciInfo)
    return reason_for(code) if code else int(pci.domain << 16 | pci.bus << 8 | pci.device)


def read_activity(device: Device, look_back_s: float) -> dict[int, float] | None:
    since_us = int((time.time() - max(look_back_s, _SHORTEST_LOOK_BACK_S)) * 1e6)
    samples, code = ask(device, pynvml.nvmlDeviceGetProcessUtilization, since_us)
    if code not in (0, pynvml.NVML_ERROR_NOT_FOUND):
        return None
    readings: dict[int, list[int]] = {}
    for sample in samples or ():
        if sample.smUtil <= 100:
            readings.setdefault(sample.pid, []).append(sample.smUtil)
    return {pid: sum(values) / len(values) for pid, values in readings.items() if any(values)}
