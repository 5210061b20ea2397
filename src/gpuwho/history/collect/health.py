"""The collector's part in the cards' health: it keeps fatal faults for every reader, and says when a card fails."""

import os
import time

from gpuwho import places
from gpuwho.devices import Device
from gpuwho.devices.readings import COUNTERS, Fault
from gpuwho.errors import DriverError
from gpuwho.live.model import Gpu
from gpuwho.live.runtime import faults, orders
from gpuwho.live.runtime.faults import FatalFault
from gpuwho.live.runtime.shared_folders import FAULTS
from gpuwho.live.snapshot import Snapshotter

_ENERGY = COUNTERS.index("energy")


class FaultRecorder:
    def __init__(self) -> None:
        self._runtime_dir = places.runtime_dir()
        self._devices: dict[str, Device] = {}
        # Kept until a write succeeds: a fault is heard only once.
        self._unwritten: dict[str, FatalFault] = {}

    def tick(self, snapshotter: Snapshotter, gpus: list[Gpu], heard: list[Fault], timeout_s: float) -> None:
        self._devices |= {gpu.device.key: gpu.device for gpu in gpus}
        for _, card_id, code in heard:
            if snapshotter.backend.explain_fault(code)[0]:
                now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
                self._unwritten[card_id] = FatalFault(self._devices[card_id], code, now_ns)
        # An ordinary user's collector leaves the shared record to root's.
        is_writable = os.access(self._runtime_dir, os.W_OK)
        if self._unwritten or (is_writable and os.path.lexists(f"{self._runtime_dir}/{FAULTS}")):
            self._update_record(snapshotter, gpus, timeout_s)
        if is_writable:
            self._drop_outdated_clearances(gpus, snapshotter.settings.queue_admin_group)

    def _update_record(self, snapshotter: Snapshotter, gpus: list[Gpu], timeout_s: float) -> None:
        recorded = faults.read_faults(self._runtime_dir) | self._unwritten
        readable = [gpu.device for gpu in gpus if gpu.listed and gpu.device.key in recorded]
        for card_id, energy_mj in _read_energy(snapshotter, readable, timeout_s).items():
            # Energy is 64 bits wide and never wraps, so the card was reset.
            if energy_mj < (recorded[card_id].energy_mj or 0):
                del recorded[card_id]
            else:
                recorded[card_id].energy_mj, recorded[card_id].device = energy_mj, self._devices[card_id]
        faults.write_faults(self._runtime_dir, recorded.values())
        self._unwritten = {}

    def _drop_outdated_clearances(self, gpus: list[Gpu], group: str | None) -> None:
        """After a reset the count starts again, and could come to equal the one that was acknowledged."""
        counts = {gpu.device.key: gpu.ecc_uncorrected for gpu in gpus if gpu.ecc_uncorrected is not None}
        for card_id, clearances in faults.read_clearances(self._runtime_dir, group).items():
            if card_id in counts and counts[card_id] < clearances[-1].ecc_count:
                for clearance in clearances:
                    orders.discard(clearance.path)


def _read_energy(snapshotter: Snapshotter, devices: list[Device], timeout_s: float) -> dict[str, int]:
    if not devices:
        return {}
    monitor = snapshotter.backend.monitor()
    try:
        readings = monitor.within(timeout_s, lambda: {d.key: monitor.read_counters(d)[_ENERGY] for d in devices})
    except DriverError:
        return {}
    return {card_id: int(reading) for card_id, reading in readings.items() if not isinstance(reading, str)}


def changes(failing_ids: list[str], gpus: list[Gpu]) -> list[str]:
    """A message for each card that has begun or stopped failing. Brings `failing_ids` up to date."""
    messages = []
    for gpu in gpus:
        card_id = gpu.device.id
        if gpu.failing and card_id and card_id not in failing_ids:
            failing_ids.append(card_id)
            messages.append(f"GPU {gpu.index} is failing: {gpu.failing}")
        # A card that cannot be read shows no errors, but has not recovered.
        elif card_id in failing_ids and gpu.listed and not gpu.failing:
            failing_ids.remove(card_id)
            messages.append(f"GPU {gpu.index} no longer counts as failing")
    return messages
