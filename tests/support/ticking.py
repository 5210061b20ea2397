"""The collector's core on real files, with a made-up machine and clock."""

from gpuwho import sources
from gpuwho.devices import Device
from gpuwho.history.collect.observation import Listing, Observation, Sighting
from gpuwho.history.collect.recovery import recover
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.query.report import build_report
from gpuwho.history.store.records import Who
from gpuwho.history.store.writer import Store
from tests.support.logs import T0
from tests.support.server import GIB


def sighting(pid, mem_gib=1, user="alice", ticks=100, util=None, hidden=False, pst=T0 - 5, cmd="train"):
    mem_bytes = None if mem_gib is None else int(mem_gib * GIB)
    return Sighting(pid, ticks, pst, Who(1001, user, cmd, user), mem_bytes, util, hidden)


def card(*sightings, index=0, **more):
    return Listing(Device(more.pop("uuid", f"GPU-{index}"), index), sightings=list(sightings), **more)


class Machine:
    def __init__(self, state_dir, now=T0):
        self.state_dir = str(state_dir)
        self.now, self.booted, self.boots = float(now), now - 1000.0, 1
        self.warnings = []

    def step_clock(self, seconds):
        self.now, self.booted = self.now + seconds, self.booted + seconds

    def reboot(self):
        self.now, self.booted, self.boots = self.now + 90, self.now + 60, self.boots + 1

    def observe(self, *cards, after_s=60, trouble=None, sampled=False, exited=()):
        self.now += after_s
        return Observation(
            self.now, f"boot-{self.boots}", self.booted, 150.0, sampled, list(cards), trouble, set(exited)
        )

    def tick(self, *cards, **keywords):
        """What a single `collect` does. Returns the events written."""
        checkpoint, store = recover(self.state_dir, self.warnings.append), Store(self.state_dir)
        tick = Tick(checkpoint, self.observe(*cards, **keywords))
        store.add(tick.events, tick.usage)
        store.commit(checkpoint)
        return tick.events

    def report(self, since=0, until=None, by="user"):
        with sources.opened([self.state_dir], self.now, self.warnings.append) as servers:
            return build_report(servers, since, until or self.now + 1e6, self.now, by)

    def row(self, **keywords):
        (row,) = self.report(**keywords).rows
        return row
