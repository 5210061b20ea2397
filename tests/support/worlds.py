"""A seeded model of a server with gaps, clock steps and vanishing cards, recorded by the collector's own core."""

import os
import random
from collections import defaultdict

from gpuwho.history.collect.observation import AccountingRecord
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.store.writer import Store
from tests.support.labs import Lab, hold, use
from tests.support.ticking import card

OCTOBER, DAY = 1_790_812_800, 86_400


class Job:
    def __init__(self, world, pid):
        luck = world.luck
        self.pid, self.card, self.opened = pid, luck.choice(world.listed), world.lab.now
        self.user = luck.choice(["alice", "alice", "bo", "unknown"])
        # Its name may be looked up only later.
        self.shown_as = "61001" if self.user == "alice" and luck.random() < 0.2 else self.user
        self.access = luck.choice(["shell", "slurm", "container"])
        self.guess = self.shown_as == self.user and luck.random() < 0.1
        self.gib = None if luck.random() < 0.05 else luck.uniform(0.1, 30)
        self.true_opened, self.true_first, self.true_last = world.true_time, None, None
        self.is_stepped_unseen = False
        self.more = world.more_of(self) if world.has_charges else {}

    def sighting(self, luck):
        gib = self.gib and self.gib * luck.uniform(0.9, 1)
        return use(self.pid, self.shown_as, gib, self.access, self.guess, int(self.opened), **self.more)


class World:
    writes_each_tick = True
    has_charges = False
    """With energy, leases and allocations, Slurm accounts and slices."""

    def __init__(self, folder, seed, monkeypatch):
        self.luck, self.folder = random.Random(seed), folder
        self.lab = Lab(folder / "state", now=OCTOBER - 4000 + self.luck.random(), models=("H100", "A100", "A100"))
        self.store = Store(self.lab.state_dir)
        self.listed, self.lost = ["GPU-0", "GPU-1", "GPU-2"], None
        self.true_time, self.jobs, self.running, self.records = 0.0, [], [], defaultdict(list)
        self.has_accounting, self.unseen_steps = seed % 2, 0
        self.charge_luck, self.holders, self.energies_mj = random.Random(-seed - 1), {}, defaultdict(float)
        monkeypatch.setattr(os, "fsync", lambda _: None)

    def chance(self, probability):
        return self.luck.random() < probability

    def more_of(self, job):
        luck, more = self.charge_luck, {}
        if job.access == "slurm":
            more = {"job": str(luck.randrange(6)), "account": luck.choice([None, "cv", "llm"])}
        if job.card == "GPU-2" and luck.random() < 0.7:
            size = luck.choice([1, 3])
            more |= {"slice": f"MIG-{luck.randrange(2)}", "profile": f"{size}g", "share": size / 7}
        return more

    def charges_of(self, uuid, index, uses, after_s):
        luck = self.charge_luck
        for sighting in uses:
            sighting.util = luck.choice([None, 0, 30, 90])
        self.energies_mj[uuid] = (self.energies_mj[uuid] + luck.uniform(60, 700) * 1000 * after_s) * (
            luck.random() < 0.98
        )
        if luck.random() < 0.2:
            user, account = luck.choice(["alice", "bo", "dee"]), luck.choice([None, "cv"])
            slurm = {"access": "slurm", "job": str(luck.randrange(6)), "account": account}
            self.holders[uuid] = luck.choice([[], [(user, {})], [(user, slurm)], [(user, {}), ("alice", slurm)]])
        holds = [hold(user, index, uuid, **more) for user, more in self.holders.get(uuid, ())]
        return {"energy": None if luck.random() < 0.03 else int(self.energies_mj[uuid]), "holds": holds}

    def tick(self, after_s, away=False):
        lab, cards = self.lab, []
        self.true_time += after_s
        for index, uuid in enumerate(self.listed):
            here = [job for job in self.running if job.card == uuid and not away and uuid != self.lost]
            for job in here:
                job.true_first, job.true_last = job.true_first or self.true_time, self.true_time
                job.shown_as = job.user if self.chance(0.2) else job.shown_as
                job.billed_as = job.shown_as
            uses = [job.sighting(self.luck) for job in here]
            records = self.records[uuid] if self.has_accounting else None
            lost = {"uuid": None, "trouble": "lost"} if uuid == self.lost else {"uuid": uuid, "records": records}
            charges = self.charges_of(uuid, index, uses, after_s) if self.has_charges else {}
            cards.append(card(*uses, index=index, **lost, **charges))
        alive = {job.pid for job in self.running}
        exited = [stay.id for stay in lab.checkpoint.open if stay.pid not in alive]
        seen = lab.observe(*cards, after_s=after_s, trouble="away" if away else None, exited=exited)
        tick = Tick(lab.checkpoint, seen)
        self.store.add(tick.events, tick.usage)
        if self.writes_each_tick:
            self.store.commit(lab.checkpoint)

    def end(self, job):
        """It ends 3 s after the last tick, and leaves a record if its card could be read at that tick."""
        self.running.remove(job)
        if self.has_accounting and job.true_last == self.true_time:
            job.true_last += 3
            self.records[job.card].append(self.record(job))

    def record(self, job):
        return AccountingRecord(job.pid, job.opened, job.opened + job.true_last - job.true_opened, 50, None)

    def live(self, ticks, steps=(), vanishing=True):
        lab, away = self.lab, False
        for _ in range(ticks):
            was_away, was_lost = away, self.lost
            is_stepped = steps and self.chance(0.04)
            if is_stepped:
                lab.step_clock(self.luck.choice(steps))
                for job in self.running:
                    job.is_stepped_unseen |= not job.true_first
            for job in [job for job in self.running if self.chance(0.08) and not is_stepped]:
                self.end(job)
            if self.chance(0.4) and not is_stepped:
                self.jobs.append(Job(self, len(self.jobs) + 1))
                self.running.append(self.jobs[-1])
            if self.chance(0.1):
                self.lost = None if self.lost else self.luck.choice(self.listed)
            if vanishing and len(self.listed) > 1 and not self.lost and self.chance(0.01):
                gone = self.listed.pop(self.luck.randrange(len(self.listed)))
                self.running = [job for job in self.running if job.card != gone]
            after_s, away = self.luck.choice([5, 5, 20, 60, 60, 61, 130, 400]) + self.luck.random(), self.chance(0.04)
            self.unseen_steps += bool(is_stepped and (after_s > 150 or away or was_away or self.lost or was_lost))
            self.tick(after_s, away)
            self.between_ticks()

    def between_ticks(self):
        """For a test to add troubles of its own."""

    def flit(self):
        """A process that lives between two ticks."""
        self.lost = None
        self.tick(5)
        job = Job(self, len(self.jobs) + 1)
        job.billed_as, job.opened, job.true_opened = "unknown", job.opened + 4, self.true_time + 4
        job.true_first, job.true_last = job.true_opened, job.true_opened + 30
        self.records[job.card].append(self.record(job))
        self.jobs += [job] if self.has_accounting else [Job(self, 0)]
        self.tick(40)
