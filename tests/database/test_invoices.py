"""Groups, holds, energy, slices and corrections give one bill by every route."""

import csv
import io
import os
import time
from collections import Counter
from decimal import Decimal

import pytest

from gpuwho import sources
from gpuwho.billing.accounts import Accounts
from gpuwho.billing.rates import Prices
from gpuwho.database.push import push
from gpuwho.history.query import periods
from gpuwho.settings import load_settings
from gpuwho.web.board import data
from tests.support.campus import Campus
from tests.support.labs import Lab, hold, use
from tests.support.programs import PASSWORD, running_database
from tests.support.worlds import DAY, OCTOBER

GROUPS = """
[billing]
groups = [
  { name = "vision", users = ["alice", "Ann"] },
  { name = "Vision", users = ["bo"] },
  { name = "Müller's \\\\ lab", users = ["x'; --\\\\"], slurm_accounts = ["BIO'\\\\"] },
  { name = "physics", slurm_accounts = ["physics"], until = 2026-10-02 },
  { name = "physics", users = ["alice"], from = 2026-10-02 },
]
"""
RATES = """
card_hour_rate = 1.37
kwh_rate = 0.291
rates = [
  { model = "A100", rate = 0.3, card_hour_rate = 0.83 },
  { from = 2026-10-02, rate = 0.07, kwh_rate = 0.5 },
  { profile = "3G.40gb", rate = 0.11, card_hour_rate = 2.9 },
  { group = "Vision", model = "H100", card_hour_rate = 0.123456789012345678 },
]
"""
ZONES = ("Asia/Kolkata", "Europe/Istanbul", "Asia/Kathmandu", "America/St_Johns")
SEEDS = range(int(os.environ.get("INVOICE_SEEDS", "4")))


@pytest.fixture
def in_zone(server, database_url, in_process, monkeypatch):
    def move(zone):
        server.variables["TZ"] = zone
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        return periods.window(OCTOBER, "month", month="2026-10")[0]

    yield move
    monkeypatch.undo()
    time.tzset()


def send(url, lab):
    return push(url, lab.state_dir, lab.now, pytest.fail)


def bill(names, now, since=0, until=OCTOBER + 9 * DAY, **narrowing):
    with sources.opened(list(map(str, names)), now, pytest.fail) as servers:
        return Accounts(servers, (since, until), Prices(load_settings()), **narrowing).bill(since, until)


def page(names, now):
    return data.build(list(map(str, names)), None, now, pytest.fail, False)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_bill_from_the_database_equals_the_bill_from_the_files(server, mariadb, database_url, in_zone, seed):
    server.settings.write_text(GROUPS + RATES)
    lab = Campus(server.state_dir, seed, in_zone(ZONES[seed % 4]) - 4 * 3600)
    for _ in range(3):
        send(database_url, lab.work(12))
    for pid in {2, *lab.luck.sample(lab.finished, 6)}:
        lab.reassign(pid, "cy", "<b>\x1b'é")
    assert (send(database_url, lab) > 0, send(database_url, lab)) == (True, 0)

    sums = "SELECT user_id, gpu_id, SUM({}), SUM({}) FROM {} GROUP BY 1, 2 HAVING SUM({}) ORDER BY 1, 2".format
    minutes = mariadb.ask(
        sums("active_seconds * 1000", "COALESCE(vram_bytes, 0)", "gpu_user_history", "active_seconds")
    )
    for table in ("gpu_user_hours", "gpu_user_quarter_hours", "detail_minutes"):
        assert mariadb.ask(sums("active_ms", "byte_minutes", table, "active_ms")) == minutes

    whole = bill([lab.path], lab.now)
    assert all(whole.totals()[key] for key in ("kwh", "card_charge", "memory_charge"))
    assert (whole.totals()["held_hours"] > whole.totals()["hours"], len(whole.reassignments) > 5) == (True, True)
    assert bill([database_url], lab.now).notes() == whole.notes()
    minutes = range(int(lab.now - 8 * 3600) // 60 * 60, int(lab.now), 60)
    windows = [sorted(lab.luck.sample(minutes, 2)) for _ in range(4)]
    for window in [(), *windows]:
        for narrowing in ({}, {"gpus": [lab.luck.randrange(3)]}, {"users": ["bo", "cy"], "groups": ["Vision"]}):
            ours, theirs = (bill([name], lab.now, *window, **narrowing) for name in (lab.path, database_url))
            assert (theirs.rows, theirs.reassignments) == (ours.rows, ours.reassignments)


@pytest.mark.parametrize("seed", SEEDS)
def test_text_csv_page_and_sql_are_equal_by_group(server, mariadb, database_url, in_zone, seed):
    server.settings.write_text(GROUPS + RATES)
    first = in_zone(ZONES[seed % 4])
    # One's unmetered jobs run into the month, and the other's minutes over the day on which rates and groups change.
    labs = [
        Campus(server.folder / "a", seed, first - 3000).work(25),
        Campus(server.folder / "b", seed + 100, first + DAY - 4 * 3600, "boreas").work(25),
    ]
    for lab in labs:
        lab.reassign(lab.finished[-1], "cy")
        send(database_url, lab)
    now, words = labs[1].now, ["report", "--bill", "--in", "2026-10", "--by", "group"]
    files = [word for lab in labs for word in ("--source", lab.path)]

    rows = csv.DictReader(io.StringIO(server.output(*words, "--csv", *files)))
    parts = "charge", "memory_charge", "card_charge", "energy_charge"
    expected = {row["group"] or None: tuple(Decimal(row[part]) for part in parts) for row in rows}
    assert expected.keys() == {"vision", "Vision", "Müller's \\ lab", "physics", None}

    lines = server.output(*words, "--source", database_url).splitlines()
    for group, figures in expected.items():
        (line,) = [line for line in lines if line.startswith(f"{group or '(no group)'}  ")]
        assert set(map(str, figures)) <= set(line.split())

    for names in ([lab.path for lab in labs], [database_url]):
        shown, cents = page(names, now), Counter()
        for row in next(each for each in shown["ranges"] if each["name"] == "quarter")["rows"]:
            (line,) = csv.DictReader([shown["csv_header"], row["csv"]])
            cents[line["group"] or None] += row["cents"] or 0
        assert cents == {group: figures[0] * 100 for group, figures in expected.items()}
        assert {row[0]: row[2:] for row in mariadb.ask(shown["sql"])} == expected

    # As release 0.2.0 leaves it: that server is then billed from the basic tables.
    mariadb.ask("UPDATE push_progress SET first_minute = 1 WHERE server_id = 1 AND month = '2026-10'")
    mixed = bill([database_url], now, int(first))._replace(by="group").shown_rows()
    answer = {row[0]: row[2:] for row in mariadb.ask(shown["sql"])}
    assert expected != answer == {row["group"]: tuple(row[part] for part in parts) for row in mixed}


@pytest.mark.parametrize(
    "settings",
    [
        "billing.rates = [{ from = 2026-10-02, rate = 0.07 }]",
        "billing.kwh_rate = 0.3",
        '[billing]\nrates = [{ profile = "1g.10gb", rate = 0.5 }]',
        "[billing]" + RATES.replace('group = "Vision", ', ""),
    ],
    ids=["dated", "energy", "profile", "all"],
)
def test_without_groups_the_sql_gives_the_bills_rows(server, mariadb, database_url, in_zone, settings):
    server.settings.write_text(settings)
    first = in_zone("Asia/Kolkata")
    lab = Campus(server.state_dir, 7, first - 3 * 3600).work(12)
    send(database_url, lab.rest(DAY - 2 * 3600).work(12))
    rows = bill([lab.path], lab.now, int(first)).rows
    expected = {(row["user"], row["access"]): row["charge"] for row in rows if row["charge"] is not None}
    answer = mariadb.ask(page([lab.path], lab.now)["sql"])
    assert {(row[0], row[2]): row[4] for row in answer if row[4] is not None} == expected


def test_an_empty_hold_does_not_make_a_groups_unknown_energy_zero(server, mariadb, database_url, in_zone):
    groups = 'groups = [{ name = "mixed", users = ["alice", "bo"] }, { name = "holding", users = ["cy"] }]'
    server.settings.write_text(f"[billing]\ncard_hour_rate = 1\nkwh_rate = 0.3\n{groups}")
    lab = Lab(server.state_dir, now=in_zone("UTC")).run(3600, [use(1, "alice"), hold("bo")], [hold("cy", 1)])
    send(database_url, lab)
    billed = {row["group"]: row["energy_charge"] for row in bill([lab.path], lab.now)._replace(by="group").shown_rows()}
    answer = {row[0]: row[-1] for row in mariadb.ask(page([lab.path], lab.now)["sql"])}
    assert answer == billed == {"mixed": None, "holding": 0}


def test_the_sql_knows_unix_groups(server, mariadb, database_url, in_zone):
    server.settings.write_text('billing.groups = [{ name = "wheel", unix_groups = ["root"] }]')
    lab = Lab(server.state_dir, now=in_zone("UTC")).run(3600, [use(1, "root"), use(2, "nobody", 20)])
    send(database_url, lab)
    assert mariadb.ask(page([lab.path], lab.now)["sql"]) == [
        (None, 20, Decimal("0.80")),
        ("wheel", 10, Decimal("0.40")),
    ]


def test_a_correction_of_an_old_month_moves_its_minutes_and_outlives_a_restore(server, mariadb, database_url, in_zone):
    lab = Campus(server.state_dir, 1, in_zone("UTC") - 40 * DAY).work(8)
    send(database_url, lab.rest(45 * DAY).work(3).rest(60).work(1))
    lab.reassign(lab.finished[1], "cy", "for the course")
    send(database_url, lab)
    corrected = bill([lab.path], lab.now, until=OCTOBER)
    assert "cy" in {row["user"] for row in corrected.rows}
    owners = "SELECT username FROM gpu_user_hours JOIN users USING (user_id)"
    assert ("cy",) in mariadb.ask(owners)
    assert mariadb.ask("SELECT kind, new_owner, reason FROM reassignments") == [("pid", "cy", "for the course")]

    (lab.path / "reassignments.jsonl").unlink()
    lab.reassign(lab.finished[-1], "dee")
    send(database_url, lab)
    stored = bill([database_url], lab.now, until=OCTOBER)
    assert (stored.rows, stored.reassignments) == (corrected.rows, corrected.reassignments)
    assert mariadb.ask("SELECT number, new_owner FROM reassignments") == [(1, "cy"), (2, "dee")]


def test_a_correction_moves_minutes_that_have_no_memory_records(server, database_url, in_zone):
    """Two jobs share a minute, and a third is known only from its accounting record."""
    lab = Campus(server.state_dir, 0, in_zone("UTC"))
    lab.run(90, [use(7, "unknown", None)]).run(45, [use(8, "unknown", None)]).run(1)
    lab.flit(9, -20, 130)
    send(database_url, lab)
    for pid in (7, 9):
        lab.reassign(pid, f"owner{pid}")
        send(database_url, lab)
        assert bill([database_url], lab.now).rows == bill([lab.path], lab.now).rows


def test_a_card_that_was_replaced_keeps_its_price(server, database_url, in_zone):
    """Jobs too short to be seen are stored with an index, which both cards have had."""
    server.settings.write_text('billing.rates = [{ model = "H200", card_hour_rate = 3600 }]')
    lab = Campus(server.state_dir, 0, in_zone("UTC")).run(60)
    lab.flit(9, 5, 35, uuid="GPU-2")
    send(database_url, lab)
    rows = bill([database_url], lab.now, users=["unknown"]).rows
    assert [row["charge"] for row in rows] == [30]


@pytest.mark.skipif("GPUWHO_MYSQLD" not in os.environ, reason="GPUWHO_MYSQLD does not name MySQL's server")
def test_mysql_gives_the_same_invoices_and_is_pruned(server, in_zone):
    server.settings.write_text(GROUPS + RATES)
    server.variables["GPUWHO_DB_PASSWORD"] = PASSWORD
    first = int(in_zone("Asia/Kolkata"))
    old, lab = (
        Campus(server.folder / "old", 1, first - 40 * DAY, "old").work(3),
        Campus(server.state_dir, 2, first - 3000),
    )
    lab.work(25).reassign(2, "cy")
    with running_database("--mysqlx=OFF", name=os.environ["GPUWHO_MYSQLD"]) as mysql:
        url = mysql.new_database()
        for each in (old, lab):
            send(url, each)
        mysql.ask("DELETE FROM push_progress")
        mysql.ask("DELETE FROM detail_hours")
        assert (send(url, lab) > 0, send(url, lab)) == (True, 0)
        server.output("prune", "--db", url, "--older-than", "2026-09-02", "--yes")
        assert bill([url], lab.now).rows == bill([lab.path], lab.now).rows
        by_group = bill([lab.path], lab.now, first)._replace(by="group").shown_rows()
        answer = mysql.ask(page([url], lab.now)["sql"])
    assert {row[0]: row[2] for row in answer} == {row["group"]: row["charge"] for row in by_group}
