"""Mishaps after which the books once disagreed, each with the figures that are right."""

import json
import os
import shutil
import time

import pytest

from gpuwho.history.collect.observation import AccountingRecord
from tests.support import logs
from tests.support.labs import NOON, Lab, sources, use
from tests.support.logs import DAY, HOUR, T0
from tests.support.programs import PASSWORD, running_database
from tests.support.server import holds
from tests.support.ticking import Machine, card, sighting


def bill(server, *names, window=("--since", "@0", "--until", f"@{NOON + 90 * DAY}")):
    return server.json("report", "--bill", *window, *sources(*names))


def figures(found, *keys):
    return [tuple(row[key] for key in keys or ("user", "hours", "gib_hours")) for row in found["rows"]]


def push(server, url, folder):
    return server.output("push", "-v", "--db", url, "--state-dir", folder)


@pytest.mark.parametrize("outage_s", [180, 3 * DAY])
def test_time_in_an_outage_is_in_the_report_and_unmetered_in_the_bill(server, database_url, outage_s):
    lab = Lab(server.state_dir).run(360, [use(1)])
    lab.now += outage_s
    lab.run(360, [use(1)]).run(60)
    push(server, database_url, lab.path)
    hours = round(0.2 + outage_s / HOUR, 3)
    assert server.rows("--all")["alice"]["card_hours"] == hours
    for name in (lab.path, database_url):
        found = figures(bill(server, name), "hours", "unmetered_hours", "gib_hours", "avg_vram_gib")
        assert found == [(hours, outage_s / HOUR, 2, 10)]


def test_cards_with_one_number_on_three_servers_are_three_rows(server):
    labs = [Lab(server.folder / name, name).run(HOUR, [use(1)]).run(60) for name in ("a", "b", "c")]
    rows = server.json("report", "--all", "--by", "gpu", *sources(*(lab.path for lab in labs)))["rows"]
    assert sorted((row["server"], row["gpu"], row["card_hours"]) for row in rows) == [(name, 0, 1) for name in "abc"]


@pytest.mark.parametrize("place", [0, 1], ids=["first", "last"])
@pytest.mark.parametrize("is_lost_first", [False, True])
def test_a_pulled_cards_gap_closes_and_its_job_ends(tmp_path, place, is_lost_first):
    machine, kept = Machine(tmp_path), f"GPU-{1 - place}"
    cards = [card(sighting(1, user="ann")), card(sighting(2, user="bo"), index=1)]
    machine.tick(*cards)
    machine.tick(*cards)
    if is_lost_first:
        machine.tick(*[card(index=n, uuid=None, trouble="lost") if n == place else cards[n] for n in range(2)])
    ends = [event for _ in range(30) for event in machine.tick(card(*cards[1 - place].sightings, uuid=kept))]
    assert [(end["ev"], end["pid"], end["end"]) for end in ends] == [("end", place + 1, T0 + 120)]
    (gap,) = machine.report(until=machine.now).gaps
    assert (gap.gpu, gap.since, gap.until < T0 + 900) == (place, T0 + 120, True)
    assert machine.report(since=T0 + 900, until=machine.now).gaps == []
    assert [row["jobs"] for row in machine.report().rows] == [1, 1]


def test_the_collector_follows_a_card_that_becomes_number_0(server):
    dropped, kept = server.job(), server.job()
    server.play("gpu uuid=GPU-a", "gpu uuid=GPU-b", holds(dropped), holds(kept, gpu=1))
    server.output("collect")
    server.play("gpu uuid=GPU-b", holds(kept))
    server.output("collect")
    assert len(server.events()) == 2
    dropped.kill()
    dropped.wait()
    server.output("collect")
    assert [(event["ev"], event["pid"]) for event in server.events()[2:]] == [("end", dropped.pid)]
    assert [gap["gpu"] for gap in server.json("report")["gaps"]] == [0]


@pytest.mark.parametrize("step_s", [30 * DAY, -30 * DAY, -400 * DAY, 45 * DAY, -1800])
def test_a_stepped_clock_changes_no_owner_and_no_sum(server, database_url, step_s):
    lab = Lab(server.state_dir).run(HOUR, [use(1)])
    push(server, database_url, lab.path)
    lab.step_clock(step_s)
    for is_running in (True, False):
        lab.run(HOUR, [use(1)] * is_running)
        push(server, database_url, lab.path)
        for name in (lab.path, database_url):
            assert figures(bill(server, name)) == [("alice", 2, 20)]
            for begin in [NOON, NOON + HOUR + step_s] if abs(step_s) > HOUR else []:
                window = "--since", f"@{begin}", "--until", f"@{begin + HOUR}"
                assert figures(bill(server, name, window=window)) == [("alice", 1, 10)]


def test_each_minute_comes_from_the_source_that_has_it(server):
    older, fresher = server.folder / "older", server.state_dir
    lab = Lab(fresher).run(3 * HOUR, [use(1)])
    shutil.copytree(fresher, older)
    lab.run(HOUR, [use(1)]).run(60)
    (usage,) = fresher.glob("usage-*")
    lines = usage.read_bytes().splitlines(keepends=True)
    usage.write_bytes(b"".join(lines[:30] + lines[150:]))
    assert figures(bill(server, fresher)) == [("alice", 4, 20)]
    for names in ([older, fresher], [fresher, older]):
        assert figures(bill(server, *names), "hours", "gib_hours", "unmetered_hours") == [(4, 40, 0)]
        row = server.rows("--all", *sources(*names))["alice"]
        assert (row["jobs"], row["gpu_hours"], row["card_hours"], row["gib_hours"]) == (1, 4, 4, 40)


def test_a_push_after_a_restore_keeps_every_minute_that_either_side_has(server, database_url):
    lab = Lab(server.state_dir).run(HOUR, [use(1)]).run(60)
    shutil.copytree(lab.path, server.folder / "restored")
    lab.run(HOUR, [use(2, "bo")]).run(60)
    push(server, database_url, lab.path)
    restored = Machine(server.folder / "restored")
    restored.now, restored.booted = lab.now + 600, lab.booted
    for _ in range(61):
        restored.tick(card(use(3, "cy")))
    assert "sent 0" not in push(server, database_url, restored.state_dir)
    assert sorted(figures(bill(server, database_url))) == [("alice", 1, 10), ("bo", 1, 10), ("cy", 1, 10)]


def test_a_restored_folder_adds_nothing_to_time_that_the_database_observed(server, database_url):
    machine, backup = Machine(server.state_dir, NOON), server.folder / "backup"
    Lab(machine.state_dir)
    for _ in range(3):
        machine.tick(card(use(1), records=[]))
    shutil.copytree(machine.state_dir, backup)
    records = [AccountingRecord(2, machine.now + 50, machine.now + 360, 50, 1)]
    for _ in range(6):
        machine.tick(card(use(2, "bo"), records=[]))
    for _ in range(3):
        machine.tick(card(use(1), records=records))
    push(server, database_url, machine.state_dir)
    before = figures(bill(server, database_url))
    machine.state_dir = str(backup)
    machine.tick(card(use(1), records=records), after_s=0.001)
    push(server, database_url, backup)
    assert "unknown" in dict(figures(bill(server, backup), "user", "hours"))
    assert figures(bill(server, database_url)) == before


def test_a_source_that_knows_the_owner_prevails_over_a_fresher_one_that_lost_its_events(server, database_url):
    lab = Lab(server.state_dir).run(HOUR, [use(1)]).run(60)
    push(server, database_url, lab.path)
    shutil.copytree(lab.path, server.folder / "copy")
    lab.run(60)
    next(lab.path.glob("events-*")).unlink()
    for other in (database_url, server.folder / "copy"):
        assert figures(bill(server, lab.path, other)) == [("alice", 1, 10)]


def test_a_database_pushed_without_a_checkpoint_still_fills_holes(server, database_url):
    lab = Lab(server.state_dir).run(HOUR, [use(1)]).run(60)
    (lab.path / "state.json").unlink()
    push(server, database_url, lab.path)
    (usage,) = lab.path.glob("usage-*")
    lines = usage.read_bytes().splitlines(keepends=True)
    usage.write_bytes(b"".join(lines[:10] + lines[40:]))
    push(server, database_url, lab.path)
    for names in ([database_url], [lab.path, database_url]):
        found = bill(server, *names)
        assert (figures(found), "missing" in str(found["gaps"])) == ([("alice", 1, 10)], False)


def test_cards_that_only_the_log_names_are_pushed_whole(server, mariadb, database_url):
    lab = Lab(server.state_dir).run(HOUR, [use(1)]).run(60)
    (lab.path / "server.json").unlink()
    push(server, database_url, lab.path)
    assert figures(bill(server, database_url)) == [("alice", 1, 10)]
    assert mariadb.ask("SELECT DISTINCT access FROM gpu_user_history") == [("shell",)]


def test_pruning_the_log_of_0_1_2_leaves_it_the_same_server(server, database_url):
    logs.append(server.state_dir, *logs.job(T0 - 60 * DAY, 1), *logs.job(T0, 1, pid=2))
    push(server, database_url, server.state_dir)
    server.output("prune", "--keep", 1, "--yes")
    push(server, database_url, server.state_dir)
    assert figures(bill(server, database_url), "hours") == [(2,)]


def test_a_push_after_pruning_everything_in_mid_job_adds_only_what_is_new(server, database_url):
    lab = Lab(server.state_dir, now=NOON + 20).run(1800, [use(1)])
    push(server, database_url, lab.path)
    server.output("prune", "--all", "--yes")
    push(server, database_url, lab.run(1800, [use(1)]).path)
    assert figures(bill(server, database_url)) == [("alice", 1, 10)]


def test_all_includes_what_a_clock_that_went_back_left_in_the_future(server, database_url):
    lab = Lab(server.state_dir, now=time.time() // 60 * 60 + 30 * DAY - 2 * HOUR).run(HOUR, [use(1)])
    push(server, database_url, lab.path)
    lab.step_clock(-30 * DAY)
    for uses in ([use(1)], [use(1)], []):
        push(server, database_url, lab.run(1800, uses).path)
    assert [server.rows("--all")["alice"][key] for key in ("gpu_hours", "card_hours", "gib_hours")] == [2, 2, 20]
    for name in (lab.path, database_url):
        found = bill(server, name, window=["--all"])
        assert (figures(found), "pruned" in str(found["gaps"])) == ([("alice", 2, 20)], False)
        assert found["to"] <= time.time() + 60


@pytest.mark.parametrize("who_ends_it", ["we", "0.1.2", "nobody"])
def test_a_tick_of_0_1_2_between_two_of_ours_leaves_one_job(tmp_path, who_ends_it):
    machine = Machine(tmp_path)
    (start,) = machine.tick(card(sighting(7)))
    machine.tick(card(sighting(7)))
    machine.now += 60
    logs.write_state(tmp_path, int(machine.now), start)
    assert machine.tick(card(sighting(7))) + machine.tick(card(sighting(7))) == []
    if who_ends_it == "we":
        machine.tick(card())
    elif who_ends_it == "0.1.2":
        logs.append(tmp_path, logs.end(int(machine.now), pid=7, dur_s=240))
        logs.write_state(tmp_path, int(machine.now))
        assert machine.tick(card()) == []
    assert [machine.row()[key] for key in ("user", "jobs", "gpu_hours", "card_hours")] == ["alice", 1, 0.067, 0.067]


def test_the_checkpoint_does_not_grow_with_processes_that_have_ended(tmp_path):
    machine, records, sizes = Machine(tmp_path), [], []
    machine.tick(card(records=[]))
    for minute in range(100):
        records += [
            AccountingRecord(40 * minute + n, machine.now + 5 + n, machine.now + 6 + n, 9, 1) for n in range(40)
        ]
        machine.tick(card(records=records))
        sizes.append((tmp_path / "state.json").stat().st_size)
    assert (machine.row()["jobs"], sizes[-1] < 1.2 * sizes[5]) == (4000, True)


@pytest.mark.parametrize("first_was_seen", [False, True])
@pytest.mark.parametrize("idle_ticks", [0, 5])
def test_a_record_that_replaces_one_with_the_same_pid_is_another_job(tmp_path, first_was_seen, idle_ticks):
    machine = Machine(tmp_path)
    machine.tick(card(*[sighting(7)] * first_was_seen, records=[]))
    first = AccountingRecord(7, machine.now + 10 - 20 * first_was_seen, machine.now + 58, 50, 1)
    for _ in range(1 + idle_ticks):
        machine.tick(card(records=[first]))
    second = AccountingRecord(7, machine.now + 5, machine.now + 41, 50, 1)
    machine.tick(card(records=[second]))
    machine.tick(card(records=[second]))
    assert sum(row["jobs"] for row in machine.report().rows) == 2


@pytest.mark.skipif("GPUWHO_MYSQLD" not in os.environ, reason="GPUWHO_MYSQLD does not name MySQL's server")
def test_mysql_takes_the_same_history(server):
    server.variables["GPUWHO_DB_PASSWORD"] = PASSWORD
    lab = Lab(server.state_dir, now=time.time() // 60 * 60 - DAY)
    logs.append(lab.path, *logs.job(int(lab.now) - 9000, 2, user="old"))
    with running_database("--mysqlx=OFF", name=os.environ["GPUWHO_MYSQLD"]) as mysql:
        assert "MariaDB" not in mysql.ask("SELECT VERSION()")[0][0]
        url = mysql.new_database()
        for seed in range(2):
            lab.bustle(seed, 12, ("Ann", "ann", "ann ", "ánn"))
            push(server, url, lab.path)
        assert "sent 0" in push(server, url, lab.path)
        assert bill(server, url, window=["--all"])["rows"] == bill(server, lab.path, window=["--all"])["rows"]
        server.output("board", "--source", url, "-o", server.folder / "board.html")
    assert json.dumps("old") in (server.folder / "board.html").read_text()
