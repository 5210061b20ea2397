"""Parked time is no card time: in the history, the bill and the summaries."""

import time

import pytest

from gpuwho.history.collect.observation import AccountingRecord
from tests.support.conditions import eventually
from tests.support.logs import HOUR, T0
from tests.support.parking import CARD, finish
from tests.support.server import GIB, GPUWHO
from tests.support.ticking import Machine, card, sighting

TICK_S = 0.05
# So that a second of a card, and of a GiB, each cost 1.
RATES = f"[billing]\nrate = {HOUR}\ncard_hour_rate = {HOUR}\n"


def collect(server):
    collector = server.start("collect", "--follow", "-i", TICK_S)
    eventually((server.runtime_dir / "heartbeat.json").exists)
    return collector


def stays(server, pid, kind):
    return [event for event in server.events() if (event["pid"], event["ev"]) == (pid, kind)]


def watch(server, seconds):
    """Lets the collector see that long."""
    until = time.time() + seconds
    eventually(lambda: (server.runtime_dir / "heartbeat.json").stat().st_mtime > until)


def test_neither_a_queue_job_nor_an_outsider_pays_while_parked(server, shared_queue, lot):
    """The outsider has an owner by a rule, who is not the user whose lease it has while it moves."""
    server.play(CARD, CARD, traced=True)
    server.settings.write_text(
        server.settings.read_text() + RATES + '[owners]\nrules = [{ user = "61002", owner = "ana" }]'
    )
    collector, began = collect(server), time.time()
    job = lot.run("-g", 0, uid=61_001)
    notebook = lot.outsider(gpu=1, uid=61_002)
    watch(server, 0.3)
    for each in (job, notebook):
        server.output("park", "--pid", each.pid)
    left, is_returning = time.time(), lot.hang("cu_restore")
    watch(server, 1)
    # Both then hold their lanes, and have no process on their cards.
    for each in (job, notebook):
        server.output("unpark", "--no-wait", "--pid", each.pid)
    is_returning()
    watch(server, 1)
    off_s = time.time() - left
    lot.heal("cu_restore")
    eventually(lambda: [len(stays(server, each.pid, "start")) for each in (job, notebook)] == [2, 2])
    watch(server, 0.3)
    for each in (job, notebook):
        finish(each)
    most_s = time.time() - began - off_s
    eventually(lambda: len(stays(server, notebook.pid, "end")) == 2)
    collector.terminate()
    collector.wait()

    kinds = [
        [(e["owner"], e["access"], e.get("queue_job")) for e in stays(server, j.pid, "start")] for j in (job, notebook)
    ]
    assert ({kind[2] for kind in kinds[0]}, kinds[1]) == ({job.id}, [("ana", kinds[1][0][1], None)] * 2)
    bill, report = server.json("report", "--bill", "--by", "user", "--since", "@0")["rows"], server.rows("--all")
    assert sorted(row["user"] for row in bill) == sorted(report) == ["61001", "ana"]
    for row in bill:
        assert 0.5 < row["card_charge"] < most_s
        assert 0.25 < row["memory_charge"] < most_s * 0.6
        assert report[row["user"]]["card_hours"] <= round(most_s / HOUR, 3)


def test_a_summary_leaves_out_the_parked_stretch_and_the_job_that_had_the_card(server, queue, lot):
    """It comes back once, and is cancelled while it is parked again."""

    def play(gauges, *more):
        own = [line for line in server.scenario.read_text().splitlines() if not line.startswith(("gpu", "driver"))]
        server.play(f"{CARD} {gauges}", *own, *more, traced=True)

    play("util=90 watts=300 energy_mj=1000")
    collect(server)
    job = lot.run("--job", "mine")
    eventually(lambda: stays(server, job.pid, "start"))
    watch(server, 0.3)
    server.output("park", job.id)
    eventually(lambda: stays(server, job.pid, "end"))
    assert server.json("job", "show", "--pid", job.pid)["state"] == "parked"
    other = queue.running()
    play("util=0 watts=700 energy_mj=901000 corrected=5", f"process pid={other.pid} mem=900M tied=1")
    watch(server, 1.2)
    other.finish()
    play("util=90 watts=300 energy_mj=902000 corrected=5")
    watch(server, 0.1)
    server.output("unpark", job.id)
    eventually(lambda: len(stays(server, job.pid, "start")) == 2)
    watch(server, 0.1)
    play("util=90 watts=300 energy_mj=909000 corrected=5")
    server.output("park", job.id)
    eventually(lambda: len(stays(server, job.pid, "end")) == 2)
    watch(server, 0.1)
    play("util=0 watts=700 energy_mj=999000 corrected=9")
    watch(server, 0.1)
    server.output("cancel", job.id)
    assert "parked 2 times" in job.wrapper.stderr.read()
    watch(server, 0.1)
    for subject in (["mine"], [job.id], ["--pid", job.pid]):
        found = server.json("job", "show", *subject)
        assert (found["pids"], found["shared_with"], found["max_mem_mb"] < 900) == ([job.pid], [], True)
        assert (found["sm_util"]["min"], found["power_w"]["max"]) == (90, 300)
        assert (found["energy_j"], found["ecc_corrected"]) == (7, 0)
        assert found.get("parkings") == (None if "--pid" in subject else 2)
        assert not any("idle" in note or "shared" in note for note in found["notes"])


def record(start, end):
    return AccountingRecord(7, T0 + start, T0 + end, 50, GIB)


FIRST, SECOND, WHOLE = record(30, 660), record(4290, 4920), record(30, 4920)


@pytest.mark.parametrize("loses_state", [False, True])
@pytest.mark.parametrize(
    ("while_parked", "at_the_end", "later"),
    [
        ([], [WHOLE], [WHOLE]),
        ([], [], [WHOLE]),
        ([FIRST], [SECOND], [SECOND]),
        ([FIRST], [FIRST], [SECOND]),
        ([FIRST], [SECOND], [FIRST]),
        ([FIRST], [WHOLE], [SECOND]),
    ],
    ids=["spanning", "spanning, late", "twice", "twice, late", "twice, the older last", "both"],
)
def test_the_drivers_records_of_it_add_no_hour(tmp_path, while_parked, at_the_end, later, loses_state):
    machine = Machine(tmp_path)
    for _ in range(11):
        machine.tick(card(sighting(7), records=[]))
    for _ in range(12):
        machine.tick(card(records=while_parked), after_s=300)
    if loses_state:
        (tmp_path / "state.json").unlink()
    for _ in range(11):
        machine.tick(card(sighting(7), records=[]))
    machine.tick(card(records=at_the_end))
    machine.tick(card(records=later))
    row = machine.row()
    assert [row[key] for key in ("user", "card_hours", "gib_hours")] == ["alice", 0.333, 0.333333]


def test_the_record_from_before_a_brief_parking_does_not_end_the_next_stay(tmp_path):
    machine, early = Machine(tmp_path), record(30, 60.5)
    machine.tick(card(sighting(7), records=[]))
    machine.tick(card(records=[early]), after_s=1)
    for after_s in (1, *[60] * 10):
        machine.tick(card(sighting(7), records=[early]), after_s=after_s)
    (end,) = machine.tick(card(records=[early]))
    assert (end["end"], machine.row()["card_hours"]) == (T0 + 662, 0.167)


def test_with_accounting_on_the_database_gets_the_same_bill(server, shared_queue, lot, database_url):
    """One process gets a record that spans its parking, and the other a record for each stay."""

    def add_record(process, begin):
        times = f"start_us={begin * 1e6:.0f} time_ms={(time.time() - begin) * 1e3:.0f}"
        lot.add(f"record gpu={process.gpus} pid={process.pid} {times}")

    def charges(*flags):
        rows = server.json("report", "--bill", "--since", "@0", *flags, executable=GPUWHO)["rows"]
        return {row["user"]: row["card_charge"] for row in rows}

    server.play(f"{CARD} accounting=1", f"{CARD} accounting=1", traced=True)
    server.settings.write_text(server.settings.read_text() + RATES)
    collector, began = collect(server), time.time()
    both = spanning, twice = lot.outsider(uid=61_001), lot.outsider(uid=61_002, gpu=1)
    watch(server, 0.3)
    for each in both:
        server.output("park", "--pid", each.pid)
    left = time.time()
    add_record(twice, began)
    watch(server, 1.5)
    back = time.time()
    for each in both:
        server.output("unpark", "--pid", each.pid)
    watch(server, 0.1)
    for each, begin in ((spanning, began), (twice, back)):
        add_record(each, begin)
        finish(each)
    most_s = time.time() - began - (back - left)
    eventually(lambda: len(stays(server, twice.pid, "end")) == 2)
    watch(server, 0.1)
    collector.terminate()
    collector.wait()
    server.output("push", "--db", database_url, executable=GPUWHO)
    assert [stays(server, each.pid, "end")[1]["src"] for each in both] == ["acct"] * 2
    assert {user: 0.3 < charge < most_s for user, charge in charges().items()} == {"61001": True, "61002": True}
    assert charges("--source", database_url) == charges()
