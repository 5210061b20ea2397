"""The driver calls that block, each kind on a thread of its own so that no tick waits for them."""

import ctypes
import threading
import time
from collections import deque
from typing import Any

import pynvml

from gpuwho.devices.nvidia.session import ask
from gpuwho.devices.nvidia.telemetry import read_pcie_traffic, reason_for
from gpuwho.devices.readings import NOT_SAMPLED, Reading

# The cards to attend to: UUIDs by index.
Cards = dict[int, str]

_SHORTEST_PCIE_ROUND_S = 0.5
_XID_WAIT_MS = 1000
_XID_RETRY_S = 1.0
# A failing card can raise thousands a second.
_XID_BACKLOG = 100


class PcieSampler:
    def __init__(self) -> None:
        self._cards: Cards = {}
        self._latest: dict[str, list[Reading]] = {}
        self._wanted = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def take(self, uuid: str) -> list[Reading]:
        """What has been sampled since the last time."""
        return self._latest.pop(uuid, [NOT_SAMPLED, NOT_SAMPLED])

    def sample_soon(self, cards: Cards) -> None:
        self._cards = cards
        self._wanted.set()

    def _run(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            began = time.monotonic()
            for index, uuid in self._cards.items():
                self._latest[uuid] = read_pcie_traffic(index)
            time.sleep(max(began + _SHORTEST_PCIE_ROUND_S - time.monotonic(), 0))


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class XidListener:
    def __init__(self) -> None:
        self._cards: Cards = {}
        self._states: dict[str, Reading] = {}
        self._heard: deque[tuple[float, str, int]] = deque()
        self._changed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def attend_to(self, cards: Cards) -> None:
        if cards != self._cards:
            self._cards = cards
            self._changed.set()

    def state(self, uuid: str) -> Reading:
        """1 while this card is listened to."""
        return self._states.get(uuid, NOT_SAMPLED)

    def take(self) -> list[tuple[float, str, int]]:
        """The time, the card and the number of each XID since the last time."""
        return [self._heard.popleft() for _ in range(len(self._heard))]

    def _run(self) -> None:
        while True:
            self._changed.wait(_XID_RETRY_S)
            self._changed.clear()
            if cards := self._cards:
                try:
                    self._listen(cards)
                except pynvml.NVMLError as error:
                    self._states = dict.fromkeys(cards.values(), reason_for(error.value))

    def _listen(self, cards: Cards) -> None:
        events, uuids = pynvml.nvmlEventSetCreate(), {}
        try:
            for index, uuid in cards.items():
                _, code = ask(index, pynvml.nvmlDeviceRegisterEvents, pynvml.nvmlEventTypeXidCriticalError, events)
                self._states[uuid] = reason_for(code) if code else 1
                uuids[ask(index, _address)[0]] = uuid
            while not self._changed.is_set():
                try:
                    event = pynvml.nvmlEventSetWait_v2(events, _XID_WAIT_MS)
                except pynvml.NVMLError_Timeout:
                    continue
                if len(self._heard) >= _XID_BACKLOG:
                    time.sleep(0.01)
                elif source := uuids.get(_address(event.device)):
                    self._heard.append((time.time(), source, event.eventData))
        finally:
            pynvml.nvmlEventSetFree(events)
