"""The resident collector on a real GPU, with accounting off."""

import subprocess
import time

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
