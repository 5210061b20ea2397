import csv
import io
import json
import shutil
import time

import pytest

from tests.support import logs
from tests.support.conditions import eventually
from tests.support.labs import HOSTILE, NOON, Lab, sources, use
from tests.support.server import holds

HOUR = 3600


def bill(server, *flags):
    return server.json("report", "--bill", *(flags or ["--all"]))


def table(found, *keys):
    return [tuple(row[key] for key in keys) for row in found["rows"]]


def test_the_columns_and_their_order(server):
    Lab(server.state_dir).run(HOUR, [use(1, gib=10), use(2, gib=5)], [use(3, "bo", 40, "slurm")]).run(
        HOUR, [use(4, gib=1)]
    )
    result = server.run("report", "--bill", "--all", "--csv")
    assert result.stdout == (
        "user,server,access,hours,avg_vram_gib,peak_vram_gib,gib_hours,charge\n"
        "bo,atlas,slurm,1,40,40,40,1.60\n"
        "alice,atlas,shell,2,8,15,16,0.64\n"
    )
    assert "went unobserved" in result.stderr
    assert bill(server)["total"] == {"hours": 3, "gib_hours": 56, "charge": 2.24, "users": 2}
    assert server.output("report", "--bill", "--all").splitlines()[3].split() == ["total", "3.00", "56.00", "2.24"]
    assert table(bill(server, "--all", "--user", "alice", "--rate", "1.5"), "user", "charge") == [("alice", 24)]


def test_overlapping_access_paths_share_the_hours_equally(server):
    shell, notebook = use(1, gib=6), use(2, gib=2, access="jupyter")
    Lab(server.state_dir, now=NOON + 20).run(1800, [shell]).run(HOUR, [shell, notebook, use(3, "bo", 1)])
    assert table(bill(server), "user", "access", "hours", "gib_hours") == [
        *[("alice", "shell", 1, 9), ("alice", "jupyter", 0.5, 2), ("bo", "shell", 1, 1)]
    ]


def test_money_is_exact_and_rounded_once_a_row(server):
    # In binary floating point 1.005 lies below the half, and each of these minutes alone would round to nothing.
    Lab(server.state_dir).run(HOUR, [use(1, "a", 1), use(2, "b", 1), use(3, "c", 1)])
    found = bill(server, "--all", "--rate", "1.005")
    assert (table(found, "user", "charge"), found["total"]["charge"]) == ([(user, 1.01) for user in "abc"], 3.03)
    assert bill(server, "--all", "--rate", "0")["total"]["charge"] == 0


def test_rates_by_model_and_date_leave_old_bills_alone(server):
    Lab(server.state_dir, now=NOON + 11 * HOUR).run(2 * HOUR, [use(1, "h", 100)], [use(2, "a", 100)])
    before = bill(server, "--today", "--until", "2026-09-22")["rows"]
    server.settings.write_text("""
[billing]
currency = "EUR"
rates = [{ from = 2026-09-22, rate = 0.05 }, { model = "h100", from = "2026-09-22", rate = "0.5" },
         { model = "A10", rate = 9 }, { from = 2027-01-01, rate = 7 }]
""")
    assert bill(server, "--today", "--until", "2026-09-22")["rows"] == before
    found = bill(server)
    assert (table(found, "user", "charge"), found["currency"]) == ([("h", 54), ("a", 9)], "EUR")


def test_what_cannot_be_priced_is_stated(server):
    logs.append(server.state_dir, *logs.job(NOON - 9 * HOUR, 2, user="old"), *logs.job(NOON - 8 * HOUR, 2, 2, "old"))
    lab = Lab(server.state_dir).run(HOUR, [use(1, "maybe", guess=True)], [use(2, "unified", None)])
    lab.now += HOUR
    lab.run(HOUR, [use(1, "maybe", guess=True)])
    found = bill(server, "--until", f"@{int(lab.now)}")
    assert table(found, "user", "hours", "gib_hours", "charge") == [
        *[("maybe", 3, 20, 0.8), ("old", 3, None, None), ("unified", 1, None, None)]
    ]
    gap, begins, unmetered, guessed = found["notes"]
    assert begins == "atlas has no history before 2026-09-21 03:00"
    assert ("60m went unobserved" in gap, "(old 3, maybe 1, unified 1)" in unmetered, "(maybe 2)" in guessed) == (
        True,
    ) * 3
    assert "maybe?" in server.output("report", "--bill", "--all")
    assert "old,atlas,unknown,3,,,,\n" in server.output("report", "--bill", "--all", "--csv")


@pytest.mark.parametrize("damage", ["deleted", "cut short", "holed"])
def test_lost_usage_records_are_stated(server, damage):
    lab = Lab(server.state_dir, now=1_790_812_800 - HOUR).run(3 * HOUR, [use(1)])
    window = "--all", "--until", f"@{int(lab.now)}"
    assert bill(server, *window)["notes"] == []
    path = lab.path / "usage-2026-10.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.unlink()
    if damage != "deleted":
        path.write_text("".join(lines[:30] + lines[90:] * (damage == "holed")))
    found = bill(server, *window)
    (gap,) = found["gaps"]
    assert table(found, "hours", "unmetered_hours") == [(3, (gap["to"] - gap["from"]) / HOUR)]
    assert "missing" in found["notes"][0]
    assert server.json("report", *window)["gaps"] == [{key: gap[key] for key in gap if key != "server"}]


def test_a_source_without_history_and_a_card_without_a_model_are_stated(server):
    (server.folder / "unmounted").mkdir()
    Lab(server.state_dir, models=()).run(HOUR, [use(1)])
    server.settings.write_text('billing.rates = [{ model = "H100", rate = 1 }]')
    notes = bill(server, "--until", f"@{NOON + HOUR}", *sources(server.state_dir, server.folder / "unmounted"))["notes"]
    assert notes == [
        "atlas has no history before 2026-09-21 12:00",
        "unmounted has no history",
        "10 GiB-hours were on cards of unknown model, at the general rate",
        "billing.rates: item 1 is not used: its model 'H100' matches no card of this bill",
    ]


def test_a_rate_whose_model_matches_no_card_is_named(server):
    Lab(server.state_dir).run(HOUR, [use(1)])
    server.settings.write_text("""billing.rates = [
      { model = "h100", rate = 1 },
      { model = "A10", rate = 2, card_hour_rate = 2 },
      { model = "A100", rate = 3 },  # there, but unused
      { model = "B200", rate = 4, from = 2027-01-01 },
      { model = "H 100", kwh_rate = 5 },
    ]""")
    notes = bill(server, "--since", f"@{NOON}", "--until", f"@{NOON + HOUR}")["notes"]
    assert [note for note in notes if "billing.rates" in note] == [
        "billing.rates: item 2 is not used: its model 'A10' matches no card of this bill",
        "billing.rates: item 5 is not used: its model 'H 100' matches no card of this bill",
    ]


def test_it_agrees_with_the_report_and_windows_that_meet_add_up(server):
    lab = Lab(server.state_dir).bustle(1, 60)
    whole, middle = bill(server), f"@{int(lab.now + NOON) // 2}"
    for user, row in server.rows("--all").items():
        assert sum(r["gib_hours"] for r in whole["rows"] if r["user"] == user) == pytest.approx(
            row["gib_hours"], abs=1e-4
        )
    halves = [bill(server, "--all", flag, middle)["total"] for flag in ("--since", "--until")]
    for key in ("hours", "gib_hours"):
        assert sum(half[key] for half in halves) == pytest.approx(whole["total"][key], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "hours"),
    [
        (["--today", "--until", "2026-10-26"], 25),
        (["--in", "2026-10"], 72),
        (["--in", "2026-09"], 0),
        (["--quarter", "--until", "2026-10-25"], 10),
    ],
)
def test_calendar_windows_on_a_day_when_the_clocks_change(server, flags, hours):
    server.variables["TZ"] = "CET-1CEST,M3.5.0,M10.5.0/3"
    Lab(server.state_dir, now=1_792_843_200).run(72 * HOUR, [use(1)], step_s=120)  # from 24 October, 14:00 there
    assert bill(server, *flags)["total"]["hours"] == hours
    assert sum(row["card_hours"] for row in server.rows(*flags).values()) == hours


def test_the_same_data_counts_once_and_other_servers_count_too(server):
    one = Lab(server.folder / "one").run(HOUR, [use(1)])
    shutil.copytree(one.path, server.folder / "stale")
    one.run(HOUR, [use(1)])
    Lab(server.folder / "two", "boreas").run(HOUR, [use(1)])
    names = sources(*(server.folder / name for name in ("stale", "one", "two", "one/", "one")))
    assert table(bill(server, "--all", *names), "server", "hours") == [("atlas", 2), ("boreas", 1)]
    (row,) = server.rows("--all", *names).values()
    assert (row["card_hours"], row["jobs"], row["gib_hours"]) == (3, 2, 30)


def test_the_collector_gives_its_server_a_stable_identity(server):
    def recorded():
        server.run("collect")
        return json.loads((server.state_dir / "server.json").read_text())

    logs.append(server.state_dir, *logs.job(NOON, 1))
    shutil.copytree(server.state_dir, server.folder / "as-0.1.2-left-it")
    server.play("gpu", 'gpu name="Old card" uuid=GPU-old')
    first = recorded()
    assert min(first[key] for key in ("threads", "memory_bytes")) > 0
    assert bill(server, "--all", *sources(server.state_dir, server.folder / "as-0.1.2-left-it"))["total"]["hours"] == 1
    server.play("gpu", "fault call=init code=9")
    assert recorded() == first
    server.play("gpu")
    server.settings.write_text('server.name = "renamed"')
    later = recorded()
    (server.state_dir / "server.json").unlink()
    next(server.state_dir.glob("events-2026-09*")).unlink()
    assert recorded()["id"] == first["id"]
    assert (later["id"], later["hostname"]) == (first["id"], "renamed")
    assert [(gpu["name"], gpu["present"]) for gpu in later["gpus"]][1] == ("Old card", False)


def test_a_bill_that_ends_now_has_the_minute_in_progress(server):
    server.play("gpu", holds(server.job(), mem="60G"))
    server.start("collect", "--follow", "-i", "0.05")
    eventually((server.state_dir / "state.json").exists)
    (row,) = eventually(lambda: bill(server, "--since", f"@{int(time.time())}")["rows"])
    assert (row["peak_vram_gib"], row["gib_hours"] > 0) == (60, True)


def test_names_stay_text(server):
    Lab(server.state_dir, "@host").run(60, [use(pid, name) for pid, name in enumerate(HOSTILE)])
    rows = list(csv.DictReader(io.StringIO(server.output("report", "--bill", "--all", "--csv"))))
    assert ("'=1+1" in [row["user"] for row in rows], rows[0]["server"], len(rows)) == (True, "'@host", len(HOSTILE))
    assert "\x1b" not in server.output("report", "--bill", "--all")


@pytest.mark.parametrize(
    ("flags", "settings", "complaint"),
    [
        *[([f"--rate={rate}"], "", "not a rate") for rate in ("-1", "nan", "1e9", "0,04", "")],
        ([], "billing.rate = -0.5", "billing.rate: "),
        ([], "billing.rate = inf", "not a rate"),
        ([], 'billing.rates = [{ rate = 1, from = "March" }]', "item 1: from: expected a date"),
        ([], 'billing.rates = [{ rate = 1, modle = "A" }]', "did you mean model"),
        ([], "billing.rates = [{ rate = 1 }]", "needs a model or a from"),
        (["--source", "mysql:/lab:hunter2@db/x"], "", "lab:***@db"),
        (["--in", "2026-13"], "", "not a month"),
        (["--in", "2026-03", "--since", "7d"], "", "whole window"),
        (["--by", "gpu"], "", "no --by"),
        (["--source", "/nowhere"], "", "does not exist"),
    ],
)
def test_mistakes(server, flags, settings, complaint):
    server.state_dir.mkdir()
    server.settings.write_text(settings)
    assert complaint in server.error("report", "--bill", *flags)


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        ("board", "web"),
        ("serve", "web"),
        ("metrics", "web"),
        ("push --db mysql://a@127.0.0.1/b", "db"),
        ("report --bill", None),
    ],
)
def test_a_command_that_lacks_its_extra_says_how_to_get_it(server, words, extra):
    server.state_dir.mkdir()
    script = f"""
import os, posix, sys
sys.modules |= dict.fromkeys(["jinja2", "chartkick", "waitress", "prometheus_client", "pymysql"])
os.dup2(1, 2); posix._exit = lambda code: print("exit", code)
from gpuwho.cli import main
sys.argv[1:] = "{words}".split(); main()
"""
    said = server.python(script)
    assert (f"'.[{extra}]'" in said, said.split()[-1]) == ((True, "1") if extra else (False, "0"))
