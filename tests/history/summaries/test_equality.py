"""Whatever happens to a history, and whatever is asked of it, summaries give what reading every line gives."""

import contextlib
import gzip
import json
import os
import shutil
import time
from collections import defaultdict
from operator import attrgetter

import pytest

from gpuwho.billing.accounts import Accounts
from gpuwho.billing.rates import Prices
from gpuwho.capacity.report import Records
from gpuwho.errors import InputError
from gpuwho.history.collect.recovery import recover
from gpuwho.history.query import totals
from gpuwho.history.query.dimensions import DIMENSIONS
from gpuwho.history.query.folder import Folder
from gpuwho.history.query.periods import window
from gpuwho.history.query.report import build_report
from gpuwho.history.query.servers import group_by_server
from gpuwho.history.query.totals import Query, Totals
from gpuwho.history.reassign import plan
from gpuwho.history.store.lines import quietly
from gpuwho.history.store.months import list_files, month_end, month_of, month_start
from gpuwho.history.store.prune import delete_months
from gpuwho.history.store.reassignments import append_reassignment
from gpuwho.history.summaries.attempt import Attempt
from gpuwho.history.summaries.prefixes import Prefix
from gpuwho.history.summaries.summarised_folder import SummarisedFolder
from gpuwho.history.times import LAST_DAY
from gpuwho.settings import Settings
from tests.support import logs
from tests.support.worlds import DAY, World

SEEDS = range(int(os.environ.get("SUMMARY_SEEDS", "12")))
ZONES = "UTC", "IST-5:30", "PST8PDT,M3.2.0,M11.1.0", "<+14>-14"
STEPS = (), (), (170, -170, 4000, -4000), (2 * DAY, -2 * DAY, 30 * DAY, -30 * DAY)


class TroubledWorld(World):
    """It lives in spells, days or weeks apart. Between them its files are mistreated."""

    writes_each_tick = False
    has_charges = True

    def __init__(self, folder, seed, monkeypatch):
        super().__init__(folder, seed, monkeypatch)
        self.monkeypatch, self.steps, self.moments, self.names = monkeypatch, STEPS[seed // 2 % 4], [], ["state"]

    def spell(self):
        lab = self.lab
        self.live(25, self.steps)
        self.flit()
        for _ in range(self.luck.randrange(8)):
            self.tick(60)
        self.moments.append(lab.now)
        for job in self.running[:] if self.chance(0.5) else ():
            self.end(job)
        if self.chance(0.15):
            lab.reboot()
            self.running, self.records = [], defaultdict(list)
        self.tick(5)
        to_next_month_s = month_end(month_of(lab.now)) - lab.now
        self.tick(self.luck.choice([60, DAY - lab.now % DAY - 900, 3 * DAY, to_next_month_s - 900, 20 * DAY]) % 1e7)
        self.live(5)
        self.store.commit(lab.checkpoint)

    def plain_logs(self):
        return [path for path in sorted(self.lab.path.glob("*-????-??.jsonl")) if path.stat().st_size]

    def some_log(self):
        return self.luck.choice(self.plain_logs())

    def edit_lines(self):
        path, luck = self.some_log(), self.luck
        lines = path.read_bytes().splitlines(keepends=True)
        place = luck.randrange(len(lines))
        line = lines[place]
        changes = [], [line, line], [line[:40] + b"\n"], [b'{"v":2}\n', line], [line.replace(b"alice", b"alica")]
        lines[place : place + 1] = luck.choice(changes)
        path.write_bytes(b"".join(lines))

    def repeat_lines(self):
        """At the end of their own file, or of another month's."""
        source = self.some_log()
        kind, lines = source.name.partition("-")[0], source.read_bytes().splitlines(keepends=True)
        target = self.luck.choice([source, *sorted(self.lab.path.glob(f"{kind}-*.jsonl"))])
        with target.open("ab") as file:
            file.writelines(self.luck.choices(lines, k=self.luck.choice([1, 1, 5])))

    def tear(self):
        with self.some_log().open("ab") as file:
            file.write(b'{"v":1,"ev":"sta')

    def save_on_windows(self):
        path = self.some_log()
        text = path.read_text(errors="replace").rstrip().replace("\n", "\r\n")
        path.write_bytes(text.encode(self.luck.choice(["utf-8-sig", "utf-16"])))

    def log_as_0_1_2(self):
        """Jobs of any length, on a card that server.json may not know, some without a start or an end."""
        lines, luck = [], self.luck
        for _ in range(12):
            begin, hours = int(luck.choice(self.moments)) - luck.randrange(9000), luck.choice([0, 0.1, 1, 30, 900])
            user, metrics = luck.choice(["alice", "cy"]), {"avg_util": luck.uniform(0, 100), "max_mem_mb": 700}
            job = logs.job(begin, hours, 9000 + luck.randrange(3), user, luck.randrange(4), **metrics)
            lines += [line for line in job if line["t"] < self.lab.now and self.chance(0.9)]
        logs.append(self.lab.path, *sorted(lines, key=lambda line: line["t"]))

    def compress(self):
        self.store.compress_finished_months(self.lab.now)
        for path in sorted(self.lab.path.glob("events-*.jsonl"))[:-1][:1] * self.chance(0.5):
            with open(f"{path}.gz", "ab") as file:
                file.write(gzip.compress(path.read_bytes())[: -30 if self.chance(0.2) else None])
            if self.chance(0.8):
                path.unlink()

    def remove_a_log(self):
        self.some_log().unlink()

    def prune(self):
        months = sorted({file.month for file in list_files(self.lab.state_dir)})
        delete_months(self.lab.state_dir, set(months[:-2][:1]), False, quietly)

    def lose_the_state(self):
        (self.lab.path / "state.json").unlink(missing_ok=True)
        if self.chance(0.5):
            self.lab.checkpoint = recover(self.lab.state_dir, quietly)

    def renumber_the_cards(self):
        document = json.loads((self.lab.path / "server.json").read_text())
        for gpu in document["gpus"]:
            gpu["index"] = (gpu["index"] + 1) % 3
        document["gpus"] = document["gpus"][self.chance(0.3) :]
        (self.lab.path / "server.json").write_text(json.dumps(document))

    def add_a_backup(self):
        """As a second source."""
        self.names.append(f"backup-{len(self.names)}")
        shutil.copytree(self.lab.path, self.folder / self.names[-1])

    def reassign(self):
        luck, now = self.charge_luck, self.lab.now
        folder, job = Folder(self.lab.state_dir, now, quietly), str(luck.randrange(6))
        with contextlib.suppress(InputError):
            record = plan(folder, "job", job, 0, luck.choice(self.moments), now, "root", "cy", "a mistake").record
            append_reassignment(self.lab.state_dir, record)

    def mistreat(self):
        if self.charge_luck.random() < 0.3:
            self.reassign()
        usual = [self.edit_lines, self.repeat_lines, self.log_as_0_1_2, self.compress]
        rare = [self.tear, self.remove_a_log, self.prune, self.lose_the_state, self.renumber_the_cards]
        if self.plain_logs():
            self.luck.choice(3 * usual + rare + [self.save_on_windows, self.add_a_backup])()

    def question(self):
        """A function that gives a report or a bill, and the exact sums behind such a one."""
        luck, now = self.luck, self.lab.now
        self.monkeypatch.setenv("TZ", luck.choice(ZONES))
        time.tzset()
        month = month_of(luck.choice([now, *self.moments]))
        moments = [0, now, month_start(month), *(moment - luck.uniform(0, 3000) for moment in self.moments)]
        windows = (0, LAST_DAY), (0, now), window(now, "", month=month), window(now, "month"), luck.sample(moments, 2)
        since, until = sorted(luck.choice(windows))
        owners = frozenset(luck.choice([(), (), ["alice"], ["bo", "unknown"]]))
        by = luck.choice([*DIMENSIONS, "user", "bill", "bill", "exact", "exact", "capacity", "capacity"])

        gpus, settings = frozenset(self.charge_luck.choice([(), (), (), [2], [0, 1]])), Settings()
        settings.card_hour_rate, settings.kwh_rate = "1.5", "0.3"
        settings.groups = {"name": "a", "users": ["bo"], "from": "2026-10-03"}, {"name": "b", "slurm_accounts": ["cv"]}
        prices = Prices(settings)

        def ask(servers):
            if by == "exact":
                query = Query(attrgetter("owner", "device.id", "device.index", "who.access"), owners, is_coarse=True)
                return servers[0].read(query, [since, until])
            if by not in ("bill", "capacity"):
                return build_report(
                    servers, since, until, now, by, owners, gpus, prices.groups if by == "group" else None
                )
            edges = int(since // 60 * 60), int(until // 60 * 60)
            inner = [int(moment // 60 * 60) for moment in moments[2:4] if since < moment < until]
            if by == "capacity":
                return Records(servers, [*edges, *inner]).report(*edges)
            accounts = Accounts(servers, [*edges, *inner], prices, owners, gpus)
            return sorted(accounts.entries, key=repr), accounts.bill(*edges).to_document()

        return ask

    def answer(self, ask, kind):
        warnings = set()
        folders = [kind(str(self.folder / name), self.lab.now, warnings.add) for name in self.names]
        return ask(group_by_server(folders)), warnings


@pytest.fixture
def play(tmp_path, monkeypatch):
    def play(seed):
        """To how many of its questions summaries gave some of the answer."""
        world, used, add_sums = TroubledWorld(tmp_path / str(seed), seed, monkeypatch), [], Totals.add_sums

        def note_use(*arguments):
            used[-1] = True
            add_sums(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Totals, "add_sums", note_use)
            # So that these short logs cross the limits that long ones do.
            if seed % 3 == 0:
                patch.setattr("gpuwho.history.store.lines._CHUNK_SIZE", 1500)
                patch.setattr("gpuwho.history.store.event_files._GENERATION_SIZE", 20)
                patch.setattr("gpuwho.history.summaries.maker._MOST_RECORDS_A_DAY", 20)
            for _ in range(5):
                world.spell()
                for _ in range(3):
                    for ask in [world.question(), world.question()]:
                        used.append(False)
                        assert world.answer(ask, SummarisedFolder) == world.answer(ask, Folder)
                    if seed % 5:
                        world.mistreat()
        return sum(used)

    yield play
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_and_warnings_are_those_of_the_full_computation(play, seed):
    assert play(seed) > 0


@pytest.mark.parametrize(
    ("owner", "name", "mutant"),
    [
        (Prefix, "is_untouched", lambda *_: True),
        (Prefix, "repeat_warnings", lambda *_: None),
        (Attempt, "check", lambda *_: None),
        (totals, "_unite_all", lambda *_: None),
    ],
)
def test_a_step_that_is_taken_out_is_missed(play, monkeypatch, owner, name, mutant):
    monkeypatch.setattr(owner, name, mutant)
    with pytest.raises(AssertionError):
        list(map(play, range(1, 24)))
