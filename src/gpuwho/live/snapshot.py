"""Taking a snapshot: the driver's view and /proc's, joined."""

from __future__ import annotations

from time import monotonic, time

from gpuwho import _native, places
from gpuwho.devices.nvidia.errors import read_cards
from gpuwho.errors import InputError
from gpuwho.live.gpu_state import judge
from gpuwho.live.ignore_rules import IgnoreRules
from gpuwho.live.model import Gpu, Process, Snapshot
from gpuwho.live.runtime.shared_folders import LEASES, names_in
from gpuwho.procs.table import Record, table_for
from gpuwho.settings import Settings
from gpuwho.units import GIB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

# A real server holds some 30 MiB. One that holds more is a job under that name, or serves pre-Volta clients.
_MPS_SERVER_LIMIT = GIB

# Asking for MPS clients costs as much as the rest of a snapshot, so it is done only while a server is about.
_mps_server_seen = False


class Snapshotter:
    """Takes snapshots under one set of rules and settings."""

    def __init__(self, rules: IgnoreRules, settings: Settings) -> None:
        self.rules = rules
        self.settings = settings
        self.proc_root = places.proc_root()
        self._runtime_dir = places.runtime_dir()
        self._table = table_for(self.proc_root, settings)

    def patience_s(self) -> float:
        """How long the driver gets. Starting it takes seconds a card where persistence mode is off."""
        return self.settings.driver_timeout_s * (1 if _native.driver_started() else 2)

    def snapshot(
        self, indices: Collection[int] | None = None, timeout_s: float | None = None, with_leases: bool = True
    ) -> Snapshot:
        global _mps_server_seen
        timeout_s = self.patience_s() if timeout_s is None else timeout_s
        deadline = monotonic() + timeout_s
        with_mps = _mps_server_seen
        cards, records = self._read(timeout_s, deadline, with_mps)
        servers = any(record.is_mps_server for record in records.values())
        _mps_server_seen = servers
        if servers and not with_mps:
            cards, records = self._read(deadline - monotonic(), deadline, with_mps=True)

        now = int(time())
        chosen = check_indices(indices, len(cards)) if indices else range(len(cards))
        gpus = [self._describe(index, cards[index], records, servers, now) for index in chosen]
        if with_leases and (names := names_in(f"{self._runtime_dir}/{LEASES}")):
            from gpuwho.live.runtime.leased_gpus import mark_leased

            mark_leased(gpus, self._runtime_dir, names, deadline)
        return Snapshot(now, gpus)

    def _read(self, timeout_s: float, deadline: float, with_mps: bool) -> tuple[list[_native.Card], dict[int, Record]]:
        self._table.refresh_if_due(deadline)
        cards = read_cards(timeout_s, with_mps)
        pids: set[int] = set().union(*[card.compute for card in cards])
        return cards, self._table.describe(pids, deadline)

    def _describe(self, index: int, card: _native.Card, records: dict[int, Record], mps: bool, now: int) -> Gpu:
        gpu = Gpu()
        gpu.index, gpu.name, gpu.uuid = index, card.name or "unknown", card.uuid
        gpu.util, gpu.listed = card.util, not card.failure
        gpu.mem_used, gpu.mem_total, gpu.mem_free, gpu.mem_reserved = card.used, card.total, card.free, card.reserved
        gpu.mig = mig = card.mig

        gpu.procs = [Process(records[pid], mem, mig, now) for pid, mem in card.compute.items()]
        gpu.ignored, gpu.leases = [], []
        if mps or self.rules.any:
            listed, gpu.procs = gpu.procs, []
            for process in listed:
                is_server = process.record.is_mps_server and (process.mem or 0) < _MPS_SERVER_LIMIT
                (gpu.ignored if is_server or self.rules.hide(process) else gpu.procs).append(process)

        gpu.mem_unattributed = None
        if gpu.mem_used is not None and gpu.listed:
            attributed = sum(filter(None, card.compute.values())) + sum(filter(None, card.graphics.values()))
            gpu.mem_unattributed = max(gpu.mem_used - attributed, 0)
        gpu.state, gpu.reason = judge(gpu, card, self.settings.unattributed_limit_bytes)
        return gpu


def check_indices(indices: Collection[int], count: int) -> list[int]:
    for index in indices:
        if not 0 <= index < count:
            present = f"GPUs 0 to {count - 1}" if count > 1 else "only GPU 0" if count else "none"
            raise InputError(f"there is no GPU {index}: this machine has {present}")
    return sorted(set(indices))
