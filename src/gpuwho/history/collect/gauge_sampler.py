"""Reading the cards' gauges at each tick of the resident collector."""

import os
from collections import Counter

from gpuwho.devices import Device, backend
from gpuwho.devices.readings import COUNTERS, GAUGES, Fault, Reading
from gpuwho.errors import DriverError
from gpuwho.history import Line
from gpuwho.history.collect.gauge_rows import Incident, Recorder, Sample
from gpuwho.history.collect.observation import Observation
from gpuwho.history.store.checkpoint import OpenStay
from gpuwho.live.runtime.heartbeat import CardReadings, known
from gpuwho.live.runtime.shared_folders import MARKS
from gpuwho.procs.clock import Clock


class GaugeSampler:
    def __init__(self, state_dir: str, interval_s: float, allowance_s: float) -> None:
        self._marks_folder = f"{state_dir}/{MARKS}"
        self.recorder = Recorder(interval_s, allowance_s)
        self._monitor = backend().monitor()
        self._listener = self._monitor.listen()
        self._readable: list[Device] = []
        self._errors: dict[str, list[Reading]] = {}
        self._counters: dict[str, list[Reading]] = {}
        self._xids: Counter[str] = Counter()
        self._last_xids: dict[str, int] = {}
        self.latest: dict[str, CardReadings] = {}
        """By id. The counters are those of the last row to begin, so up to a minute old."""

    def take_faults(self) -> list[Fault]:
        return self._listener.take_faults()

    def tick(
        self, seen: Observation, stays: list[OpenStay], faults: list[Fault], timeout_s: float, parting: bool
    ) -> list[Line]:
        """The lines that this tick completes. The last, `parting` tick reads the counters to close its rows."""
        if (monitor := backend().monitor()) is not self._monitor:  # the vendors that count have changed
            self._listener.follow([])
            self._monitor, self._listener = monitor, monitor.listen()
        clock = Clock(seen.now, seen.booted, seen.boot, backend().driver_stamp())
        listener = self._listener
        views = [(listing.device, listing.trouble) for listing in seen.listings]
        devices = [device for device, trouble in views if device.id and not trouble]
        sizes: dict[str | None, dict[str, int | None]] = {device.id: {} for device in devices}
        for stay in stays:
            sizes.get(stay.uuid, {})[stay.id] = stay.mem_bytes
        incidents: list[Incident] = [*faults]
        for lost in [device for device in self._readable if device.id not in sizes]:
            trouble = seen.trouble or next((trouble for device, trouble in views if device.is_same(lost)), None)
            incidents.append((seen.now, lost.key, trouble or "the driver no longer lists it"))
        self._readable = devices
        energies = {listing.device.key: listing.energy for listing in seen.listings}
        marked_at = seen.now if parting else self._marked_at()

        def sample(device: Device) -> Sample:
            key = device.key
            # Error counts are read at every tick, because an error is often followed by the card's loss or reset.
            before, self._errors[key] = self._errors.get(key), monitor.read_errors(device)
            is_due = before != self._errors[key] or self.recorder.begins_row(clock, key, set(sizes[key]), marked_at)
            counters = monitor.read_counters(device, energies[key]) if is_due else None
            gauges = monitor.read_gauges(device) + listener.take_pcie_traffic(device)
            return Sample(device.index, gauges, listener.state(device), sizes[key], counters)

        try:
            samples = monitor.within(timeout_s, lambda: {device.key: sample(device) for device in devices})
        except DriverError:
            samples = {}
        listener.follow(devices)
        self._keep_latest(seen, samples, faults)
        return self.recorder.add(clock, samples, incidents)

    def _keep_latest(self, seen: Observation, samples: dict[str, Sample], faults: list[Fault]) -> None:
        for _, key, code in faults:
            self._xids[key] += 1
            self._last_xids[key] = code
        self.latest = {}
        for listing in seen.listings:
            key, figures = listing.device.key, {}
            if sample := samples.get(key):
                self._counters[key] = sample.counters or self._counters.get(key, [])
                figures = known(GAUGES, sample.gauges) | known(COUNTERS, self._counters[key])
                if sample.listener_state == 1:
                    self._xids.setdefault(key, 0)
            working = [each.pid for each in listing.sightings if each.util]
            self.latest[key] = CardReadings(figures, self._xids.get(key), self._last_xids.get(key), working)

    def _marked_at(self) -> float:
        """Only the folder's time is read, so the files that users keep in it cannot affect the collector."""
        try:
            return os.lstat(self._marks_folder).st_mtime
        except OSError:
            return 0.0
