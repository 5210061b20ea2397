"""Parking on a real card, by ordinary users. Each process that is parked is the test's own."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.conditions import eventually
from tests.support.parking import Lot, await_said, finish, reply
from tests.support.queueing import as_user
from tests.support.server import GIB
from tests.support.server import finish as ended

OWNER, OTHER = 61_001, 61_002
CYCLES = int(os.environ.get("PARKING_CYCLES", "100"))
# It trains without a pause, beside 40 GB that it goes on changing, and prints a digest of all of it.
TRAINING = """
import hashlib, os, torch
torch.manual_seed(1)
torch.use_deterministic_algorithms(True)
ballast = [torch.randint(1 << 30, (1 << 27,), dtype=torch.int64, device="cuda") for _ in range(38)]
layers = [torch.nn.Linear(4096, 4096), torch.nn.ReLU(), torch.nn.Dropout(0.1)]
model = torch.nn.Sequential(*layers, torch.nn.Linear(4096, 4096)).cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
for step in range(700):
    batch = torch.randn(4096, 4096, device="cuda")
    loss = (model(batch) - batch.roll(1, 1)).square().mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
    ballast[step % len(ballast)] ^= int(loss.item() * 1e6)
    if step == 5:
        print(os.getpid(), "training", flush=True)
parts = [part.detach().cpu().numpy().tobytes() for part in model.parameters()]
print(hashlib.sha256(b"".join(parts) + repr([part.sum().item() for part in ballast]).encode()).hexdigest())
"""


@pytest.fixture
def lot(server, cuda_job, shared_queue):
    return Lot(server, shared_queue)


def kernels_run(job):
    """It has then checked its memory too."""
    job.tell("")
    return int(reply(job))


def test_a_training_run_yields_to_a_larger_job_and_ends_bit_for_bit(server, lot, cuda_program):
    python = shutil.which("python3")
    if subprocess.run(
        [python, "-c", "import importlib.util as u; assert u.find_spec('torch')"], check=False
    ).returncode:
        pytest.skip("needs PyTorch")
    server.variables |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "USER": "owner", "HOME": "/nonexistent"}

    def train():
        return lot.queue.submit("-g", 0, "--preemptible", uid=OWNER, command=[python, "-c", TRAINING]).await_start()

    undisturbed = ended(train().wrapper)
    assert (undisturbed.returncode, len(undisturbed.stdout)) == (0, 65), undisturbed.stderr

    job, began = train(), time.monotonic()
    held_bytes = server.gpus()[0]["procs"][0]["mem"]
    large = lot.queue.submit("-g", 0, "--vram", "60G", uid=OTHER, command=[cuda_program, 60 << 10, 1, 50])
    progress = []
    while not large.has_started():
        progress += [each["parking"]["progress"] for each in lot.queue.jobs() if each.get("parking")]
        time.sleep(1)
    print(
        f"\n{held_bytes / GIB:.1f} GiB; the other job ran after {time.monotonic() - began:.1f} s; progress {progress}"
    )
    assert (large.wrapper.wait(60), held_bytes > 40e9) == (0, True)
    began = time.monotonic()
    await_said(job, "is back on its GPU")
    print(f"back after {time.monotonic() - began:.1f} s")
    assert (job.wrapper.stdout.read(), job.wrapper.wait(60)) == (undisturbed.stdout, 0)


@pytest.mark.timeout(60 + 6 * CYCLES)
def test_a_job_that_keeps_synchronising_survives_cycles_and_killed_parkers(server, lot, cuda_poller):
    job, luck, kills = (
        lot.queue.submit("-g", 0, uid=OWNER, command=[cuda_poller, 64]).await_start(),
        random.Random(1),
        [],
    )
    count = kernels_run(job)
    for cycle in range(CYCLES):
        for action in ("park", "unpark"):
            command = server.start(action, "--pid", job.pid, **as_user(OWNER))
            if cycle % 5 == (1 if action == "park" else 3):
                kills += kill_in_mid_move(lot, job, command, luck)
            result = ended(command)
            assert result.returncode == 0, (cycle, kills, result.stderr)
            assert lot.listed() == [job.pid] * (action == "unpark")
        before, count = count, kernels_run(job)
        assert count >= before
    print(f"\n{CYCLES} cycles, {count} kernels; killed {len(kills)} times: {kills}")
    assert {step for step, _ in kills} == {"out", "back"}


def kill_in_mid_move(lot, job, command, luck):
    """The parker, and every other time its standby too. Returns what was killed."""

    def is_moving():
        lease = lot.lease(job)
        return "park_pid" in lease and lease["state"] == "held"

    eventually(lambda: is_moving() or command.poll() is not None)
    time.sleep(luck.uniform(0, 0.25))
    with contextlib.suppress(KeyError, ProcessLookupError, StopIteration):
        lease, pids = lot.lease(job), [*[lot.standby(job)] * luck.randint(0, 1), lot.parker(job)]
        if is_moving():
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            return [("back" if "park_out" in lease else "out", len(pids))]
    return []


def test_an_outsider_delays_the_restore(server, lot, cuda_job, cuda_poller):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    notebook = lot.started(server.spawn(cuda_poller, "4096", **pipes, **as_user(OWNER)))
    server.output("park", "--pid", notebook.pid, **as_user(OWNER))
    assert (server.gpus()[0]["state"], Path(f"/proc/{notebook.pid}").exists()) == ("free", True)
    os.kill(notebook.pid, signal.SIGCONT)
    outsider = cuda_job((server.gpus()[0]["mem_free"] >> 20) - 2048, user=OTHER)
    unpark = server.start("unpark", "--pid", notebook.pid, **as_user(OWNER))
    assert f"(pid {outsider.pid})" in unpark.stderr.readline()
    assert lot.listed() == [outsider.pid]
    outsider.kill()
    assert (ended(unpark).returncode, kernels_run(notebook) > 0) == (0, True)
    # Root acts as the owner, and the owner can undo it.
    server.output("park", "--pid", notebook.pid)
    server.output("unpark", "--pid", notebook.pid, **as_user(OWNER))
    assert kernels_run(notebook) > 0
    finish(notebook)


def test_managed_memory_is_refused_and_the_job_goes_on(server, lot, cuda_poller):
    job = lot.queue.submit("-g", 0, uid=OWNER, command=[cuda_poller, 64, "managed"]).await_start()
    assert "managed memory" in server.error("park", "--pid", job.pid, **as_user(OWNER))
    assert kernels_run(job) > 0
    finish(job)
