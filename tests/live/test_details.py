"""`-l`, the filters, and what the plain snapshot points out."""

import json
import re
import signal

import psutil
import pytest

from gpuwho.history.store.checkpoint import load_checkpoint_if_sound
from tests.support.conditions import eventually, needs_root
from tests.support.queueing import as_user
from tests.support.server import holds
from tests.support.ticking import Machine, card, sighting

GAUGES = ("temperature_c", "power_w", "power_limit_w", "sm_clock_mhz", "mem_clock_mhz", "fan_percent", "throttled")
HOT = "gpu util=55 celsius=88 watts=412 limit_watts=500 sm_clock=1200 mem_clock=2600 fan=70 throttle=36"


def test_long_has_each_cards_gauges_and_each_processs_own_load(server):
    spinner = server.spawn("sh", "-c", "while :; do :; done")
    server.play(HOT, holds(spinner, util=55), holds(server.job()))
    eventually(lambda: server.gpus("-l")[0]["procs"][0]["cpu_percent"])
    (gpu,) = server.gpus("-l")
    assert [gpu[key] for key in GAUGES] == [88, 412, 500, 1200, 2600, 70, ["power", "thermal"]]
    assert [(p["util"], p["cpu_s"] > 0.02, p["host_mem"] > 0) for p in gpu["procs"]] == [
        (55, True, True),
        (0, False, True),
    ]
    assert "88°C  412/500 W  1200 MHz  memory 2600 MHz  fan 70%  throttled: power, thermal" in server.output("--long")
    script = "import gpuwho; g = gpuwho.snapshot(details=True).gpus[0]; print(g.temperature_c, g.procs[0].util)"
    assert server.python(script) == "88 55\n"


def test_a_process_that_uses_the_cpu_is_not_idle_beside_one_that_is_given_all_the_work(server):
    unnamed, alone = (server.spawn("sh", "-c", "while :; do :; done") for _ in range(2))
    shared = holds(server.job(), util=90), holds(unnamed), holds(server.job()), "process pid=4194303 mem=1G"
    server.play("gpu util=90", "gpu", *shared, holds(alone, gpu=1))
    eventually(lambda: sum(psutil.Process(unnamed.pid).cpu_times()[:2]) > 0.6)
    utils = {p["pid"]: p["util"] for gpu in server.gpus("-l") for p in gpu["procs"]}
    assert (utils.pop(unnamed.pid), utils.pop(4194303), utils.pop(alone.pid)) == (None, None, 0)
    assert sorted(utils.values()) == [0, 90]


def test_the_plain_snapshot_makes_none_of_those_calls(server):
    server.play(HOT, holds(server.job()), traced=True)
    calls = ("temperature", "power", "clock", "fan", "limit", "throttle", "samples")
    assert not {*GAUGES} & server.gpus()[0].keys()
    assert not any(map(server.calls, calls))
    server.output("-l")
    assert all(map(server.calls, calls))


def test_what_cannot_be_read_is_null_and_changes_no_state(server):
    faults = [
        f"fault call={call} code=3" for call in ("temperature", "power", "clock", "fan", "limit", "throttle", "samples")
    ]
    server.play(HOT, "gpu", "process pid=4194303 mem=1G", *faults)
    busy, free = server.gpus("-l")
    assert ([busy[key] for key in GAUGES], free["state"]) == ([None] * 7, "free")
    assert [busy["procs"][0][key] for key in ("util", "cpu_percent", "host_mem")] == [None] * 3


def test_work_that_the_driver_puts_down_to_nobody_is_unknown_for_all(server):
    server.play("gpu util=90", "gpu", holds(server.job()), holds(server.job(), gpu=1))
    assert [gpu["procs"][0]["util"] for gpu in server.gpus("-l")] == [None, 0]


@needs_root
@pytest.mark.parametrize("flags", [["--me"], ["-u", "root"], ["-u", "0"], ["--user", "nobody-here,root", "-l"]])
def test_a_filter_never_makes_a_busy_card_look_free(server, flags):
    mine = server.job()
    server.play("gpu", "gpu", holds(mine), holds(server.job(**as_user(61_001)), gpu=1))
    assert [(gpu["state"], len(gpu["procs"])) for gpu in server.gpus(*flags)] == [("busy", 1), ("busy", 0)]
    text = server.output(*flags)
    assert ("(1 other process)" in text, "idle" in text, "free" in text) == (True, False, False)


def test_waiting_jobs_get_a_line(server, queue, desk):
    queue.running()
    assert (server.json()["waiting"], "waiting" in server.output()) == (0, False)
    queue.waiting()
    assert server.output().endswith("1 job is waiting: see `gpuwho status`\n")


def test_a_command_loses_its_path_before_its_arguments(server, screen):
    server.play("gpu", holds(server.job(f"/home/{'x' * 60}/bin/python")))
    server.start(**screen.attach())
    assert re.search(r"  python 600$", screen.await_text("600"))
    assert "/home/xx" in server.output()


def idle_times(server):
    return [process["idle_s"] for process in server.gpus()[0]["procs"]]


def test_idle_comes_from_a_living_collector_and_ends_with_work(server):
    worker, sleeper = server.job("worker"), server.job("sleeper")
    server.settings.write_text("snapshot.idle_after = 1")
    server.play("gpu util=50", holds(worker, util=50), holds(sleeper))
    assert idle_times(server) == [None, None]
    collector = server.start("collect", "--follow", "-i", 0.1)
    eventually(lambda: re.search(r"idle \S+ +sleeper", server.output()))
    assert (idle_times(server)[0], server.output().count("idle")) == (None, 1)
    server.play("gpu util=50", holds(worker), holds(sleeper, util=50))
    eventually(lambda: idle_times(server)[0] and idle_times(server)[1] is None)
    collector.send_signal(signal.SIGSTOP)
    eventually(lambda: idle_times(server) == [None, None])


def test_one_that_worked_hard_and_then_fell_idle_keeps_its_mark_in_the_long_form(server):
    notebook = server.spawn("sh", "-c", "while :; do :; done")
    eventually(lambda: sum(psutil.Process(notebook.pid).cpu_times()[:2]) > 0.6)
    notebook.send_signal(signal.SIGSTOP)
    server.play("gpu util=50", holds(notebook), holds(server.job(), util=50))
    server.start("collect", "--follow", "-i", 0.1)
    eventually(lambda: idle_times(server)[0] is not None)
    assert [(p["util"], p["idle_s"] is None) for p in server.gpus("-l")[0]["procs"]] == [(0, False), (50, True)]


@pytest.mark.parametrize("lines", [["gpu", "fault call=samples code=3"], ["gpu util=50"], ["gpu util=na"]])
def test_never_where_utilization_is_unknown(server, lines):
    job = server.job()
    server.play("gpu", holds(job))
    server.start("collect", "--follow", "-i", 0.1)
    eventually(lambda: idle_times(server)[0])
    server.play(*lines, holds(job), traced=True)
    server.await_looks(3)
    assert idle_times(server) == [None]


@pytest.mark.parametrize(("after_s", "util", "idle_s"), [(5, 0, 15), (5, 1, 0), (5, None, 0), (60, 0, 0)])
def test_idle_time_is_only_time_that_was_watched(tmp_path, after_s, util, idle_s):
    machine = Machine(tmp_path)
    for _ in range(3):
        machine.tick(card(sighting(7, util=0)), after_s=5, sampled=True)
    machine.tick(card(sighting(7, util=util)), after_s=after_s, sampled=True)
    assert load_checkpoint_if_sound(str(tmp_path), print).open[0].idle_s == idle_s


def test_each_look_has_the_load_of_that_moment_or_none(server, proc):
    proc.add(7)
    server.play("gpu", "process pid=7 mem=1G")
    script = f"""
import gpuwho, os, time
stat = '{proc.root}/7/stat'
text = open(stat).read()
for change in (text, text.replace(' 12', ' 30'), text.replace(' 12', ' x'), text, ''):
    with open(stat, 'w') as file:
        file.write(change)
    time.sleep(0.02)  # longer than a clock tick, for which a reading holds
    (p,) = gpuwho.snapshot(details=True).gpus[0].procs
    print(p.host_mem and p.host_mem // os.sysconf('SC_PAGE_SIZE'), p.cmd)
"""
    assert server.python(script).splitlines() == [f"{pages} python train.py" for pages in (12, 30, None, 12, None)]


@pytest.mark.parametrize(("code", "calls"), [(3, 1), (999, 3)])
def test_only_a_card_without_a_fan_is_not_asked_for_it_again(server, code, calls):
    server.play(HOT, f"fault call=fan code={code}", traced=True)
    script = "import gpuwho; print([gpuwho.snapshot(details=True).gpus[0].fan_percent for _ in range(3)])"
    assert (server.python(script), server.calls("fan")) == ("[None, None, None]\n", calls)


def test_a_card_that_takes_the_place_of_one_without_a_fan_has_its_own(server):
    server.play("gpu uuid=GPU-a", "fault call=fan code=3")
    child = server.start("-l", "--json", "--watch", 0.02)
    assert json.loads(child.stdout.readline())["gpus"][0]["fan_percent"] is None
    server.play("gpu uuid=GPU-b fan=40")
    eventually(lambda: json.loads(child.stdout.readline())["gpus"][0]["fan_percent"] == 40)
