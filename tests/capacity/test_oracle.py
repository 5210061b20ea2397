"""The capacity report against a count made from what each tick saw, without the files."""

import os
import random
import shutil
import time
from collections import Counter, defaultdict
from itertools import pairwise, product

import pytest

from gpuwho.capacity.report import Records
from gpuwho.devices import Device
from gpuwho.history.collect.observation import Listing, Sighting
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.query.folder import Folder
from gpuwho.history.query.servers import group_by_server
from gpuwho.history.store.checkpoint import Checkpoint
from gpuwho.history.store.records import Hold, Who
from gpuwho.history.store.server_file import ServerFile
from gpuwho.history.store.writer import Store, create_folders
from gpuwho.history.summaries.summarised_folder import SummarisedFolder
from tests.support.ticking import Machine

SEEDS = range(int(os.environ.get("CAPACITY_SEEDS", "4")))
NOVEMBER = 1_793_491_200
# In the third, the clocks go back nine hours into November.
ZONES = "UTC", "<+0545>-5:45", "PST8PDT,M3.2.0,M11.1.0"
# Every tick is at a multiple of this.
SLOT_S = 5
SLICES = {"a": 3 / 7, "b": 2 / 7, "c": 1 / 7}


class Site(Machine):
    """Cards are shared, leased, partitioned, lost, taken out and put in, and the collector stops for hours."""

    def __init__(self, state_dir, seed):
        super().__init__(state_dir, NOVEMBER - 20 * 3600)
        create_folders(self.state_dir)
        self.name, self.luck = state_dir.name, random.Random(f"{seed} {state_dir.name}")
        # The log has a stay's idle seconds for each minute, which tell when a shared card worked only if ticks do too.
        self.is_shared = seed % 2
        models = "H100", "H100", "A100", "A100"
        self.devices = [Device(f"GPU-{self.name}-{n}", n, model) for n, model in enumerate(models)]
        self.inside, self.lost, self.jobs, self.holds = self.devices[:3], None, {}, {}
        self.energy_mj, self.seen, self.pid = Counter(), [], 0
        self.checkpoint, self.store = Checkpoint(), Store(self.state_dir)
        self.server_file = ServerFile(self.state_dir, {"hostname": self.name}, pytest.fail)

    def change(self):
        luck = self.luck
        self.jobs = {pid: job for pid, job in self.jobs.items() if luck.random() < 0.96}
        self.holds = {key: hold for key, hold in self.holds.items() if luck.random() < 0.95}
        device, user = luck.choice(self.inside), luck.choice(["alice", "bo"])
        name = luck.choice(list(SLICES)) if device.index == 1 else None
        part = {"slice": f"MIG-{name}", "profile": name, "share": SLICES[name]} if name else {}
        is_taken = any((at, who.slice) == (device, part.get("slice")) for at, who, _ in self.jobs.values())
        if luck.random() < 0.3 and (self.is_shared or not is_taken):
            self.pid += 1
            self.jobs[self.pid] = device, Who(1001, user, "train", user, **part), luck.random() < 0.9
        elif luck.random() < 0.05:
            self.holds[device, name] = Hold(owner=user, gpu=device.index, uuid=device.id, first_s=0, held_s=0, **part)
        if luck.random() < (0.2 if self.lost else 0.01):
            self.lost = None if self.lost else device
        elif luck.random() < 0.006 and not self.lost:
            self.inside = sorted({*self.inside} ^ {luck.choice(self.devices[2:])}, key=self.devices.index)
            self.jobs = {pid: job for pid, job in self.jobs.items() if job[0] in self.inside}

    def listing(self, device, after_s):
        self.energy_mj[device] += self.luck.randrange(50, 400) * after_s * 1000
        if device is self.lost:
            return Listing(device, "lost")
        sightings = [
            Sighting(pid, 1, 1, who, 1 << 30, self.luck.choice([0, 0, 80]) if is_sampled else None)
            for pid, (at, who, is_sampled) in self.jobs.items()
            if at is device
        ]
        holds = [hold for (at, _), hold in self.holds.items() if at is device]
        return Listing(device, None, sightings, energy=self.energy_mj[device], holds=holds)

    def live(self, ticks):
        for _ in range(ticks):
            self.change()
            after_s = 60 if self.is_shared else self.luck.choice([5, 20, 60, 60, 130])
            after_s = 60 * self.luck.randrange(3, 900) if self.luck.random() < 0.01 else after_s
            listings = [self.listing(device, after_s) for device in self.inside]
            exited = [stay.id for stay in self.checkpoint.open if stay.pid not in self.jobs]
            tick = Tick(self.checkpoint, self.observe(*listings, after_s=after_s, exited=exited))
            self.store.add(tick.events, tick.usage)
            listed = {each.device: not each.trouble for each in listings}
            self.server_file.update(None, None, listed, set(self.checkpoint.devices), self.now)
            self.seen.append((int(self.now), {each.device: each for each in listings if not each.trouble}))
        self.store.commit(self.checkpoint)

    def stretches(self):
        """Each card between two ticks that both saw it."""
        for (begin, before), (end, after) in pairwise(self.seen):
            for device in before.keys() & after.keys() if end - begin <= 150 else ():
                yield range(begin, end), device, before[device], after[device]


def shares_of(before, after):
    pids = {sighting.pid for sighting in before.sightings}
    utils = defaultdict(list)
    for sighting in [sighting for sighting in after.sightings if sighting.pid in pids]:
        utils[sighting.who.slice, sighting.who.share or 1].append(sighting.util)
    held = {*utils, *((hold.slice, hold.share or 1) for hold in after.holds if hold in before.holds)}
    sampled = [key for key in utils if None not in utils[key]]
    groups = {"held": held, "used": utils, "sampled": sampled, "working": [key for key in sampled if any(utils[key])]}
    return {"observed": 1} | {name: sum(share for _, share in keys) for name, keys in groups.items()}


def count(sites, since, until):
    """By row, and by hour of the week or None for all: the seconds of each kind. Also the joules."""
    slots, joules = defaultdict(list), Counter()
    for site in sites:
        for stretch, device, before, after in site.stretches():
            shares, inside = shares_of(before, after), range(max(stretch.start, since), min(stretch.stop, until))
            joules[site.name] += (after.energy_mj - before.energy_mj) / 1000 * len(inside) / len(stretch)
            for slot in inside[::SLOT_S]:
                local = time.localtime(slot)
                slots[site.name, device.model, local.tm_wday * 24 + local.tm_hour].append((slot, shares))
    seconds, watched, free = defaultdict(Counter), defaultdict(set), defaultdict(set)
    for (name, model, hour), own in slots.items():
        sums = {kind: SLOT_S * sum(shares[kind] for _, shares in own) for kind in own[0][1]}
        seen, unheld = {slot for slot, _ in own}, {slot for slot, shares in own if not shares["held"]}
        for key in product(product((name, None), (model, None)), (hour, None)):
            seconds[key].update(sums)
            watched[key] |= seen
            free[key] |= unheld
    for key, each in seconds.items():
        each.update(watched=SLOT_S * len(watched[key]), full=SLOT_S * len(watched[key] - free[key]))
    return seconds, joules


def check(figures, truth):
    if not truth["observed"]:
        assert (figures["observed_hours"], figures["held_share"], figures["working_share"]) == (0, None, None)
        return
    hours = {"observed": truth["observed"], "held": truth["held"], "full": truth["full"]}
    hours["unsampled"] = truth["used"] - truth["sampled"]
    assert {name: figures[f"{name}_hours"] * 3600 for name in hours} == pytest.approx(hours, abs=2)
    assert figures["held_share"] == pytest.approx(truth["held"] / truth["observed"], abs=1e-4)
    assert figures["full_share"] == pytest.approx(truth["full"] / truth["watched"], abs=1e-4)
    if truth["sampled"] < truth["used"] * 0.499:
        assert figures["working_share"] is None
    elif truth["sampled"] > truth["used"] * 0.501:
        working_s = truth["working"] * truth["used"] / truth["sampled"]
        assert figures["working_share"] == pytest.approx(working_s / truth["observed"], abs=2e-4)


@pytest.fixture
def zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield move_to
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("seed", SEEDS)
def test_every_figure_equals_a_count_of_seconds(tmp_path, monkeypatch, zone, seed):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    luck, sites = random.Random(seed), [Site(tmp_path / name, seed) for name in ("atlas", "boreas")]
    for site in sites:
        site.live(300)
    shutil.copytree(tmp_path / "atlas", tmp_path / "backup")
    for site in sites:
        site.live(300)
    now = max(site.now for site in sites) + 86400
    minutes = [moment // 60 * 60 for moment, _ in sites[0].seen]
    for number, (since, until) in enumerate([(0, int(now) // 60 * 60), sorted(luck.sample(minutes, 2))]):
        # The summaries are made in the first zone, and read in another too.
        zone(ZONES[(seed + number) % 3])
        seconds, joules = count(sites, since, until)
        reports = []
        for kind in (Folder, SummarisedFolder):
            for names in (["atlas", "boreas"], ["backup", "boreas", "atlas"]):
                servers = group_by_server([kind(str(tmp_path / name), now, pytest.fail) for name in names])
                reports.append(Records(servers, [since, until]).report(since, until))
        reports.append(Records(servers, [0, since, minutes[250], until, minutes[-1]]).report(since, until))
        report = reports[0]
        assert all(other == report for other in reports)
        rows = {(row.get("server"), row.get("model")): row for row in (*report.rows, *report.servers, *report.models)}
        assert {row for row, _ in seconds} <= {(None, None), *rows}
        for key, row in (rows | {(None, None): report.total}).items():
            check(row, seconds[key, None])
            for hour, figures in enumerate(row["by_hour"]):
                check(figures, seconds[key, hour])
        for row in [row for row in report.servers if joules[row["server"]]]:
            assert (row["kwh"] + row["idle_kwh"]) * 3.6e6 == pytest.approx(joules[row["server"]], rel=1e-3)
    assert list((tmp_path / "atlas/summaries").iterdir())
