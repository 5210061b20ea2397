import shutil
import statistics
import subprocess
import time

import pynvml
import pytest

import gpuwho
from bench import measuring


@pytest.fixture
def eight_jobs(server, cuda_job, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    jobs = [cuda_job(1024) for _ in range(8)]
    assert len(server.gpus()[0]["procs"]) == len(jobs)


def test_whole_process(server, eight_jobs, bare, benchmark, figure):
    # The launcher, with a shell in Python's place that only takes the answer.
    shutil.copy(bare.gpuwho, server.folder)
    (server.folder / "gpuwho-python").write_text('#!/bin/sh\nexec cat <&"$GPUWHO_HANDOVER_FD"\n')
    (server.folder / "gpuwho-python").chmod(0o755)
    peers = {
        "the driver's start and answer, in C": measuring.launcher(server, server.folder / "gpuwho"),
        "nvidia-smi": measuring.launcher(server, "nvidia-smi"),
        "gpustat": measuring.launcher(server, bare.python, "-m", "gpustat"),
        "nvitop -1": measuring.launcher(server, bare.python, "-m", "nvitop", "-1"),
        "python -c pass": measuring.launcher(server, bare.python, "-c", "pass"),
    }
    ours, theirs = measuring.race(benchmark, measuring.launcher(server, bare.gpuwho), peers, rounds=25)
    figure("gpuwho, 8 CUDA processes", ours, "ms")
    for name, spent in theirs.items():
        figure(f"  {name}", spent, "ms")
    figure("  over nvidia-smi", ours / theirs["nvidia-smi"], "x", at_most=1.15)


def test_wake_up(server, cuda_job, bare, figure):
    def once():
        job = cuda_job(1024)
        waiter = server.spawn(bare.gpuwho, "wait", "-g", "0", "-i", "1h", stdout=subprocess.DEVNULL)
        server.await_watching(waiter)
        return measuring.exit_to_exit_ms(job, waiter)

    figure("holder's exit to wait's exit", statistics.median(once() for _ in range(7)), "ms", at_most=20)


def test_snapshot_in_a_loop(eight_jobs, benchmark, figure):
    benchmark.pedantic(gpuwho.snapshot, rounds=10_000, warmup_rounds=100)
    figure("snapshot() in a loop, 8 CUDA processes", measuring.median_ms(benchmark), "ms", at_most=0.2)
    pynvml.nvmlInit()
    peer = [measuring.timed_ms(measuring.read_with_pynvml_and_psutil) for _ in range(500)]
    figure("  nvidia-ml-py + psutil", statistics.median(peer), "ms")


def test_snapshot_once_a_second(eight_jobs, benchmark, figure):
    benchmark.pedantic(gpuwho.snapshot, setup=lambda: time.sleep(1), rounds=15, warmup_rounds=1)
    figure("snapshot() once a second", measuring.median_ms(benchmark), "ms", at_most=1)
    pynvml.nvmlInit()
    peer = [time.sleep(1) or measuring.timed_ms(measuring.read_with_pynvml_and_psutil) for _ in range(5)]
    figure("  nvidia-ml-py + psutil", statistics.median(peer), "ms")
