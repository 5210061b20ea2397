"""A card with an uncorrected ECC error or a fatal XID is never free."""

import json
import os

import pytest

import gpuwho
from gpuwho.history.collect.health import FaultRecorder
from gpuwho.live.ignore_rules import IgnoreRules
from gpuwho.live.snapshot import Snapshotter
from gpuwho.settings import Settings
from tests.support.compiling import driver_with
from tests.support.conditions import eventually, needs_root
from tests.support.queueing import as_user
from tests.support.server import finish, holds

BUS = "XID 79: the card fell off the bus"


def verdicts(server):
    return [(gpu["state"], gpu["failing"]) for gpu in server.gpus()]


def published(server):
    return json.loads((server.runtime_dir / "snapshot.json").read_text())["gpus"]


def listening_collector(server, *cards):
    """A resident collector, once it would hear an XID."""
    server.trace.unlink(missing_ok=True)
    server.play(*cards, traced=True)
    collector = server.start("collect", "--follow", "--interval", "0.05")
    eventually(lambda: server.calls("event_wait"))
    return collector


def stop(collector):
    collector.terminate()
    return finish(collector).stderr.splitlines()


def record_xid(server, card="gpu"):
    collector = listening_collector(server, card)
    server.play(card, "xid gpu=0 code=79")
    eventually((server.runtime_dir / "faults").exists)
    stop(collector)
    assert verdicts(server) == [("unknown", BUS)]


def test_an_ecc_error_needs_no_collector(server):
    server.play("gpu uncorrected=2", "gpu uncorrected=1", "gpu corrected=9", holds(server.job(), 1))
    assert verdicts(server) == [
        ("unknown", "2 uncorrected ECC errors"),
        ("busy", "1 uncorrected ECC error"),
        ("free", None),
    ]
    assert [gpu["reason"] for gpu in server.gpus()[:2]] == ["failing: 2 uncorrected ECC errors", "1 process"]
    assert server.output().count("(failing: ") == 2
    assert server.output("wait", "--any").startswith("GPU 2")


@pytest.mark.parametrize("refusal", ["", *(f"fault call=ecc code={code}" for code in (3, 4, 15, 999))])
def test_a_count_that_cannot_be_read_is_no_failure(server, refusal):
    server.play(f"gpu uncorrected={5 if refusal else 'na'}", refusal)
    assert verdicts(server) == [("free", None)]


def test_a_driver_without_the_call(server):
    server.variables["LD_LIBRARY_PATH"] = driver_with(server.folder / "old", hidden=["nvmlDeviceGetTotalEccErrors"])
    server.play("gpu uncorrected=5")
    assert verdicts(server) == [("free", None)]


def test_the_setting_turns_it_off(server):
    record_xid(server)
    server.play("gpu uncorrected=2")
    assert verdicts(server) == [("unknown", f"2 uncorrected ECC errors; {BUS}")]
    server.settings.write_text("snapshot.check_health = false")
    assert verdicts(server) == [("free", None)]


def test_the_queue_gets_the_drivers_state_and_can_look_again_without_it(server, in_process):
    server.play("gpu uncorrected=1", "gpu", traced=True)
    snapshotter = Snapshotter(IgnoreRules([]), Settings())
    gpus = snapshotter.snapshot(with_leases=False).gpus
    assert [(gpu.state, bool(gpu.failing), gpu.drained) for gpu in gpus] == [
        ("free", True, None),
        ("free", False, None),
    ]
    server.output("undrain", 0)
    server.output("drain", 1)
    asked = server.calls("count")
    snapshotter.mark_withheld(gpus)
    assert [(gpu.state, gpu.failing, bool(gpu.drained)) for gpu in gpus] == [
        ("free", None, False),
        ("free", None, True),
    ]
    assert server.calls("count") == asked


def test_wait_warns_and_never_takes_it(server, in_process):
    server.play("gpu uncorrected=2", holds(server.job()))
    waiter = server.start("wait", "-i", "0.02")
    assert waiter.stderr.readline() == "gpuwho: GPU 0 is failing: 2 uncorrected ECC errors; still waiting\n"
    server.play("gpu uncorrected=2")
    with pytest.raises(gpuwho.WaitTimeout, match="failing"):
        gpuwho.wait(timeout=0.05)
    server.play("gpu")
    assert finish(waiter).returncode == 0


def test_a_fatal_xid_is_published_said_once_and_outlasts_the_collector(server):
    collector = listening_collector(server, "gpu", "gpu")
    job = server.job()
    server.play("gpu", "gpu", "xid gpu=0 code=31", "xid gpu=1 code=79", traced=True)
    eventually(lambda: [gpu["failing"] for gpu in published(server)] == [None, BUS])
    server.play("gpu", "gpu", holds(job, 1), traced=True)
    eventually(server.events)
    server.await_looks(3)
    assert stop(collector) == [f"gpuwho: GPU 1 is failing: {BUS}"]
    assert verdicts(server) == [("free", None), ("busy", BUS)]
    collector = listening_collector(server, "gpu", "gpu")
    server.await_looks(2)
    assert (published(server)[1]["state"], stop(collector)) == ("unknown", [])


def test_a_card_that_lost_its_uuid_still_says_why(server):
    record_xid(server)
    server.play("gpu", "fault call=handle code=15")
    assert verdicts(server) == [("unknown", BUS)]
    assert "cannot be read" in server.output()
    assert BUS in server.output()


@pytest.mark.parametrize("stamp", ["driver", "boot"])
def test_an_xid_of_another_driver_load_or_boot_is_ignored(server, stamp):
    record_xid(server)
    record = server.runtime_dir / "faults"
    record.write_text(record.read_text().replace(f"{stamp}=", f"{stamp}=1"))
    assert verdicts(server) == [("free", None)]
    server.output("collect")
    assert not record.exists()


def test_a_reset_while_the_collector_was_stopped_ends_it(server):
    record_xid(server, "gpu energy_mj=5000")
    for energy_mj, state in ((9000, "unknown"), ("na", "unknown"), (7000, "free")):
        server.play(f"gpu energy_mj={energy_mj}")
        server.output("collect")
        assert verdicts(server)[0][0] == state
    assert "no longer counts as failing" in server.run("collect").stderr


def test_an_xid_is_kept_until_it_can_be_written(server):
    (server.runtime_dir / "faults.new").mkdir(parents=True)
    collector = listening_collector(server, "gpu")
    server.play("gpu", "xid gpu=0 code=79")
    assert "cannot record XIDs" in collector.stderr.readline()
    (server.runtime_dir / "faults.new").rmdir()
    eventually(lambda: verdicts(server) == [("unknown", BUS)])


@needs_root
@pytest.mark.parametrize("harm", [lambda path: os.chown(path, 61_001, 61_001), lambda path: path.chmod(0o666)])
def test_only_roots_record_counts(server, harm):
    record_xid(server)
    harm(server.runtime_dir / "faults")
    assert verdicts(server) == [("free", None)]


def test_single_ticks_say_when_it_begins_and_ends(server):
    said = []
    for lines in (
        ["gpu"],
        ["gpu uncorrected=1"],
        ["gpu uncorrected=2"],
        ["gpu", "fault call=compute code=15"],
        ["gpu"],
    ):
        server.play(*lines)
        said.append(server.run("collect").stderr)
    began, ended = "gpuwho: GPU 0 is failing: 1 uncorrected ECC error\n", "gpuwho: GPU 0 no longer counts as failing\n"
    assert said == ["", began, "", "", ended]


def test_undrain_acknowledges_ecc_errors_until_a_new_one(server):
    server.play("gpu uncorrected=2")
    assert "acknowledged 2 uncorrected ECC errors" in server.output("undrain", 0)
    assert verdicts(server) == [("free", None)]
    for count in (3, 1):
        server.play(f"gpu uncorrected={count}")
        assert verdicts(server)[0][0] == "unknown"


@pytest.mark.parametrize("how", ["reset", "reload"])
def test_the_same_count_after_a_reset_or_a_reload_is_new(server, how):
    server.play("gpu uncorrected=1")
    server.output("undrain", 0)
    if how == "reset":
        server.play("gpu")
        server.output("collect")
    else:
        (order,) = (server.runtime_dir / "cleared").iterdir()
        order.write_text(order.read_text().replace("driver=", "driver=1"))
    server.play("gpu uncorrected=1")
    assert verdicts(server)[0][0] == "unknown"


def test_undrain_acknowledges_xids_until_a_new_one(server):
    record_xid(server)
    assert f"acknowledged {BUS}" in server.output("undrain", 0)
    server.output("collect")
    assert verdicts(server) == [("free", None)]
    listening_collector(server, "gpu")
    server.play("gpu", "xid gpu=0 code=79")
    eventually(lambda: verdicts(server) == [("unknown", BUS)])


def test_only_an_administrator_clears_it(server, shared_queue):
    shared_queue.configure('admin_group = "61500"')
    server.play("gpu uncorrected=1")
    own = server.folder / "own"
    own.mkdir()
    os.chown(own, 61_001, 61_001)
    for flags in ([], ["--state-dir", own]):
        assert "only root and the group 61500" in server.error("undrain", 0, *flags, **as_user(61_001))
    server.output("undrain", 0, **as_user(61_002, [61_500]))
    assert server.json(**as_user(61_001))["gpus"][0]["state"] == "free"
    os.chown(next((server.runtime_dir / "cleared").iterdir()), 61_001, 61_001)
    assert verdicts(server)[0][0] == "unknown"


def test_doctor_and_the_metrics_show_both_kinds(server):
    server.play("gpu uncorrected=1", "gpu")
    server.output("drain", 1, "--reason", "fan swap")
    found = {f["check"]: f for f in json.loads(server.run("doctor", "--json").stdout)["findings"]}
    assert [found[check]["level"] for check in ("driver", "health", "drains")] == ["ok", "failure", "warning"]
    assert ("undrain 0" in found["health"]["advice"], "fan swap" in found["drains"]["found"]) == (True, True)

    def samples():
        lines = server.output("metrics").splitlines()
        return [line[-3:] for line in lines if line.startswith(("gpuwho_gpu_failing", "gpuwho_gpu_drained"))]

    assert samples() == ["1.0", "0.0", "0.0", "1.0"]
    server.start("collect", "--follow", "--interval", "1h")
    eventually((server.runtime_dir / "snapshot.json").exists)
    older = [{key: gpu[key] for key in gpu.keys() - {"failing", "drained"}} for gpu in published(server)]
    (server.runtime_dir / "snapshot.json").write_text(json.dumps({"v": 1, "gpus": older}))
    assert samples() == []


def test_a_healthy_server_loads_none_of_this(server):
    server.output("collect")
    loaded = server.python("import sys, gpuwho; gpuwho.snapshot(); print(*sys.modules)").split()
    assert not {f"gpuwho.live.runtime.{name}" for name in ("faults", "drains", "orders")} & set(loaded)


def test_a_withheld_card_loads_nothing_heavy(server):
    record_xid(server)
    server.output("drain", 0)
    server.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in server.run().stderr.splitlines()}
    assert "gpuwho.live.runtime.faults" in imported
    assert not imported & {"os", "re", "typing", "collections", "enum"}


def test_a_reset_between_two_ticks_shows_in_the_energy(server):
    server.play("gpu uncorrected=1 energy_mj=900000")
    server.output("undrain", 0)
    for energy_mj, state in ((900_001, "free"), ("na", "free"), (5000, "unknown")):
        server.play(f"gpu uncorrected=1 energy_mj={energy_mj}")
        server.output("collect")
        assert verdicts(server)[0][0] == state


@pytest.mark.parametrize("energy_mj", [5000, "na"])
def test_one_reading_of_the_energy_serves_the_bill_the_gauges_and_the_health(server, energy_mj):
    card = f"gpu energy_mj={energy_mj}"
    record_xid(server, card)
    server.output("undrain", 0)
    collector = listening_collector(server, card)
    server.await_looks(5)
    stop(collector)
    assert 5 < server.calls("energy") <= server.calls("count")
    # The other counters are read only where a row of gauges begins.
    assert 0 < server.calls("fields") < server.calls("energy")


def test_a_clearance_made_in_mid_tick_is_not_taken_for_a_reset(server, in_process):
    server.play("gpu uncorrected=1 energy_mj=9000")
    snapshotter = Snapshotter(IgnoreRules([]), Settings())
    gpus = snapshotter.snapshot().gpus
    server.output("undrain", 0)
    FaultRecorder().tick(snapshotter, gpus, {gpus[0].device.key: 8000}, [], 5)
    assert verdicts(server) == [("free", None)]


def test_an_acknowledged_xid_does_not_come_back_after_a_reset(server):
    record_xid(server, "gpu energy_mj=5000")
    server.play("gpu uncorrected=1 energy_mj=900000")
    server.output("undrain", 0)
    server.play("gpu energy_mj=6000")
    server.output("collect")
    assert verdicts(server) == [("free", None)]
