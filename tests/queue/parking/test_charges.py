"""Parked time is no card time: in the history, the bill and the summaries."""

import time

import pytest

from gpuwho.history.collect.observation import AccountingRecord
from tests.support.conditions import eventually
from tests.support.logs import HOUR, T0
from tests.support.parking import CARD, finish
from tests.support.server import GIB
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
    """The outsider is JupyterHub's, so its owner is not the user whose lease it has while it moves."""
    server.play(CARD, CARD, traced=True)
    server.settings.write_text(server.settings.read_text() + RATES)
    collector, began = collect(server), time.time()
    job = lot.run("-g", 0, uid=61_001)
    server.variables["JUPYTERHUB_USER"] = "ana"
    notebook = lot.outsider(gpu=1)
    del server.variables["JUPYTERHUB_USER"]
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
    assert ({kind[2] for kind in kinds[0]}, kinds[1]) == ({job.id}, [("ana", "jupyter", None)] * 2)
    bill, report = server.json("report", "--bill", "--since", "@0")["rows"], server.rows("--all")
    assert sorted(row["user"] for row in bill) == sorted(report) == ["61001", "ana"]
    for row in bill:
        assert 0.5 < row["card_charge"] < most_s
        assert 0.25 < row["memory_charge"] < most_s * 0.6
        assert report[row["user"]]["card_hours"] <= round(most_s / HOUR, 3)


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_summary_leaves_out_the_parked_stretch_and_the_job_that_had_the_card(server, queue, lot, comes_back):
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
    if comes_back:
        server.output("unpark", job.id)
        eventually(lambda: len(stays(server, job.pid, "start")) == 2)
        watch(server, 0.1)
        play("util=90 watts=300 energy_mj=909000 corrected=5")
        watch(server, 0.2)
        finish(job)
    else:
        server.output("cancel", job.id)
    assert "parked 1 time" in job.wrapper.stderr.read()
    watch(server, 0.1)
    for subject in (["mine"], [job.id], ["--pid", job.pid]):
        found = server.json("job", "show", *subject)
        assert (found["pids"], found["shared_with"], found["max_mem_mb"] < 900) == ([job.pid], [], True)
        assert (found["sm_util"]["min"], found["power_w"]["max"]) == (90, 300)
        assert (found["energy_j"], found["ecc_corrected"]) == (7 * comes_back, 0)
        assert found.get("parkings") == (None if "--pid" in subject else 1)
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


@pytest.mark.parametrize("is_spanning", [True, False])
def test_with_accounting_on_the_database_gets_the_same_bill(server, lot, database_url, is_spanning):
    def add_record(begin):
        lot.add(f"record pid={notebook.pid} start_us={begin * 1e6:.0f} time_ms={(time.time() - begin) * 1e3:.0f}")

    server.play(f"{CARD} accounting=1", traced=True)
    server.settings.write_text(server.settings.read_text() + RATES)
    collector, began = collect(server), time.time()
    notebook = lot.outsider()
    watch(server, 0.3)
    server.output("park", "--pid", notebook.pid)
    left = time.time()
    if not is_spanning:
        add_record(began)
    watch(server, 1.5)
    back = time.time()
    server.output("unpark", "--pid", notebook.pid)
    watch(server, 0.3)
    add_record(began if is_spanning else back)
    finish(notebook)
    most_s = time.time() - began - (back - left)
    eventually(lambda: len(stays(server, notebook.pid, "end")) == 2)
    watch(server, 0.1)
    collector.terminate()
    collector.wait()
    server.output("push", "--db", database_url)
    local, pushed = (
        server.json("report", "--bill", "--since", "@0", *flags)["rows"] for flags in ([], ["--source", database_url])
    )
    assert [end["src"] for end in stays(server, notebook.pid, "end")][1:] == ["acct"]
    assert [0.5 < row["card_charge"] < most_s for row in local] == [True]
    assert [row["card_charge"] for row in pushed] == [row["card_charge"] for row in local]
