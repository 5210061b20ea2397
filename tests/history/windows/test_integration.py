"""Windows from `run`, from Python and from Slurm."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.conditions import needs_root
from tests.support.server import finish

SLURM = Path(__file__).parents[3] / "src/slurm"


def test_run_records_a_window_over_its_own_card_and_time(server, queue):
    server.play("gpu", "gpu")
    holder = queue.running("-g", 1)
    job = queue.waiting("-g", 1, "--job", "train")
    server.play("gpu", "gpu energy_mj=50000")
    assert server.json("job", "list")["jobs"] == []
    holder.finish()
    job.await_start()
    server.play("gpu energy_mj=7", "gpu energy_mj=62000")
    job.tell("exit 3")
    result = finish(job.wrapper)
    assert (result.returncode, result.stdout) == (3, "")
    assert ("job train of" in result.stderr, "12 J" in result.stderr) == (True, True)
    found = server.json("job", "show", "train")
    assert (found["state"], found["energy_j"], [card["index"] for card in found["gpus"]]) == ("closed", 12, [1])
    assert "exists already" in server.error("run", "--job", "train", "--", "echo", "ran", code=125)


def test_the_commands_exit_code_outlives_a_removed_window(server):
    result = server.run("run", "--job", "j", "--", "sh", "-c", f"{server.command} job remove j; exit 7")
    assert (result.returncode, "was removed" in result.stderr) == (7, True)


def test_the_context_manager(server):
    script = f"""
import gpuwho, json, pathlib
try:
    with gpuwho.job("block", gpus=0) as window:
        pathlib.Path("{server.scenario}").write_text("gpu energy_mj=2500\\n")
        assert window.summary()["state"] == "open"
        raise KeyError
except KeyError:
    print(json.dumps(window.summary()))
for arguments in [("block",), (5,), ("x", []), ("x", 1.5), ("x", 9)]:
    try:
        gpuwho.job(*arguments).__enter__()
    except gpuwho.InputError:
        continue
    raise SystemExit(arguments)
"""
    found = json.loads(server.python(script))
    assert (found, found["energy_j"]) == (server.json("job", "show", "block"), 2.5)


def test_a_finished_block_has_the_run_time_that_was_stored(server):
    # Many, as a stop that is more precise than its file shows in only one of some forty.
    script = """
import gpuwho
for number in range(300):
    with gpuwho.job(str(number)) as window:
        pass
    print(window.summary()["run_s"])
"""
    summarised = list(map(float, server.python(script).split()))
    assert summarised == [job["run_s"] for job in server.json("job", "list")["jobs"]]


def slurmd_runs(server, script, **variables):
    """As slurmd does: with its own variables only."""
    job = {"SLURM_JOB_ID": "4242", "SLURM_JOB_UID": str(os.geteuid()), "SLURM_SCRIPT_CONTEXT": f"{script}_slurmd"}
    env = server.variables | {"PATH": os.path.dirname(server.command)} | job | variables
    result = subprocess.run([SLURM / script], env=env, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "")
    return result.stderr


@needs_root
def test_the_slurm_scripts_mark_each_run_of_a_job_for_its_user(server):
    server.play("gpu", "gpu", "gpu")
    job = {"SLURM_JOB_UID": "61001", "SLURM_JOB_GPUS": "0,2", "CUDA_VISIBLE_DEVICES": "0,2"}
    for script, restarts in [("prolog", "0"), ("epilog", "0"), ("prolog", "1")]:
        assert slurmd_runs(server, script, SLURM_JOB_RESTART_COUNT=restarts, **job) == ""
    listed = [(job["id"], job["uid"], job["state"], job["gpus"]) for job in server.json("job", "list")["jobs"]]
    assert listed == [("4242", 61_001, "closed", [0, 2]), ("4242.1", 61_001, "open", [0, 2])]


def test_a_slurm_window_tells_its_processes_by_their_job(server, proc, collector, shown):
    for pid, job in ((5_000_001, 4242), (5_000_002, 4243)):
        proc.add(pid, uid=os.geteuid(), cgroup=f"0::/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0")
    server.play("gpu", "process pid=5000001 mem=1G", "process pid=5000002 mem=8G")
    collector()
    slurmd_runs(server, "prolog", SLURM_JOB_GPUS="0")
    found = shown("4242", once=lambda found: found["resolution_s"])
    assert (found["pids"], found["max_mem_mb"], found["shared_with"][0]["pid"]) == ([5_000_001], 1024, 5_000_002)
    slurmd_runs(server, "prolog", SLURM_JOB_GPUS="0", SLURM_JOB_ID="4244")
    found = shown("4244", once=lambda found: found["resolution_s"])
    assert (found["pids"], len(found["shared_with"])) == ([], 2)


@pytest.mark.parametrize("script", ["prolog", "epilog"])
def test_the_slurm_scripts_never_fail(server, script):
    assert slurmd_runs(server, script) == ""
    assert "4242" in slurmd_runs(server, script, SLURM_JOB_GPUS="0", LD_LIBRARY_PATH="")
    assert "4242" in slurmd_runs(server, script, SLURM_JOB_GPUS="0", GPUWHO_STATE_DIR="/dev/null/state")
    assert "4242" in slurmd_runs(server, script, SLURM_JOB_GPUS="*,$(false)", PATH="/nowhere", SLURM_JOB_UID="?")
    assert server.json("job", "list")["jobs"] == []
