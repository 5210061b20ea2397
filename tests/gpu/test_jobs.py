"""A job's summary on a real GPU, against nvidia-smi."""

import subprocess
import time

import pytest

from tests.gpu.test_history import listed_mib
from tests.support.conditions import eventually
from tests.support.server import finish


def test_the_summary_of_a_known_job(server, cuda_job):
    collector = server.start("collect", "--follow", "--interval", "0.5")
    eventually((server.runtime_dir / "prompt").exists)
    query = ["nvidia-smi", "-i", "0", "--query-gpu=power.draw.instant", "--format=csv,noheader,nounits", "-lms", "50"]
    job, guest = cuda_job(8192, 24, 50), cuda_job(1024, user=61_002)
    held_mib = listed_mib(job.pid)
    meter = server.spawn(*query, stdout=subprocess.PIPE, text=True)
    meter.stdout.readline()
    server.output("job", "start", "known", "--gpu", "0")
    began = time.monotonic()
    watts = [float(meter.stdout.readline()) for _ in iter(lambda: time.monotonic() > began + 20, True)]
    server.output("job", "stop", "known")
    job.wait()
    eventually(lambda: server.json("job", "show", "--pid", job.pid)["state"] == "finished")
    collector.terminate()
    assert finish(collector).stderr == ""

    window, process = server.json("job", "show", "known"), server.json("job", "show", "--pid", job.pid)
    mean_w = sum(watts) / len(watts)
    print(server.output("job", "show", "known", "--verbose"), server.output("job", "show", "--pid", job.pid))
    for found in (window, process):
        print(
            f"{found['energy_j']} J in {found['run_s']} s; nvidia-smi: {mean_w:.1f} W, {mean_w * found['run_s']:.0f} J"
        )
        assert (found["pids"], found["max_mem_mb"]) == ([job.pid], held_mib)
        assert [other["pid"] for other in found["shared_with"]] == [guest.pid]
        assert (found["xids"], found["partial"], found["health"]["verdict"]) == ([], [], "healthy")
    assert window["energy_j"] == pytest.approx(mean_w * window["run_s"], rel=0.05)
    assert window["sm_util"]["mean"] == pytest.approx(50, abs=10)
    assert window["observed"] > 0.99
