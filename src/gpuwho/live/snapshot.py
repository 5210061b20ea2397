"""Taking a snapshot: the driver's view and /proc's, joined."""

import posix
from time import monotonic, time

from gpuwho import devices, places
from gpuwho._native import DeviceState, is_answer_awaited
from gpuwho.errors import GpuwhoError
from gpuwho.live.gpu_state import PRECAUTION, judge, withhold
from gpuwho.live.ignore_rules import IgnoreRules
from gpuwho.live.model import Gpu, Process, Slice, Snapshot, with_slices
from gpuwho.live.runtime.shared_folders import (
    DRAINS,
    FAULTS,
    IDLE,
    LEASES,
    SLURM,
    bells_in,
    count_waiters,
    is_empty,
    names_in,
)
from gpuwho.procs.table import Record, table_for
from gpuwho.settings import Settings
from gpuwho.units import GIB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

# A driver's daemon holds some 30 MiB. One that holds more is a job under that name, or has unlisted clients.
_DAEMON_LIMIT = GIB

# Asking for a daemon's clients costs as much as the rest of a snapshot, so it is done only while one runs.
_daemon_seen = False


def _copy_figures(found: DeviceState, gpu: Gpu) -> None:
    gpu.device = device = found.device
    gpu.uuid, gpu.util, gpu.listed, gpu.mem_total = device.id, found.util, not found.failure, device.mem_total
    gpu.mem_used, gpu.mem_reserved, gpu.mem_unattributed = found.used, found.reserved, found.unattributed
    gpu.mem_free = gpu.mem_available = found.free
    gpu.ignored, gpu.leases, gpu.slices, gpu.parked = [], [], [], []
    gpu.failing = gpu.drained = gpu.kept_for = None
    gpu.ecc_uncorrected = found.ecc_uncorrected


class Snapshotter:
    """Takes snapshots under one set of rules and settings."""

    def __init__(self, rules: IgnoreRules, settings: Settings, state_dir: str | None = None) -> None:
        """`state_dir` is one that the user named, whose drains apply beside the usual ones."""
        self.rules = rules
        self.settings = settings
        self.proc_root = places.proc_root()
        self.runtime_dir = places.runtime_dir()
        self.drain_dirs = places.drain_dirs(state_dir)
        self.backend = devices.backend(settings)
        self._table = table_for(self.proc_root, settings, self.backend.DAEMON_NAMES)
        self.states: list[DeviceState] = []
        """What the driver last said of every card, selected or not."""
        self._records: dict[int, Record] = {}
        self._has_details = False

    def with_details(self) -> "Snapshotter":
        """From now on, its snapshots have what `gpuwho -l` adds."""
        self._has_details = True
        return self

    def read_processes_afresh(self) -> None:
        """So that the next snapshot is as a command's first. Best called while the driver is being asked."""
        self._table.read_afresh(monotonic() + self.patience_s())

    def patience_s(self) -> float:
        """How long the driver gets. Starting it takes seconds a card where persistence mode is off."""
        return self.settings.driver_timeout_s * (1 if self.backend.is_started() else 2)

    def snapshot(
        self, names: "Collection[int | str] | None" = None, timeout_s: float | None = None, with_leases: bool = True
    ) -> Snapshot:
        """`names` are indices or UUIDs, as the user typed them. Naming a slice gives its card, less its other slices.

        Without leases, `state` and `reason` are the driver's view alone, whatever `failing` and `drained` say.
        """
        global _daemon_seen
        timeout_s = self.patience_s() if timeout_s is None else timeout_s
        deadline, with_clients = monotonic() + timeout_s, _daemon_seen
        states, records = self._read(timeout_s, deadline, with_clients)
        _daemon_seen = daemons = any(record.is_daemon for record in records.values())
        if daemons and not with_clients:
            states, records = self._read(deadline - monotonic(), deadline, with_clients=True)

        self.states, self._records, now = states, records, int(time())
        named = devices.select(names, [e.device for s in states for e in (s, *(s.slices or ()))]) if names else []
        chosen = [states[index] for index in sorted({device.index for device in named})] if names else states
        gpus = [self._describe(found, records, daemons, now) for found in chosen]
        for gpu in gpus if names else ():
            kept = [each for each in gpu.slices if gpu.device in named or each.device in named]
            gpu.slices, gpu.has_other_slices = kept, len(kept) < len(gpu.slices)
        self.mark_withheld(gpus, deadline)
        everything = with_slices(gpus)
        self._mark_slurm_jobs(everything, deadline)
        if with_leases and records and posix.access(f"{self.runtime_dir}/{IDLE}", posix.F_OK):
            from gpuwho.live.runtime.idle import mark_idle

            mark_idle(gpus, self.runtime_dir)
        if self._has_details:
            from gpuwho.live.details import add_details

            add_details(gpus, chosen)
        bells = bells_in(self.runtime_dir) if with_leases else []
        # Before the leases: a waiter that is granted a card in between is then seen as its holder.
        if bells and any(gpu.state == "free" for gpu in everything):
            from gpuwho.queue.kept import mark_kept

            mark_kept(everything, [self._describe(found, records, daemons, now) for found in states], self, deadline)
        if with_leases and (leases := names_in(f"{self.runtime_dir}/{LEASES}")):
            from gpuwho.live.runtime.leased_gpus import mark_leased

            mark_leased(everything, self.runtime_dir, leases, deadline)
        for gpu in everything:
            if with_leases and (gpu.failing or gpu.drained):
                withhold(gpu)
        return Snapshot(now, gpus, count_waiters(self.runtime_dir, bells) if with_leases else None)

    def without_leases(self) -> list[Gpu]:
        """Every card as the last snapshot found it, in the form that the queue decides on. The driver is not asked."""
        records, now, deadline = self._records, int(time()), monotonic() + self.patience_s()
        daemons = any(record.is_daemon for record in records.values())
        gpus = [self._describe(found, records, daemons, now) for found in self.states]
        self.mark_withheld(gpus, deadline)
        self._mark_slurm_jobs(with_slices(gpus), deadline)
        return gpus

    def _mark_slurm_jobs(self, gpus: list[Gpu], deadline: float) -> None:
        if posix.access(f"{self.runtime_dir}/{SLURM}", posix.F_OK):
            from gpuwho.live.runtime.slurm_jobs import mark_slurm_jobs

            mark_slurm_jobs(gpus, self.runtime_dir, deadline)

    def mark_withheld(self, gpus: list[Gpu], deadline: float = 0.0) -> None:
        """Sets `failing` and `drained` afresh on cards and their slices, without asking the driver.

        It waits until `deadline` for the name of whoever drained a card, and otherwise gives the uid.
        """
        has_errors, group = False, self.settings.queue_admin_group
        for gpu in gpus:
            gpu.failing = None
            has_errors = has_errors or bool(gpu.ecc_uncorrected)
        drains: dict[str, str] = {}
        if self.settings.check_health and (has_errors or posix.access(f"{self.runtime_dir}/{FAULTS}", posix.F_OK)):
            from gpuwho.live.runtime.faults import mark_failing

            mark_failing(gpus, self.runtime_dir, group)
        for state_dir in self.drain_dirs:
            try:
                if is_empty(f"{state_dir}/{DRAINS}"):
                    continue
                from gpuwho.live.runtime.drains import read_drains

                drains = read_drains(state_dir, group, deadline) | drains
            except (GpuwhoError, OSError) as error:
                drains = {gpu.device.key: f"{PRECAUTION}: {error}" for gpu in gpus} | drains
        for gpu in gpus:
            gpu.drained = drains.get(gpu.device.key) if drains else None
            for part in gpu.slices:
                part.failing, part.drained = gpu.failing, gpu.drained or drains.get(part.device.key)

    def energies(self, chosen: list[devices.Device], timeout_s: float) -> dict[str, int]:
        """The energy counters that can be read, in mJ, by id. They fall only at a reset."""
        if not chosen:
            return {}
        monitor = self.backend.monitor()
        try:
            readings = monitor.within(timeout_s, lambda: {d.key: monitor.read_energy(d) for d in chosen})
        except GpuwhoError:
            return {}
        return {card_id: int(reading) for card_id, reading in readings.items() if not isinstance(reading, str)}

    def activity(self, gpu: Gpu, look_back_s: float) -> dict[int, float]:
        """Percent utilization by pid, where it is known. Call it inside the monitor's `within`."""
        can_tell = (gpu.procs or gpu.ignored) and not gpu.mig
        return gpu.utils_from(self.backend.monitor().read_activity(gpu.device, look_back_s) if can_tell else None)

    def _read(self, wait_s: float, deadline: float, with_clients: bool) -> tuple[list[DeviceState], dict[int, Record]]:
        if is_answer_awaited():
            self._table.warm_up()
        self._table.refresh_if_due(deadline, for_load=self._has_details)
        states = self.backend.read(wait_s, with_clients, self._has_details)
        pids: set[int] = set().union(*[found.holders for found in states])
        return states, self._table.describe(pids, deadline)

    def _describe(self, found: DeviceState, records: dict[int, Record], daemons: bool, now: int) -> Gpu:
        gpu = Gpu()
        _copy_figures(found, gpu)
        gpu.index, gpu.name, gpu.vendor = found.device.index, found.device.model or "unknown", found.device.vendor
        gpu.mig = mig = found.partitioned

        gpu.procs = [Process(records[pid], mem, mig, now) for pid, mem in found.holders.items()]
        if daemons or self.rules.any:
            listed, gpu.procs = gpu.procs, []
            for process in listed:
                is_daemon = process.record.is_daemon and (process.mem or 0) < _DAEMON_LIMIT
                (gpu.ignored if is_daemon or self.rules.hide(process) else gpu.procs).append(process)

        gpu.state, gpu.reason = judge(gpu, found, self.settings.unattributed_limit_bytes, self.proc_root)
        if found.keeps_pages and gpu.state == "free" and found.free is not None:
            gpu.mem_available = found.free + (found.unattributed or 0)
        if found.slices:
            self._add_slices(gpu, found.slices, now)
        return gpu

    def _add_slices(self, card: Gpu, states: list[DeviceState], now: int) -> None:
        on_card = {process.pid: process for process in card.procs + card.ignored}
        ignored, limit_bytes = {process.pid for process in card.ignored}, self.settings.unattributed_limit_bytes
        for found in states:
            part, device = Slice(), found.device
            _copy_figures(found, part)
            part.slot, part.profile, part.share, part.procs = device.slot or 0, device.profile, device.share, []
            part.name_after(card)
            for pid, mem in found.holders.items():
                process = on_card[pid]
                # Under the card, a process that is on several slices has the sum of its memory.
                process = process if process.mem == mem else Process(process.record, mem, True, now)
                (part.ignored if pid in ignored else part.procs).append(process)
            part.state, part.reason = judge(part, found, limit_bytes, self.proc_root)
            card.slices.append(part)
