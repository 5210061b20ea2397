"""Passes each slower reading on to its card's vendor. This module is a `Monitor`."""

from collections.abc import Callable, Collection

from gpuwho.devices import Device, amd, nvidia
from gpuwho.devices.interface import Listener, Monitor, Result
from gpuwho.devices.readings import AccountingMode, Fault, Finished, Reading

_MONITORS = {"nvidia": nvidia.monitor(), "amd": amd.monitor()}
PERSISTENCE_ADVICE = _MONITORS["nvidia"].PERSISTENCE_ADVICE


def _of(device: Device) -> Monitor:
    return _MONITORS[device.vendor]


def within(timeout_s: float, function: Callable[[], Result]) -> Result:
    # In this order, because NVIDIA's moves the function to another thread, and AMD's deadline is a thread's own.
    return _MONITORS["nvidia"].within(timeout_s, lambda: _MONITORS["amd"].within(timeout_s, function))


def read_gauges(device: Device) -> list[Reading]:
    return _of(device).read_gauges(device)


def read_errors(device: Device) -> list[Reading]:
    return _of(device).read_errors(device)


def read_energy(device: Device) -> Reading:
    return _of(device).read_energy(device)


def read_counters(device: Device, energy: Reading | None = None) -> list[Reading]:
    return _of(device).read_counters(device, energy)


def read_bus_address(device: Device) -> Reading:
    return _of(device).read_bus_address(device)


def read_activity(device: Device, look_back_s: float) -> dict[int, float] | None:
    return _of(device).read_activity(device, look_back_s)


def read_finished(device: Device, running_pids: Collection[int]) -> list[Finished] | None:
    return _of(device).read_finished(device, running_pids)


def accounting_mode(device: Device, enable: bool = False) -> AccountingMode:
    return _of(device).accounting_mode(device, enable)


class MixedListener:
    def __init__(self) -> None:
        self._listeners: dict[str, Listener] = {vendor: monitor.listen() for vendor, monitor in _MONITORS.items()}

    def follow(self, devices: list[Device]) -> None:
        for vendor, listener in self._listeners.items():
            listener.follow([device for device in devices if device.vendor == vendor])

    def state(self, device: Device) -> Reading:
        return self._listeners[device.vendor].state(device)

    def take_faults(self) -> list[Fault]:
        return [fault for listener in self._listeners.values() for fault in listener.take_faults()]

    def take_pcie_traffic(self, device: Device) -> list[Reading]:
        return self._listeners[device.vendor].take_pcie_traffic(device)


listen = MixedListener
