"""Taking one tick's observation from the live machine."""

import time
from collections.abc import Callable

from gpuwho.devices.nvidia import session
from gpuwho.devices.nvidia.accounting import RecordReader
from gpuwho.devices.nvidia.activity import read_activity
from gpuwho.errors import DriverError
from gpuwho.history.collect.observation import AccountingRecord, CardView, Observation, Sighting
from gpuwho.history.store.checkpoint import ONE_SHOT_ALLOWANCE_S, Who
from gpuwho.live.model import Gpu, Process, Snapshot
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.clock import read_clock
from gpuwho.procs.table import Record


def _sighting(process: Process, hidden: bool, redact: Callable[[str], str]) -> Sighting:
    p = process
    who = Who(p.uid, p.user, redact(p.cmd), p.owner, p.guess, p.evidence, p.access, p.job, p.container)
    return Sighting(p.pid, p.record.start_ticks, p.start, who, p.mem, hidden=hidden)


class Observer:
    def __init__(self, interval_s: float | None) -> None:
        """`interval_s` is the resident collector's; a single tick has none, and takes no samples."""
        self._interval_s = interval_s
        self.allowance_s = ONE_SHOT_ALLOWANCE_S if interval_s is None else interval_s + max(2 * interval_s, 2.0)
        self._records = RecordReader()
        self._last_look = time.monotonic()

    def observe(
        self, snapshotter: Snapshotter, redact: Callable[[str], str], timeout_s: float | None = None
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
            seen.cards = [self._view(gpu, redact) for gpu in snapshot.gpus]
            self._add_details(seen.cards, snapshot.gpus, snapshotter, timeout_s or snapshotter.patience_s())
        return seen, snapshot

    @staticmethod
    def _view(gpu: Gpu, redact: Callable[[str], str]) -> CardView:
        sightings = [_sighting(process, False, redact) for process in gpu.procs]
        sightings += [_sighting(process, True, redact) for process in gpu.ignored]
        return CardView(gpu.index, gpu.uuid, None if gpu.listed else gpu.reason, sightings)

    def _add_details(self, cards: list[CardView], gpus: list[Gpu], snapshotter: Snapshotter, timeout_s: float) -> None:
        look_back_s, self._last_look = time.monotonic() - self._last_look, time.monotonic()
        readable = [gpu for gpu in gpus if gpu.listed]
        try:
            details = session.within(
                timeout_s,
                lambda: [
                    (read_activity(gpu, look_back_s) if self._interval_s else {}, self._records.read(gpu))
                    for gpu in readable
                ],
            )
        except DriverError:
            return  # the snapshot stands without them
        for gpu, (activity, finished) in zip(readable, details, strict=True):
            card = cards[gpu.index]
            for sighting in card.sightings:
                sighting.util = activity.get(sighting.pid)
            if finished is not None:
                card.records = [
                    AccountingRecord(
                        *done, snapshotter.rules.hide(Process(Record(done.pid), done.max_mem_bytes, False, 0))
                    )
                    for done in finished
                ]
