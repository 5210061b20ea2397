"""The calls that go through NVIDIA's own binding, which is slow to import. This module is a `Monitor`."""

from gpuwho.devices.nvidia.accounting import PERSISTENCE_ADVICE, accounting_mode, read_finished
from gpuwho.devices.nvidia.listener import NvidiaListener as listen
from gpuwho.devices.nvidia.session import within
from gpuwho.devices.nvidia.telemetry import (
    read_activity,
    read_bus_address,
    read_counters,
    read_energy,
    read_errors,
    read_gauges,
)

__all__ = ["PERSISTENCE_ADVICE", "accounting_mode", "listen", "read_finished", "within"]
__all__ += ["read_activity", "read_bus_address", "read_counters", "read_energy", "read_errors", "read_gauges"]
