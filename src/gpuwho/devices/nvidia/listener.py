"""The driver calls that block, each kind on a thread of its own so that no tick waits for them."""

import ctypes
import threading
import time
from collections import deque
from typing import Any

import pynvml

from gpuwho import _native
from gpuwho.devices import Device
from gpuwho.devices.nvidia.session import ask, borrowed, reason_for
from gpuwho.devices.nvidia.telemetry import read_pcie_traffic
from gpuwho.devices.readings import NOT_SAMPLED, Fault, Reading

_SHORTEST_PCIE_ROUND_S = 0.5
_XID_WAIT_MS = 1000
_XID_RETRY_S = 1.0
# A failing card can raise thousands a second.
_XID_BACKLOG = 100


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class NvidiaListener:
    def __init__(self) -> None:
        self._devices: list[Device] = []
        self._traffic: dict[str, list[Reading]] = {}
        self._states: dict[str, Reading] = {}
        self._xids: deque[Fault] = deque()
        self._sample_wanted, self._devices_changed = threading.Event(), threading.Event()
        for loop in (self._sample_pcie, self._listen_for_xids):
            threading.Thread(target=loop, daemon=True).start()

    def follow(self, devices: list[Device]) -> None:
        before, self._devices = self._devices, devices
        if [(device.id, device.index) for device in before] != [(device.id, device.index) for device in devices]:
            self._devices_changed.set()
        self._sample_wanted.set()

    def state(self, device: Device) -> Reading:
        return self._states.get(device.key, NOT_SAMPLED)

    def take_faults(self) -> list[Fault]:
        return [self._xids.popleft() for _ in range(len(self._xids))]

    def take_pcie_traffic(self, device: Device) -> list[Reading]:
        return self._traffic.pop(device.key, [NOT_SAMPLED, NOT_SAMPLED])

    def _sample_pcie(self) -> None:
        while self._sample_wanted.wait():
            self._sample_wanted.clear()
            began = time.monotonic()
            for device in self._devices:
                self._traffic[device.key] = read_pcie_traffic(device)
            time.sleep(max(began + _SHORTEST_PCIE_ROUND_S - time.monotonic(), 0))

    def _listen_for_xids(self) -> None:
        while True:
            self._devices_changed.wait(_XID_RETRY_S)
            self._devices_changed.clear()
            if not _native.driver_started():
                self._states = {}
            elif devices := self._devices:
                try:
                    with borrowed():
                        self._listen(devices)
                except pynvml.NVMLError as error:
                    self._states = {device.key: reason_for(error.value) for device in devices}

    def _listen(self, devices: list[Device]) -> None:
        events, ids = pynvml.nvmlEventSetCreate(), {}
        try:
            for device in devices:
                _, code = ask(device, pynvml.nvmlDeviceRegisterEvents, pynvml.nvmlEventTypeXidCriticalError, events)
                self._states[device.key] = reason_for(code) if code else 1
                ids[ask(device, _address)[0]] = device.key
            # A session that is due to end stays open until the event set has been freed.
            while not self._devices_changed.is_set() and _native.driver_started():
                try:
                    event = pynvml.nvmlEventSetWait_v2(events, _XID_WAIT_MS)
                except pynvml.NVMLError_Timeout:
                    continue
                if len(self._xids) >= _XID_BACKLOG:
                    time.sleep(0.01)
                elif source := ids.get(_address(event.device)):
                    self._xids.append((time.time(), source, event.eventData))
        finally:
            pynvml.nvmlEventSetFree(events)
