"""Reading a card's gauges and counters. Call these `within` a deadline."""

from collections.abc import Callable
from typing import Any

import pynvml

from gpuwho import _native
from gpuwho.devices.nvidia.session import ask
from gpuwho.devices.readings import DENIED, FAILED, SLOWDOWNS, UNSUPPORTED, Reading

_REASONS = {_native.NOT_SUPPORTED: UNSUPPORTED, _native.FUNCTION_NOT_FOUND: UNSUPPORTED, _native.NO_PERMISSION: DENIED}
_ALL_ONES = ((1 << 32) - 1, (1 << 64) - 1)
# Later drivers renumbered the newer fields for slowdown. These six, from 74 on, have stood still.
_SLOWDOWN_FIELDS = [74 + policy for policy in range(len(SLOWDOWNS))]


def reason_for(code: int) -> str:
    return _REASONS.get(code, FAILED)


def _figure(value: int, code: int, divisor: int = 1) -> Reading:
    if code or value in _ALL_ONES:
        return reason_for(code) if code else UNSUPPORTED
    return value if divisor == 1 else value / divisor


def _read(index: int, function: Callable[..., Any], *arguments: object, divisor: int = 1) -> Reading:
    return _figure(*ask(index, function, *arguments), divisor)


def _temperature(index: int) -> Reading:
    """Older drivers and bindings lack the first call, and newer ones are to drop the second."""
    calls = [getattr(pynvml, name, None) for name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")]
    readings = (_read(index, call, pynvml.NVML_TEMPERATURE_GPU) for call in calls if call)
    return next((reading for reading in readings if reading != UNSUPPORTED), UNSUPPORTED)


def read_gauges(index: int) -> list[Reading]:
    """In the order of GAUGES, without PCIe traffic."""
    rates, code = ask(index, pynvml.nvmlDeviceGetUtilizationRates)
    return [
        _read(index, pynvml.nvmlDeviceGetPowerUsage, divisor=1000),
        *(_figure(getattr(rates, part, 0), code) for part in ("gpu", "memory")),
        *(_read(index, pynvml.nvmlDeviceGetClockInfo, kind) for kind in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)),
        _temperature(index),
    ]


def read_pcie_traffic(index: int) -> list[Reading]:
    """From the card and to it. This blocks for 20 ms each way."""
    ways = pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES
    return [_read(index, pynvml.nvmlDeviceGetPcieThroughput, way, divisor=1000) for way in ways]


def _slowdowns(index: int) -> list[Reading]:
    fields, code = ask(index, pynvml.nvmlDeviceGetFieldValues, _SLOWDOWN_FIELDS)
    readings = []
    for policy in range(len(SLOWDOWNS)):
        reading = reason_for(code) if code else _figure(fields[policy].value.ullVal, fields[policy].nvmlReturn)
        if reading == UNSUPPORTED and hasattr(pynvml, "nvmlDeviceGetViolationStatus"):
            status, old_code = ask(index, pynvml.nvmlDeviceGetViolationStatus, policy)
            reading = _figure(getattr(status, "violationTime", 0), old_code)
        readings.append(reading if isinstance(reading, str) else reading // 1_000_000)
    return readings


def read_errors(index: int) -> list[Reading]:
    """In the order of ERRORS. These are the cheap counters."""
    kinds = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    ecc = [_read(index, pynvml.nvmlDeviceGetTotalEccErrors, kind, pynvml.NVML_VOLATILE_ECC) for kind in kinds]
    return [*ecc, _read(index, pynvml.nvmlDeviceGetPcieReplayCounter)]


def read_counters(index: int) -> list[Reading]:
    """In the order of COUNTERS."""
    return [_read(index, pynvml.nvmlDeviceGetTotalEnergyConsumption), *read_errors(index), *_slowdowns(index)]
