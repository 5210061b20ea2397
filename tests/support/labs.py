"""Servers with made-up histories, written by the collector's own core."""

import random
from pathlib import Path

from gpuwho.devices import Device
from gpuwho.history.collect.observation import Sighting
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.store.checkpoint import Checkpoint
from gpuwho.history.store.records import Hold, Who
from gpuwho.history.store.server_file import Server, save_server
from gpuwho.history.store.writer import Store, create_folders
from tests.support.server import GIB
from tests.support.ticking import Machine, card

NOON = 1_789_992_000  # 2026-09-21 12:00 UTC
HOSTILE = (
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "x'; DROP TABLE users; --",
    "\x1b[31m\\",
    "Ann",
    "ann",
    "ann ",
)


def use(pid, user="alice", gib=10, access="shell", guess=False, pst=NOON, util=None, **more):
    who = Who(1001, user, "train", user, guess, access=access, **more)
    return Sighting(pid, 1, pst, who, None if gib is None else int(gib * GIB), util)


def hold(user, gpu=0, uuid=None, **more):
    """A lease, unless it is given another access path."""
    return Hold(owner=user, gpu=gpu, uuid=uuid or f"GPU-{gpu}", first_s=0, held_s=0, **{"access": "shell"} | more)


class Lab(Machine):
    """A server whose collector stays resident."""

    def __init__(self, state_dir, name="atlas", now=NOON, models=("NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB")):
        super().__init__(state_dir, now)
        create_folders(self.state_dir)
        devices = {f"GPU-{n}": Device(f"GPU-{n}", n, model, 80 * GIB) for n, model in enumerate(models)}
        save_server(self.state_dir, Server(name.encode().hex().ljust(32, "0")[:32], name, 32, 64, 512 * GIB, devices))
        self.checkpoint, self._store = Checkpoint(), Store(self.state_dir)
        self.watts, self.energy_mj = None, 10**9
        """Of each card."""

    def _card(self, index, here):
        holds, uses = ([each for each in here if isinstance(each, kind)] for kind in (Hold, Sighting))
        return card(*uses, index=index, holds=holds, energy=self.watts and self.energy_mj)

    def _note(self, uses, after_s):
        self.energy_mj += (self.watts or 0) * after_s * 1000
        cards = [self._card(index, here) for index, here in enumerate([*uses, (), ()][: max(len(uses), 2)])]
        tick = Tick(self.checkpoint, self.observe(*cards, after_s=after_s))
        self._store.add(tick.events, tick.usage)

    def run(self, seconds, *uses, step_s=60):
        """Each of `uses` is what is on a card for exactly that long."""
        self._note(uses, 0)
        for done_s in range(0, seconds, step_s):
            self._note(uses, min(step_s, seconds - done_s))
        self._store.commit(self.checkpoint)
        return self

    def bustle(self, seed, spells, users=("alice", "bo", "cy"), longest_s=900):
        """Jobs that overlap and change, with a gap here and there."""
        luck, running = random.Random(seed), {}
        for pid in range(spells):
            running = {key: job for key, job in running.items() if luck.random() < 0.75}
            access, guess = luck.choice(["shell", "slurm", "jupyter", "container"]), luck.random() < 0.1
            running[luck.randrange(2), seed * 10_000 + pid] = luck.choice(users), access, guess
            uses = [
                [
                    use(pid, user, luck.uniform(0.1, 30), *more)
                    for (at, pid), (user, *more) in running.items()
                    if at == gpu
                ]
                for gpu in range(2)
            ]
            self.now += 400 * (luck.random() < 0.05) + luck.random()
            self.run(luck.randrange(1, longest_s), *uses, step_s=luck.choice([7, 60]))
        return self

    @property
    def path(self):
        return Path(self.state_dir)


def sources(*names):
    return [word for name in names for word in ("--source", name)]
