"""Reading the cards' gauges at each tick of the resident collector."""

import os

from gpuwho.devices.nvidia import session, telemetry
from gpuwho.devices.nvidia.listeners import Cards, PcieSampler, XidListener
from gpuwho.devices.readings import Reading
from gpuwho.errors import DriverError
from gpuwho.history import Line
from gpuwho.history.collect.gauge_rows import Recorder, Sample
from gpuwho.history.collect.observation import Observation
from gpuwho.history.store.checkpoint import Stay
from gpuwho.live.runtime.shared_folders import MARKS
from gpuwho.procs.clock import Clock, read_driver_stamp


class GaugeSampler:
    def __init__(self, state_dir: str, interval_s: float, allowance_s: float) -> None:
        self._marks_folder = f"{state_dir}/{MARKS}"
        self.recorder = Recorder(interval_s, allowance_s)
        self._pcie, self._xids = PcieSampler(), XidListener()
        self._readable: Cards = {}
        self._errors: dict[str, list[Reading]] = {}

    def tick(self, seen: Observation, stays: list[Stay], timeout_s: float, parting: bool) -> list[Line]:
        """Returns the lines that it completes. A `parting` tick reads the counters, to end the rows before it."""
        clock = Clock(seen.now, seen.booted, seen.boot, read_driver_stamp())
        cards = {card.index: card.uuid for card in seen.cards if card.uuid and not card.trouble}
        troubles = {card.index: card.trouble for card in seen.cards}
        incidents: list[tuple[float, str, int | str]] = [*self._xids.take()]
        incidents += [
            (seen.now, uuid, seen.trouble or troubles.get(index) or "the driver no longer lists it")
            for index, uuid in self._readable.items()
            if uuid not in cards.values()
        ]
        self._readable = cards
        self._xids.attend_to(cards)

        sizes: dict[str | None, dict[str, int | None]] = {uuid: {} for uuid in cards.values()}
        for stay in stays:
            sizes.get(stay.uuid, {})[stay.id] = stay.mem_bytes
        marked_at = seen.now if parting else self._marked_at()
        due = {uuid: self.recorder.begins_row(clock, uuid, set(sizes[uuid]), marked_at) for uuid in cards.values()}

        def sample(index: int, uuid: str) -> Sample:
            # An error must be on record before the card is lost or reset, which often follows.
            before, self._errors[uuid] = self._errors.get(uuid), telemetry.read_errors(index)
            counters = telemetry.read_counters(index) if due[uuid] or before != self._errors[uuid] else None
            gauges = telemetry.read_gauges(index) + self._pcie.take(uuid)
            return Sample(index, gauges, self._xids.state(uuid), sizes[uuid], counters)

        try:
            samples = session.within(timeout_s, lambda: {u: sample(i, u) for i, u in cards.items()}) if cards else {}
        except DriverError:
            samples = {}
        self._pcie.sample_soon(cards)
        return self.recorder.add(clock, samples, incidents)

    def _marked_at(self) -> float:
        """Only the folder's time is looked at: what users keep in it cannot steer the collector."""
        try:
            return os.lstat(self._marks_folder).st_mtime
        except OSError:
            return 0.0
