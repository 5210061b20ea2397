"""A night's sweep and a notebook's lease, with PyTorch on a real card."""

import importlib.util
import os
import pty
import signal
import sys

import pytest

from tests.support.conditions import eventually

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
ANA, BO = 61_001, 61_002
TRAIN = """
import os, sys, torch
print(int(torch.ones(7, device="cuda").sum()), torch.cuda.get_device_properties(0).uuid)
print(f"a{sys.argv[1]}", file=open("ran", "a"))
sys.exit(3 if sys.argv[1] == "2" and not os.path.exists("mended") else 0)
"""
NOTEBOOK = """
import gpuwho, torch
with gpuwho.lease(vram="1G", among=0, timeout=30) as (card,):
    torch.ones(1, device="cuda")
    print(f"GPU-{torch.cuda.get_device_properties(0).uuid}" == card.uuid, len(gpuwho.snapshot(0).gpus[0].leases))
print(len(gpuwho.snapshot(0).gpus[0].leases))
try:
    gpuwho.lease(timeout=1).acquire()
except gpuwho.GpuwhoError as error:
    print(error)
"""


def test_a_sweep_outlives_its_terminal_takes_turns_and_is_mended(server, cuda_job, cuda_program, shared_queue, desk):
    holder, (terminal, tty) = shared_queue.running("-g", 0), pty.openpty()
    (desk.folder / "train.py").write_text(TRAIN)
    submit = f"{server.command} submit -g 0 --indices --array 1-2 -- {sys.executable} train.py {{i}} >id"
    ends = {"stdin": tty, "stdout": tty, "stderr": tty}
    line = f"{submit}; echo submitted; read -r _"
    shell = server.spawn("setsid", "-c", "bash", "-c", line, **ends | desk.keywords(ANA))
    os.close(tty)
    eventually(lambda: b"submitted\r" in os.read(terminal, 999))
    os.close(terminal)
    assert shell.wait() == -signal.SIGHUP
    sweep = (desk.folder / "id").read_text().strip()
    other = desk.submit("-g", 0, script=f"{cuda_program} 1024 1 50 && echo b >>ran", uid=BO)
    holder.finish()
    assert (desk.wait(sweep), desk.wait(other), desk.ran()) == (1, 0, ["a1", "b", "a2"])
    assert desk.exits("--failed") == {f"{sweep}_2": 3}

    (desk.folder / "mended").touch()
    server.output("rerun", "--failed", sweep, **desk.keywords(ANA))
    assert (desk.wait(sweep), desk.ran()) == (0, ["a1", "b", "a2", "a2"])
    log = server.output("logs", sweep, **desk.keywords(ANA))
    assert log.count(f"7 {server.gpus()[0]['uuid'].removeprefix('GPU-')}\n") == 3
    print(server.output("status", "--done"))


def test_a_lease_picks_the_card_and_knows_when_it_is_too_late(server, cuda_job):
    held, released, refusal = server.python(NOTEBOOK).splitlines()
    assert (held, released, refusal[:24]) == ("True 1", "0", "CUDA has already started")
