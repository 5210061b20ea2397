"""`gpuwho idle`."""

import time
from datetime import date, timedelta

import pytest

from gpuwho.live.runtime.heartbeat import write_heartbeat
from gpuwho.live.runtime.idle import publish_idle
from tests.support.conditions import eventually
from tests.support.server import GIB, holds

PID = 5_000_001


@pytest.fixture
def stage(server, proc, in_process):
    """What a collector would have published after hours. Each hold is (uid, memory, idle hours), on GPU-0."""

    def publish(*held, argv=(b"python", b"a.py")):
        for pid, (uid, _, _) in enumerate(held, PID):
            proc.add(pid, uid=uid, argv=argv)
        lines = [f"process pid={pid} mem={mem}" for pid, (_, mem, _) in enumerate(held, PID)]
        server.play("gpu uuid=GPU-0", "gpu", *lines)
        write_heartbeat({}, {}, 600)
        seconds = {("GPU-0", pid, 100): hours * 3600 for pid, (_, _, hours) in enumerate(held, PID)}
        publish_idle(str(server.runtime_dir), seconds, 600)

    return publish


def test_it_lists_owner_memory_and_cost_with_the_costliest_first(server, stage):
    server.settings.write_text('[billing]\ncurrency = "EUR"\nrates = [{ rate = 0.1, model = "H100" }]')
    stage((61_001, "2G", 10), (61_002, "40G", 3), (61_003, "1G", 0.25))
    found = server.json("idle")
    assert [(p["owner"], p["gpu"], p["pid"], p["mem"], p["idle_s"], p["cost"]) for p in found["procs"]] == [
        ("61002", 0, PID + 1, 40 * GIB, 3 * 3600, 12),
        ("61001", 0, PID, 2 * GIB, 10 * 3600, 2),
    ]
    assert (found["collector"], found["currency"], found["for_s"], found["unknown"]) == (True, "EUR", 1800, 0)
    *table, total, _ = server.output("idle").splitlines()
    assert table[1].split() == ["61002", "0", str(PID + 1), "40.0G", "3.0h", "12.00", "python", "a.py"]
    assert total == "42.0G is held idle, which has cost 14.00 EUR so far"
    counts = {"--for 3h": 2, "--for 181m": 1, "--for 0": 3, "-u 61001": 1, "-g 1": 0, "--min-mem 3G": 1}
    assert {flags: len(server.json("idle", *flags.split())["procs"]) for flags in counts} == counts
    assert "not a length of time" in server.error("idle", "--for", "long")


def test_a_rate_that_changed_meanwhile_prices_only_its_own_hours(server, stage):
    day = date.fromtimestamp(time.time()) - timedelta(days=2)
    server.settings.write_text(f"[billing]\nrate = 1\nrates = [{{ rate = 3, from = {day} }}]")
    stage((61_001, "1G", 200))
    found = server.json("idle")
    dear_hours = (found["t"] - (day - date(1970, 1, 1)).days * 86400) / 3600
    assert found["procs"][0]["cost"] == pytest.approx(200 + 2 * dear_hours, abs=0.02)


def test_unknown_memory_has_no_cost_and_a_command_stays_text(server, stage):
    stage((61_001, "na", 5), (61_001, "1G", 5), argv=[b"\x1b[2Jx\n"])
    assert [process["cost"] for process in server.json("idle")["procs"]] == [0.2, None]
    text = server.output("idle")
    assert ("at least 0.20" in text, "\x1b" in text, text.count("\n")) == (True, False, 5)


def test_only_what_was_seen_idle_is_listed_and_the_unknown_is_counted(server, watch):
    worker, sleeper, hidden = server.job(), server.job(), server.job()
    watch("gpu util=50", "gpu util=na", holds(worker, util=50), holds(sleeper), holds(hidden, gpu=1))
    found = eventually(lambda: (each := server.json("idle", "--for", 1))["procs"] and each)
    assert ([process["pid"] for process in found["procs"]], found["unknown"]) == ([sleeper.pid], 1)
    assert (
        server.output("idle")
        == "no process is known to have been idle for 30m\n(the utilization of 1 process is unknown)\n"
    )


def test_without_a_resident_collector_it_says_that_it_cannot_tell(server):
    server.play("gpu", holds(server.job()))
    server.output("collect")
    assert server.output("idle", "--for", 0).startswith("cannot tell what is idle: no resident collector")
    assert "cannot tell" in server.run("idle", "--json").stderr
    found = server.json("idle", "--for", 0)
    assert (found["collector"], found["procs"], found["unknown"]) == (False, [], 1)


def test_the_demo(server):
    assert [process["owner"] for process in server.json("demo", "idle")["procs"]] == ["carmen"]
    assert "add --dry-run" in server.run("demo", "alert").stderr
