"""A seeded model of a server on which everything goes wrong. Every route to its figures must give the same ones."""

import os
import shutil
from collections import Counter

import pytest

from gpuwho import sources
from gpuwho.billing.accounts import Accounts
from gpuwho.billing.rates import Prices
from gpuwho.database.connection import Database
from gpuwho.database.push import push
from gpuwho.history.collect.recovery import recover
from gpuwho.history.query.gaps import unobserved_s
from gpuwho.history.query.report import build_report
from gpuwho.history.store.reassignments import Reassignment, append_reassignment
from gpuwho.settings import Settings, load_settings
from gpuwho.web.board import data
from tests.support.worlds import DAY, OCTOBER, World

FOR_EVER = 0, OCTOBER + 3000 * DAY
SEEDS = range(int(os.environ.get("ROUTE_SEEDS", "8")))


class Stopped(BaseException):
    pass


class PushingWorld(World):
    def __init__(self, folder, seed, url, monkeypatch):
        super().__init__(folder, seed, monkeypatch)
        self.url, self.monkeypatch, self.settings = url, monkeypatch, Settings()

    def between_ticks(self):
        if self.chance(0.06):
            self.push(cut_off_at=self.luck.randrange(80))

    def settle(self):
        self.lost = None
        self.tick(5)
        self.tick(5)
        self.push()

    def push(self, cut_off_at=None):
        statements, ask = iter(range(10**9)), Database.ask

        def ask_unless_stopped(database, *arguments):
            if next(statements) == cut_off_at:
                raise Stopped
            return ask(database, *arguments)

        with self.monkeypatch.context() as patch:
            patch.setattr(Database, "ask", ask_unless_stopped)
            try:
                return push(self.url, self.lab.state_dir, self.lab.now, pytest.fail)
            except Stopped:
                return None

    def bill(self, names, since, until):
        with sources.opened(list(map(str, names)), self.lab.now, pytest.fail) as servers:
            return Accounts(servers, (since, until), Prices(self.settings)).bill(since, until)

    def report(self, names, since, until, by="user"):
        with sources.opened(list(map(str, names)), self.lab.now, pytest.fail) as servers:
            return build_report(servers, since, until, self.lab.now, by)

    def true_card_s(self):
        seconds, reached = Counter(), {}
        for job in sorted((job for job in self.jobs if job.true_first), key=lambda job: job.true_first):
            key = job.billed_as, job.card
            seconds[job.billed_as] += max(job.true_last - max(job.true_first, reached.get(key, 0)), 0)
            reached[key] = max(job.true_last, reached.get(key, 0))
        return seconds

    def windows(self):
        """Three that meet, with edges among the recorded minutes."""
        first, second = sorted(OCTOBER + 60 * self.luck.randint(-60, 150) for _ in range(2))
        return [(FOR_EVER[0], first), (first, second + 60), (second + 60, FOR_EVER[1])]


def by_user(rows, key):
    sums = Counter()
    for row in rows:
        sums[row["user"]] += row[key] or 0
    return {user: figure for user, figure in sums.items() if figure > 0.001}


def server_gaps(bill):
    return [gap for gap in bill.gaps["atlas"] if gap.gpu is None]


def near(figures, slack):
    return pytest.approx(figures, abs=slack)


@pytest.fixture
def new_world(server, database_url, in_process, monkeypatch):
    return lambda seed: PushingWorld(server.folder, seed, database_url, monkeypatch)


# In 34, a gap over a month's end is lived again after the clock has gone back.
@pytest.mark.parametrize("seed", sorted({*SEEDS, 34}))
def test_the_report_the_bill_the_board_and_the_database_agree_with_each_other_and_the_truth(new_world, seed):
    world = new_world(seed)
    steps = [(), (170, -170, 4000, -4000), (30 * DAY, -30 * DAY, 100 * DAY, -100 * DAY)][seed % 3]
    for _ in range(4):
        world.live(35, steps)
        world.flit()
    world.settle()
    files, database = [world.lab.path], [world.url]

    whole = world.bill(files, *FOR_EVER)
    lengths = {job.pid: (job.true_last - job.true_first) / 3600 for job in world.jobs if job.true_first}
    reported = {row["pid"]: row["card_hours"] for row in world.report(files, *FOR_EVER, "job").rows}
    # Such a job's accounting record is on a clock that no tick saw it on, so its end is only good to a tick.
    for pid in {job.pid for job in world.jobs if job.is_stepped_unseen} & lengths.keys():
        assert reported.pop(pid) == near(lengths.pop(pid), 402 / 3600)
    assert reported == near(lengths, 0.0015)
    # The event log has whole seconds, so each job can be out by one. And where the clock was stepped in a gap, a
    # user's jobs on one card may each have that gap on another clock.
    slack = (len(world.jobs) + world.unseen_steps * 2 * 401) / 3600
    assert by_user(whole.rows, "hours") == near({u: s / 3600 for u, s in world.true_card_s().items() if s > 3.6}, slack)
    assert (world.push(), [gap for gap in whole.gaps["atlas"] if "missing" in gap.reason]) == (0, [])

    parts = []
    for window in [FOR_EVER, *world.windows()]:
        bill, report = world.bill(files, *window), world.report(files, *window)
        parts.append(bill.rows)
        assert world.bill(database, *window).rows == world.bill(database + files, *window).rows == bill.rows
        for bills_key, reports_key, rounding in (("hours", "card_hours", 6e-4), ("gib_hours", "gib_hours", 1e-5)):
            figures = by_user(bill.rows, bills_key)
            assert {row["user"]: row[reports_key] for row in report.rows if row["user"] in figures} == near(
                figures, rounding
            )
        for by in ("gpu", "day", "access", "job"):
            gib_hours = sum(row["gib_hours"] or 0 for row in world.report(files, *window, by).rows)
            assert gib_hours == near(bill.totals()["gib_hours"] or 0, 1e-4)
        assert report.gaps == bill.gaps.get("atlas", [])
    for key in ("hours", "gib_hours"):
        assert by_user([row for rows in parts[1:] for row in rows], key) == near(by_user(parts[0], key), 1e-5)

    if not steps:
        assert world.bill(database, *FOR_EVER).notes() == whole.notes()
    month = world.bill(files, int(world.lab.now - 30 * DAY) // 60 * 60, int(world.lab.now) // 60 * 60 + 60)
    for names in (files, database):
        ranges = data.build(list(map(str, names)), None, world.lab.now, pytest.fail, False)["ranges"]
        assert [row["csv"] for row in ranges[2]["rows"]] == month.to_csv().splitlines()[1:]


# In 85, a sum of slices' hours lies halfway between two roundings.
@pytest.mark.parametrize("seed", sorted({*SEEDS[::5], 85, 112}))
def test_holds_energy_accounts_slices_and_corrections_reach_the_database(new_world, server, seed):
    server.settings.write_text("""[billing]
        card_hour_rate = 100
        kwh_rate = 30
        groups = [{ name = "cv", slurm_accounts = ["cv"] }, { name = "lab", users = ["bo"] }]
        rates = [{ model = "A100", card_hour_rate = 70 }, { profile = "1g", rate = 9 }]""")
    world = new_world(seed)
    world.has_charges, world.settings = True, load_settings()
    for _ in range(3):
        world.live(35, [(), (170, -170, 4000, -4000), (30 * DAY, -30 * DAY)][seed % 3])
        world.flit()
        for job in world.luck.sample(world.jobs, 4):
            to = world.luck.choice(["alice", "bo", "cy"])
            record = Reassignment(int(world.lab.now), "root", "pid", str(job.pid), *FOR_EVER, [job.user], to, "lent")
            append_reassignment(world.lab.state_dir, record)
    world.settle()
    for window in [FOR_EVER, *world.windows()]:
        assert world.bill([world.url], *window).rows == world.bill([world.lab.path], *window).rows


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_restored_backup_and_what_it_lacks_make_the_whole_history(new_world, seed):
    world = new_world(seed + seed // 2 % 2)
    lab, backup, before = world.lab, world.folder / "backup", world.folder / "before"
    world.live(30)
    shutil.copytree(lab.path, backup)
    backed_up_at = int(lab.now) // 60 * 60
    world.live(40, vanishing=False)
    world.settle()
    lab.path.rename(before)
    restored_at = int(lab.now) // 60 * 60 + 120
    shutil.copytree(backup, lab.path)
    lab.checkpoint = recover(lab.state_dir, pytest.fail)
    assert world.push() == 0
    world.tick(200)
    world.live(30, vanishing=False)
    world.settle()

    earlier, later = world.bill([before], 0, restored_at), world.bill([lab.path], restored_at, FOR_EVER[1])
    gib_hours = earlier.totals()["gib_hours"] + later.totals()["gib_hours"]
    assert world.bill([lab.path], *FOR_EVER).totals()["gib_hours"] < gib_hours
    gaps = server_gaps(world.bill([lab.path, before], *FOR_EVER))
    assert max(gap.until - gap.since for gap in gaps) < 1500
    for names in ([world.url], [lab.path, before], [backup, before, lab.path], [lab.path, world.url]):
        bill = world.bill(names, *FOR_EVER)
        assert bill.totals()["gib_hours"] == near(gib_hours, 1e-4)
        window = backed_up_at + 60, restored_at - 180
        assert by_user(world.bill(names, *window).rows, "hours") == near(
            by_user(world.bill([before], *window).rows, "hours"), 0.02
        )
        # The database can join gaps that meet, so only their time is the same.
        assert unobserved_s(server_gaps(bill)) == near(unobserved_s(gaps), 1)
    rows = world.report([lab.path, before], *FOR_EVER).rows
    assert sum(row["gib_hours"] or 0 for row in rows) == near(gib_hours, 1e-4)
    assert world.push() == 0
