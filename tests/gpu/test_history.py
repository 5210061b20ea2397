"""The resident collector on a real GPU, with accounting off."""

import json
import os
import subprocess
import time

import pynvml
import pytest

from tests.support.conditions import eventually
from tests.support.server import finish

INTERVAL_S = 1


def listed_mib(pid):
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    return dict(map(int, line.split(",")) for line in subprocess.check_output(query, text=True).splitlines())[pid]


@pytest.mark.parametrize(("mem_mib", "seconds", "duty_percent"), [(8192, 40, 50), (30_000, 30, 85), (2048, 30, 0)])
def test_the_report_matches_a_known_job(server, cuda_job, mem_mib, seconds, duty_percent):
    if "accounting enabled" in server.output("setup", "--check"):
        pytest.skip("accounting is on")
    collector = server.start("collect", "--follow", "--interval", INTERVAL_S)
    eventually((server.runtime_dir / "prompt").exists)
    job = cuda_job(mem_mib, seconds, duty_percent)
    began, held_mib = time.monotonic(), listed_mib(job.pid)
    eventually(lambda: server.output("prompt", "--format", "{busy}") == "1\n")
    job.wait()
    true_s = time.monotonic() - began
    eventually(lambda: len(server.events()) == 2)
    collector.terminate()
    assert finish(collector).stderr == ""

    end, (row,) = server.events()[1], server.rows().values()
    true_gib_hours = held_mib / 1024 * true_s / 3600
    print(f"\ntrue {true_s:.1f} s, {true_gib_hours:.5f} GiB-h, {duty_percent}%; recorded {end['dur_s']} s, {row}")
    assert (end["src"], row["jobs"], row["peak_mem_mb"]) == ("sampled", 1, held_mib)
    assert end["dur_s"] == pytest.approx(true_s, abs=2 * INTERVAL_S)
    assert row["gib_hours"] == pytest.approx(true_gib_hours, rel=0.05)
    assert row["avg_util"] == pytest.approx(duty_percent, abs=10)
    assert row["idle_hours"] * 3600 == pytest.approx(0 if duty_percent else true_s, abs=3 * INTERVAL_S)


def counter_joules():
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(pynvml.nvmlDeviceGetHandleByIndex(0)) / 1000
    finally:
        pynvml.nvmlShutdown()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run jobs as two users")
def test_the_energy_billed_and_the_idle_remainder_are_the_card_s_counter(server, cuda_job):
    server.settings.write_text("billing.kwh_rate = 1000")
    collector = server.start("collect", "--follow", "--interval", INTERVAL_S)
    eventually((server.runtime_dir / "prompt").exists)
    before = counter_joules()
    jobs = [cuda_job(2048, 35, 70, user=61001), cuda_job(8192, 25, 20, user=61002)]
    assert [job.wait() for job in jobs] == [0, 0]
    eventually(lambda: len(server.events()) == 4)
    collector.terminate()
    counted = counter_joules() - before
    assert finish(collector).stderr == ""

    billed = {row["user"]: row["kwh"] * 3.6e6 for row in server.json("report", "--bill", "--gpu", 0)["rows"]}
    lines = [json.loads(line) for path in server.state_dir.glob("usage-*") for line in path.read_text().splitlines()]
    idle = sum(line.get("idle_joules", 0) for line in lines)
    print(f"\ncounter {counted:.0f} J; billed {billed}, idle {idle}: {(sum(billed.values()) + idle) / counted:.4f}")
    assert min(billed["61001"], billed["61002"]) > 0.2 * counted
    # The driver gives the whole card's work to one of the two. The other's is then unknown, and not idleness.
    idle_s = [row["idle_hours"] * 3600 for row in server.rows().values() if row["idle_hours"] is not None]
    assert max(idle_s) < 3 * INTERVAL_S
    assert sum(billed.values()) + idle == pytest.approx(counted, rel=0.05)
