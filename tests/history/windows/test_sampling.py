"""What the resident collector adds."""

import json
import subprocess
import time

import pytest

from gpuwho.devices import Device
from gpuwho.history.collect.gauge_rows import Recorder, Sample
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import Checkpoint
from gpuwho.history.store.writer import Store, create_folders
from gpuwho.history.windows.summary import summarise_window
from gpuwho.history.windows.window_files import Mark, Window
from gpuwho.procs.clock import Clock
from tests.support import logs
from tests.support.conditions import eventually, needs_root
from tests.support.server import finish, holds


def await_gauge(server, place, value):
    """Return once the collector's latest row has seen it."""

    def latest_row():
        state = server.state_dir / "state.json"
        line = state.exists() and json.loads(state.read_text())["gauges"]
        return json.loads(line)["rows"][-1] if line else None

    eventually(lambda: (row := latest_row()) and value in row[place : place + 3])


def test_a_window_has_its_own_ticks_and_no_others(server, collector, shown):
    before, job, after = server.job(), server.job(), server.job()
    server.play("gpu watts=600 util=100 celsius=90 tx_kb=2000 rx_kb=9000", holds(before, mem="70G"))
    collector()
    busy = "gpu util={} watts={} celsius=60 sm_clock=1500 tx_kb=2000 rx_kb=9000"
    server.play(busy.format(40, 300), holds(job, mem="2G"))
    eventually(lambda: len(server.events()) == 3 and time.time() > server.events()[-1]["t"] + 1)
    server.output("job", "start", "j")
    shown("j", once=lambda found: found["pcie_tx_mb_s"] and found["xids"] == [])
    server.play(busy.format(80, 400), holds(job, mem="5G"))
    await_gauge(server, gauge_files.FIRST_GAUGE, 400)
    server.output("job", "stop", "j")
    at_once = shown("j")
    server.play("gpu watts=700", holds(after, mem="60G"))
    await_gauge(server, gauge_files.FIRST_GAUGE, 700)

    for found in (at_once, shown("j")):
        assert (found["pids"], found["max_mem_mb"], found["shared_with"]) == ([job.pid], 5120, [])
        assert (found["power_w"]["min"], found["power_w"]["max"], found["mem_util"]["max"]) == (300, 400, 40)
        assert 40 < found["sm_util"]["mean"] < 80
        steady = [found[key]["mean"] for key in ("temperature_c", "sm_clock_mhz", "pcie_tx_mb_s", "pcie_rx_mb_s")]
        assert steady == [60, 1500, 2, 9]
        assert (found["resolution_s"], found["health"]["verdict"], found["notes"]) == (0.05, "healthy", [])


@needs_root
def test_an_idle_card_a_shared_one_and_a_bad_one_stand_out(server, collector, shown):
    mine, second, theirs = server.job(), server.job(), server.job(user=61_002)
    lines = ["gpu util=90", "gpu", "gpu util=50", holds(mine, 0, "3G"), holds(second, 0, "1G"), holds(theirs, 0, "9G")]
    server.play(*lines)
    collector()
    server.output("job", "start", "j")
    shown("j", once=lambda found: found["samples"] > 3 and all(card["xids"] == [] for card in found["gpus"]))
    began = int(time.time())
    server.play(*lines, "xid gpu=2 code=79", "xid gpu=0 code=31")
    found = shown("j", once=lambda found: len(found["xids"]) == 2)
    assert [(xid["gpu"], xid["xid"], xid["t"] >= began) for xid in found["xids"]] == [(0, 31, True), (2, 79, True)]
    assert [card["health"]["verdict"] for card in found["gpus"]] == ["warning", "healthy", "failing"]
    assert (found["max_mem_mb"], [(p["pid"], p["owner"]) for p in found["shared_with"]]) == (
        4096,
        [(theirs.pid, "61002")],
    )
    text = server.output("job", "show", "j", "-v")
    assert all(words in text for words in ("GPU 1 sat idle", "GPU 0 was shared with 61002", "fell off", "whole card's"))

    alone = shown("--pid", mine.pid)
    assert (alone["max_mem_mb"], {p["pid"] for p in alone["shared_with"]}) == (3072, {second.pid, theirs.pid})


def test_a_process_running_and_finished(server, collector, shown):
    job = server.job()
    server.play("gpu energy_mj=1000", "gpu energy_mj=1000 watts=99")
    collector()
    lines = [holds(job, 0, "2G"), holds(job, 1, "6G")]
    server.play("gpu energy_mj=5000 watts=200", "gpu energy_mj=5000 watts=300", *lines)
    await_gauge(server, gauge_files.FIRST_GAUGE, 300)
    server.play("gpu energy_mj=8000 watts=200", "gpu energy_mj=9000 watts=300", *lines)
    found = shown("--pid", job.pid)
    assert (found["state"], found["end"], found["energy_j"], found["max_mem_mb"]) == ("running", None, 7, 6144)
    job.kill()
    shown("--pid", job.pid, once=lambda found: found["state"] == "finished")
    server.play("gpu energy_mj=90000 watts=5", "gpu energy_mj=90000 watts=5")
    await_gauge(server, gauge_files.FIRST_GAUGE, 5)

    del server.variables["LD_LIBRARY_PATH"]
    found = shown("--pid", job.pid, "--gpu", 0)
    assert (found["energy_j"], found["max_mem_mb"], found["partial"]) == (3, 2048, [])
    assert found["power_w"] == {"min": 200, "mean": 200, "max": 200}


def test_a_reused_pid_gives_the_latest_and_says_so(server):
    logs.append(
        server.state_dir,
        *logs.job(logs.T0, 1, 77, "alice", max_mem_mb=5),
        *logs.job(logs.T0 + 9000, 2, 77, "bo", max_mem_mb=9),
    )
    found = server.json("job", "show", "--pid", 77)
    assert (found["user"], found["max_mem_mb"], found["energy_j"], found["run_s"]) == ("bo", 9, None, 7200)
    assert "pid 77 was used by 2 processes: this is the latest, bo's" in server.output("job", "show", "--pid", 77)


def test_a_killed_collector_loses_no_peak_and_its_absence_shows(server, collector, shown):
    job = server.job()
    server.play("gpu watts=500", holds(job, mem="9G"))
    server.output("job", "start", "j")
    first = collector()
    await_gauge(server, gauge_files.TOTAL_MIB, 9216)
    first.kill()
    first.wait()
    server.play("gpu watts=100", holds(job, mem="1G"))
    observed_s = shown("j")["gpus"][0]["observed_s"]
    shown("j", once=lambda found: found["run_s"] > observed_s + 1)
    second = collector()
    await_gauge(server, gauge_files.FIRST_GAUGE, 100)
    server.output("job", "stop", "j")
    second.terminate()
    assert finish(second).stderr == ""
    found = shown("j")
    assert (found["max_mem_mb"], found["power_w"]["min"], found["power_w"]["max"]) == (9216, 100, 500)
    assert found["gpus"][0]["observed_s"] < found["run_s"] - 0.9
    assert "unobserved" in server.output("job", "show", "j")


def test_a_card_that_was_lost_for_a_while_is_an_incident(server, collector, shown):
    collector()
    server.output("job", "start", "j")
    server.play("gpu", "fault gpu=0 code=15")
    eventually(lambda: "lost" in (server.state_dir / "state.json").read_text())
    server.play("gpu")
    server.output("job", "stop", "j")
    (incident,) = shown("j")["health"]["incidents"]
    assert (incident["level"], "lost" in incident["text"]) == ("failing", True)


def test_errors_from_just_before_a_card_was_lost_are_kept(server, collector, shown):
    collector()
    server.output("job", "start", "j")
    shown("j", once=lambda found: found["samples"] > 3)
    server.play("gpu energy_mj=6000 uncorrected=3")
    await_gauge(server, gauge_files.FIRST_COUNTER, 6000)
    server.play("gpu", "fault gpu=0 code=15")
    server.output("job", "stop", "j")
    found = shown("j")
    assert (found["energy_j"], found["ecc_uncorrected"], "ecc_uncorrected" in found["partial"]) == (6, 3, True)


def test_a_process_is_not_called_finished_because_the_collector_stopped(server):
    logs.append(server.state_dir, start := logs.start(logs.T0, 77))
    logs.write_state(server.state_dir, logs.T0 + 60, start)
    found = server.json("job", "show", "--pid", 77)
    assert (found["state"], found["run_s"]) == ("unknown", 60)


@pytest.mark.parametrize("call", ["pcie_throughput", "event"])
def test_calls_that_block_hold_up_no_tick(server, collector, shown, call):
    server.play("gpu", f"fault call={call} hang=1", "fault call=temperature code=4", traced=True)
    process = collector()
    server.output("job", "start", "j")
    server.await_looks(10)
    found = shown("j")
    missing = "xids" if call == "event" else "pcie_rx_mb_s"
    assert (found["unavailable"][missing], found["unavailable"]["temperature_c"]) == ("not sampled", "denied")
    assert found["power_w"]["max"] == 70
    process.terminate()
    assert process.wait(30) == 0


def test_a_long_window_over_days_a_stepped_clock_a_reset_and_damaged_files(tmp_path):
    create_folders(str(tmp_path))
    store, recorder, begin, energy_mj, step_s = Store(str(tmp_path)), Recorder(30, 90), logs.T0, 10**9, 0

    def mark(moment):
        return Mark(Clock(moment + step_s, step_s, "boot", None), {"GPU-a": [energy_mj, *[0] * 9]})

    for tick in range(-10, 5770):
        moment = begin + 30 * tick + 15
        step_s = -7200 * (tick >= 1000)
        energy_mj = 0 if tick == 2000 else energy_mj + 3_000_000
        watts, here = 100 if 0 <= tick < 5760 else 999, mark(moment)
        due = recorder.begins_row(here.clock, "GPU-a", set(), here.clock.now * (tick in (0, 5760)))
        sample = Sample(0, [watts] * 8, 1, {}, here.counters["GPU-a"] if due else None)
        store.add_gauges(recorder.add(here.clock, {"GPU-a": sample}, []))
        if tick == -1:
            start = mark(begin)
        if tick == 5759:
            stop = mark(begin + 2 * logs.DAY)
    store.add_gauges(recorder.finish())
    store.commit(Checkpoint())
    store.compress_finished_months(begin + 2 * logs.DAY)
    first, _, last = sorted((tmp_path / "gauges").iterdir())
    assert (first.suffix, last.suffix) == (".gz", ".jsonl")
    lines = last.read_bytes().splitlines()
    last.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join([*lines[:9], b'{"v":1,"ev":"gau', b'{"rows":[[1]]}', *lines]))

    warnings = []
    window = Window("j", 0, [Device("GPU-a", 0, "H100")], start, stop)
    found = summarise_window(str(tmp_path), window, None, warnings.append)
    assert (found["run_s"], found["observed"], found["power_w"]["max"]) == (2 * logs.DAY, 1, 100)
    assert (found["energy_j"], "energy_j" in found["partial"]) == (pytest.approx(100 * 2 * logs.DAY, rel=1e-3), True)
    assert [warning.split(":")[1] for warning in warnings] == ["10", "11"]


def test_the_gauges_agree_with_nvidias_binding(server, collector, shown):
    server.play("gpu watts=321 celsius=55 sm_clock=1234 mem_clock=999")
    collector()
    server.output("job", "start", "j")
    found = shown("j", once=lambda found: found["power_w"])
    script = """
from pynvml import *
nvmlInit(); h = nvmlDeviceGetHandleByIndex(0)
print(nvmlDeviceGetPowerUsage(h) // 1000, *(nvmlDeviceGetClockInfo(h, c) for c in (NVML_CLOCK_SM, NVML_CLOCK_MEM)))
"""
    ours = [found[key]["max"] for key in ("power_w", "sm_clock_mhz", "mem_clock_mhz")]
    assert list(map(int, server.python(script, stdin=subprocess.DEVNULL).split())) == ours
