"""Taking one tick's observation from the live machine."""

import os
import time
from collections.abc import Callable
from functools import partial

from gpuwho._native import read_start_ticks
from gpuwho.devices import Device
from gpuwho.devices.interface import Monitor
from gpuwho.devices.readings import FROM_POWER, GAUGES, Finished, Reading
from gpuwho.errors import DriverError
from gpuwho.history.collect.observation import AccountingRecord, Listing, Observation, Sighting
from gpuwho.history.store.checkpoint import ONE_SHOT_ALLOWANCE_S, OpenStay
from gpuwho.history.store.records import Hold, Who
from gpuwho.live.model import Gpu, Process, Slice, Snapshot, with_slices
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.clock import read_clock
from gpuwho.procs.table import Record


def _place(who: Who, unit: Gpu) -> None:
    if isinstance(unit, Slice):
        who.slice, who.profile, who.share = unit.device.key, unit.profile, unit.share


def _sighting(process: Process, gpu: Gpu, hidden: bool, redact: Callable[[str], str]) -> Sighting:
    p = process
    who = Who(p.uid, p.user, redact(p.cmd), p.owner, p.guess, p.evidence, p.access, p.job, p.container)
    unit = next((part for part in gpu.slices if p.pid in part.pids), gpu)
    _place(who, unit)
    who.account = next((job.account for job in (*unit.slurm_jobs, *gpu.slurm_jobs) if job.id == p.job), None)
    # With several of the owner's jobs on one card, only a walk of the process tree could tell which.
    if len(leases := [lease.id for lease in unit.leases if lease.user == p.owner]) == 1:
        who.queue_job = leases[0]
    return Sighting(p.pid, p.record.start_ticks, p.start, who, p.mem, hidden=hidden)


def _holds(gpu: Gpu) -> list[Hold]:
    """One for each holder of each unit, so that no number of lease files makes the log grow."""
    found: dict[object, Hold] = {}
    for unit in with_slices([gpu]) if gpu.uuid else ():
        hold = partial(Hold, gpu=gpu.index, uuid=gpu.uuid or "", first_s=0, held_s=0)
        own = [hold(owner=each.user, access="shell", queue_job=each.id) for each in unit.leases if not unit.slices]
        own += [
            hold(owner=job.user, access="slurm", job=job.id, account=job.account)
            for job in unit.slurm_jobs
            if not job.slices
        ]
        for each in own:
            _place(each, unit)
            found.setdefault((each.slice, each.owner, each.account), each)
    return list(found.values())


def _add_energies(listings: list[Listing], monitor: Monitor, is_sampling: bool, timeout_s: float) -> None:
    def read(device: Device) -> tuple[Reading, Reading | None]:
        is_summed = (energy := monitor.read_energy(device)) == FROM_POWER and is_sampling
        return energy, monitor.read_gauges(device)[GAUGES.index("power_w")] if is_summed else None

    try:
        readings = monitor.within(timeout_s, lambda: [read(listing.device) for listing in listings])
    except DriverError:
        return
    for listing, (energy, watts) in zip(listings, readings, strict=True):
        listing.energy, listing.power_w = energy, None if isinstance(watts, str) else watts


class Observer:
    def __init__(self, interval_s: float | None, keep_accounting: bool = False) -> None:
        """`interval_s` is the resident collector's; a single tick has none, and takes no samples."""
        self._interval_s, self._keep_accounting = interval_s, keep_accounting
        self.allowance_s = ONE_SHOT_ALLOWANCE_S if interval_s is None else interval_s + max(2 * interval_s, 2.0)
        self._last_look = time.monotonic()

    def observe(
        self, snapshotter: Snapshotter, stays: list[OpenStay], redact: Callable[[str], str], timeout_s: float | None
    ) -> tuple[Observation, Snapshot | None]:
        snapshot, trouble = None, None
        try:
            snapshot = snapshotter.snapshot(timeout_s=timeout_s)
        except DriverError as error:
            trouble = str(error)
        clock = read_clock(snapshotter.proc_root)
        seen = Observation(clock.now, clock.boot, clock.booted, self.allowance_s, bool(self._interval_s))
        seen.trouble = trouble
        if snapshot:
            seen.listings = [self._listing(gpu, redact) for gpu in snapshot.gpus]
            self._add_details(seen.listings, snapshot.gpus, snapshotter, timeout_s or snapshotter.patience_s())
            listed = {gpu.uuid for gpu in snapshot.gpus}
            unlisted = [stay for stay in stays if stay.uuid not in listed and 0 < stay.pid < 1 << 32]
            starts = read_start_ticks(os.fsencode(snapshotter.proc_root), [stay.pid for stay in unlisted])
            seen.exited = {s.id for s, ticks in zip(unlisted, starts, strict=True) if not ticks or ticks != s.ticks}
        return seen, snapshot

    @staticmethod
    def _listing(gpu: Gpu, redact: Callable[[str], str]) -> Listing:
        sightings = [_sighting(process, gpu, False, redact) for process in gpu.procs]
        sightings += [_sighting(process, gpu, True, redact) for process in gpu.ignored]
        return Listing(gpu.device, None if gpu.listed else gpu.reason, sightings, holds=_holds(gpu))

    def _add_details(
        self, listings: list[Listing], gpus: list[Gpu], snapshotter: Snapshotter, timeout_s: float
    ) -> None:
        look_back_s, self._last_look = time.monotonic() - self._last_look, time.monotonic()
        readable = [(listing, gpu) for listing, gpu in zip(listings, gpus, strict=True) if gpu.listed]
        monitor = snapshotter.backend.monitor()

        def read(gpu: Gpu) -> tuple[dict[int, float], list[Finished] | None]:
            finished = monitor.read_finished(gpu.device, {process.pid for process in gpu.procs + gpu.ignored})
            # Without persistence mode, the driver turns accounting off whenever it has had no client.
            if finished is None and self._keep_accounting:
                monitor.accounting_mode(gpu.device, enable=True)
            return snapshotter.activity(gpu, look_back_s) if self._interval_s else {}, finished

        try:
            details = monitor.within(timeout_s, lambda: [read(gpu) for _, gpu in readable])
        except DriverError:
            return  # the snapshot stands without them
        _add_energies([listing for listing, _ in readable], monitor, bool(self._interval_s), timeout_s)
        for (listing, gpu), (activity, finished) in zip(readable, details, strict=True):
            listing.has_unnamed_work = bool(gpu.util) and not any(activity.values())
            for sighting in listing.sightings:
                sighting.util = activity.get(sighting.pid)
            if finished is not None:
                listing.records = [
                    AccountingRecord(
                        *done, snapshotter.rules.hide(Process(Record(done.pid), done.max_mem_bytes, False, 0))
                    )
                    for done in finished
                ]
