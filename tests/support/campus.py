"""A seeded server with all that a bill can price: energy, empty holds, Slurm accounts, slices and unmetered jobs."""

import random

from msgspec.structs import replace

from gpuwho.history.collect.observation import AccountingRecord
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.query.folder import Folder
from gpuwho.history.reassign import plan
from gpuwho.history.store.reassignments import append_reassignment
from gpuwho.history.store.records import Hold
from gpuwho.history.times import LATEST
from tests.support import logs
from tests.support.labs import Lab, use
from tests.support.ticking import card

USERS = ("alice", "bo", "Ann", "ann ", "x'; --\\")
ACCOUNTS = ("physics", "Physics", "bio'\\", None)
# The first id comes back with another profile.
SLICES = (("MIG-a", "1g.10gb", 1 / 7), ("MIG-a", "3g.40gb", 3 / 7), ("MIG-b", "2g.20gb", 2 / 7))


class Campus(Lab):
    """GPU 2 is in slices. Its history begins with two hours that only 0.1.2 logged."""

    def __init__(self, state_dir, seed, now, name="atlas"):
        super().__init__(state_dir, name, now + 7200, ("NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB", "NVIDIA H200"))
        self.luck, self._pid, self._energy_mj = random.Random(seed), 100, [0, 0, 0]
        self._jobs, self._holds, self.finished = [], [], [2]
        for pid, (gpu, after_s) in enumerate(((0, 0), (0, 1234), (1, 77)), 1):
            logs.append(self.path, *logs.job(int(now) + after_s, 1.5, gpu=gpu, pid=pid, user="bo"))

    def _who(self, gpu):
        luck = self.luck
        self._pid += 1
        access = luck.choice(["shell", "slurm", "slurm", "container"])
        gib = None if luck.random() < 0.1 else luck.uniform(0.1, 30)
        sighting = use(self._pid, luck.choice(USERS), gib, access, luck.random() < 0.1, int(self.now))
        if access == "slurm":
            sighting.who = replace(sighting.who, job=str(self._pid), account=luck.choice(ACCOUNTS))
        if gpu == 2:
            sighting.who = replace(
                sighting.who, **dict(zip(("slice", "profile", "share"), luck.choice(SLICES), strict=True))
            )
        return sighting

    def _tick(self, after_s, records=()):
        cards = []
        for gpu in range(3):
            self._energy_mj[gpu] += round(after_s * self.luck.uniform(60, 700) * 1000)
            cards.append(
                card(
                    *(job for at, job in self._jobs if at == gpu),
                    index=gpu,
                    energy=None if self.luck.random() < 0.05 else self._energy_mj[gpu],
                    holds=[hold for hold in self._holds if hold.gpu == gpu],
                    records=[record for at, record in records if at == gpu],
                )
            )
        tick = Tick(self.checkpoint, self.observe(*cards, after_s=after_s))
        self._store.add(tick.events, tick.usage)

    def work(self, spells):
        luck = self.luck
        for _ in range(spells):
            ended = [each for each in self._jobs if luck.random() < 0.2]
            self.finished += [job.pid for _, job in ended]
            self._jobs = [each for each in self._jobs if each not in ended]
            self._jobs += [(gpu, self._who(gpu)) for gpu in range(3) if luck.random() < 0.5]
            self._holds = [hold for hold in self._holds if luck.random() < 0.6]
            who = self._who(gpu := luck.randrange(3)).who
            named = {key: getattr(who, key) for key in who.__struct_fields__}
            self._holds.append(Hold(**named, gpu=gpu, uuid=f"GPU-{gpu}", first_s=0, held_s=0))
            # Two that overlap, and live between two ticks.
            gpu, pids = luck.randrange(2), (self._pid + 10_000, self._pid + 20_000)
            flitting = [
                (gpu, AccountingRecord(pid, self.now + at, self.now + at + 30, 50, None))
                for pid, at in zip(pids, (4, 20), strict=True)
            ]
            self._tick(61 + luck.random(), flitting if luck.random() < 0.3 else ())
            for _ in range(luck.randrange(1, 12)):
                self._tick(luck.choice([20, 60, 60, 60, 130, 130, 130, 400]) + luck.random())
        self._store.commit(self.checkpoint)
        return self

    def rest(self, seconds):
        """Everything ends, and nothing is observed for that long."""
        self.finished += [job.pid for _, job in self._jobs]
        self._jobs, self._holds = [], []
        self._tick(5)
        self._tick(seconds)
        return self

    def flit(self, pid, begin_s, end_s, uuid="GPU-0"):
        """A process that no tick sees, on the card that is listed first. Its times are counted from now."""
        record = AccountingRecord(pid, self.now + begin_s, self.now + end_s, 50, None)
        for after_s, records in ((0, []), (end_s + 5, [record])):
            tick = Tick(self.checkpoint, self.observe(card(uuid=uuid, records=records), after_s=after_s))
            self._store.add(tick.events, tick.usage)
        self._store.commit(self.checkpoint)

    def reassign(self, pid, to, reason="it was lent"):
        folder = Folder(self.state_dir, self.now, print)
        append_reassignment(self.state_dir, plan(folder, "pid", str(pid), 0, LATEST, self.now, "root", to, reason)[0])
