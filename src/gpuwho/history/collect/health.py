"""The collector's part in the cards' health: it keeps fatal faults for every reader, and says when a card fails."""

import os
import time
from math import inf

from gpuwho import places
from gpuwho.devices import Device
from gpuwho.devices.readings import Fault
from gpuwho.live.model import Gpu
from gpuwho.live.runtime import faults, orders
from gpuwho.live.runtime.faults import FatalFault
from gpuwho.live.runtime.shared_folders import FAULTS
from gpuwho.live.snapshot import Snapshotter


class FaultRecorder:
    def __init__(self) -> None:
        self._runtime_dir = places.runtime_dir()
        self._devices: dict[str, Device] = {}
        # Kept until a write succeeds: a fault is heard only once.
        self._unwritten: dict[str, FatalFault] = {}

    def tick(
        self, snapshotter: Snapshotter, gpus: list[Gpu], energies: dict[str, int], heard: list[Fault], timeout_s: float
    ) -> None:
        """`energies` has the counters that this tick has read, in mJ, by id."""
        self._devices |= {gpu.device.key: gpu.device for gpu in gpus}
        for _, card_id, code in heard:
            if snapshotter.backend.explain_fault(code)[0]:
                now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
                self._unwritten[card_id] = FatalFault(self._devices[card_id], code, now_ns)
        # An ordinary user's collector leaves the shared record to root's.
        is_writable = os.access(self._runtime_dir, os.W_OK)
        if self._unwritten or (is_writable and os.path.lexists(f"{self._runtime_dir}/{FAULTS}")):
            self._update_record(energies)
        if is_writable:
            self._drop_outdated_clearances(snapshotter, gpus, energies, timeout_s)

    def _update_record(self, energies: dict[str, int]) -> None:
        recorded = faults.read_faults(self._runtime_dir) | self._unwritten
        for card_id in recorded.keys() & energies:
            # Energy is 64 bits wide and never wraps, so the card was reset.
            if energies[card_id] < (recorded[card_id].energy_mj or 0):
                del recorded[card_id]
            else:
                recorded[card_id].energy_mj, recorded[card_id].device = energies[card_id], self._devices[card_id]
        faults.write_faults(self._runtime_dir, recorded.values())
        self._unwritten = {}

    def _drop_outdated_clearances(
        self, snapshotter: Snapshotter, gpus: list[Gpu], energies: dict[str, int], timeout_s: float
    ) -> None:
        """After a reset the count starts again, and could come to equal the one that was acknowledged."""
        by_card = faults.read_clearances(self._runtime_dir, snapshotter.settings.queue_admin_group)
        cleared = [gpu for gpu in gpus if gpu.listed and gpu.device.key in by_card]
        # A clearance may be newer than the tick's reading, so only a second reading proves that the counter fell.
        fallen = [g.device for g in cleared if energies.get(g.device.key, inf) < by_card[g.device.key][-1].energy_mj]
        energies = snapshotter.energies(fallen, timeout_s)
        for gpu in cleared:
            card_id, count, latest = gpu.device.key, gpu.ecc_uncorrected, by_card[gpu.device.key][-1]
            is_count_lower = count is not None and count < latest.ecc_count
            if not is_count_lower and energies.get(card_id, latest.energy_mj) >= latest.energy_mj:
                continue
            # An XID that was acknowledged with them must not come back.
            recorded = faults.read_faults(self._runtime_dir)
            if card_id in recorded and recorded.pop(card_id).heard_ns <= latest.heard_ns:
                faults.write_faults(self._runtime_dir, recorded.values())
            for clearance in by_card[card_id]:
                orders.discard(clearance.path)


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
