"""Kills and reboots: no task runs twice, and none disappears."""

import contextlib
import os
import random
import signal
import sys
import time
from collections import Counter

import pytest

from tests.support.conditions import eventually
from tests.support.server import finish
from tests.support.submitting import HELD, NOTE


def results(desk):
    return {job["task"]: job["result"] for job in desk.done().values()}


def test_after_a_reboot_what_ran_is_lost_and_what_waited_is_started_by_one_command(server, desk):
    sweep = desk.submit("--array", "1-4", "--retries", 1, script=f"test {{i}} != 2 || {{ {HELD}; }}; {NOTE}")
    later, after = desk.submit(mark="later"), desk.submit("--after-any", sweep, mark="after")
    desk.await_ran(2)
    desk.reboot()
    assert results(desk) == {1: "exited", 2: "lost"}
    assert [(row["id"], row["tasks"], row["cause"]) for row in desk.waiting()] == [
        (sweep, 2, "stranded"),
        (later, 1, "stranded"),
        (after, 1, "stranded"),
    ]
    assert "`gpuwho rerun --waiting`" in " ".join(server.output("status").split())
    assert "rerun --waiting" in server.run("wait", "--job", later, "-t", 0.1).stderr
    restarts = [server.start("rerun", "--waiting", cwd="/") for _ in range(3)]
    assert sorted("".join(finish(each).stdout for each in restarts).split()) == sorted([sweep, later, after])
    assert (desk.wait(later, after), sorted(desk.ran())) == (0, ["1", "2", "3", "4", "after", "later"])
    assert (desk.wait(sweep), desk.exits("--failed")) == (1, {f"{sweep}_2": None})
    server.output("rerun", "--failed", sweep)
    desk.let_go()
    assert (desk.wait(sweep), desk.ran()[6:]) == (0, ["2"])


def test_an_orderly_shutdown_loses_a_task_even_if_it_exits_well(server, desk):
    desk.submit("--array", "1-2", "--retries", 1, script=f"trap 'exit 0' TERM; {HELD}")
    desk.await_ran(1)
    for pid in server.detached():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    eventually(lambda: not server.detached())
    assert (results(desk), [row["tasks"] for row in desk.waiting()]) == ({1: "lost"}, [1])


def test_a_task_outlives_its_runner_and_a_new_runner_respects_it(server, desk):
    server.play("gpu", "gpu")
    job_id = desk.submit("--array", "1-2%1", script=HELD)
    desk.await_ran(1)
    os.kill(eventually(desk.waiting)[0]["wrapper_pid"], signal.SIGKILL)
    eventually(lambda: server.output("rerun", "--waiting"))
    assert (desk.waiting()[0]["cause"], desk.ran()) == ("at_once", ["1"])
    desk.let_go()
    desk.await_ran(2)
    desk.let_go()
    assert desk.wait(job_id) == 0


def test_a_command_that_outlives_its_wrapper_runs_until_it_ends_and_is_then_lost(server, queue, desk):
    job_id = desk.submit("--retries", 1, script=HELD, mark="x")
    desk.await_ran(1)
    os.kill(queue.jobs()[0]["wrapper_pid"], signal.SIGKILL)
    assert "has not ended" in server.error("rerun", job_id)
    desk.let_go()
    assert (desk.wait(job_id), results(desk), desk.ran()) == (1, {None: "lost"}, ["x"])


def test_what_is_stranded_can_be_cancelled(server, queue, desk):
    queue.running()
    job_id = desk.submit("--array", "1-2")
    server.kill_detached()
    server.output("cancel", job_id)
    assert (desk.waiting(), server.output("rerun", "--waiting"), desk.ran()) == ([], "", [])


def test_a_line_that_a_full_disk_cut_short_counts_for_nothing(server, queue, desk):
    holder, job_id = queue.running(), desk.submit("--array", "1,17")
    with next(server.state_dir.glob("spool/*/*.journal")).open("a") as journal:
        journal.write("t=1\tev=cancel\twhy=x\ttask=1")
    holder.finish()
    assert (desk.wait(job_id), desk.ran()) == (0, ["1", "17"])


def test_a_task_whose_start_cannot_be_recorded_waits(server, queue, desk):
    # The log's long name makes the journal the largest file, and so the only one to pass the limit.
    holder, job_id = queue.running(), desk.submit("--array", "1-2", "--log", f"{'x' * 250}/" * 2)
    (runner,), journal = server.detached(), next(server.state_dir.glob("spool/*/*.journal"))
    server.spawn("prlimit", "--pid", str(runner), f"--fsize={journal.stat().st_size + 20}:").wait()
    holder.finish()
    eventually(lambda: [row["cause"] for row in desk.waiting()] == ["trouble"])
    assert (desk.ran(), "File too large" in desk.waiting()[0]["why"]) == ([], True)
    server.spawn("prlimit", "--pid", str(runner), "--fsize=unlimited:").wait()
    assert (desk.wait(job_id), sorted(desk.ran())) == (0, ["1", "2"])


def check_each_ran_at_most_once(desk, count):
    runs, found = Counter(map(int, desk.ran())), results(desk)
    assert sorted(found) == list(range(1, count + 1))
    assert max(runs.values(), default=1) == 1
    assert [number for number, result in found.items() if result == "exited" and not runs[number]] == []
    return found


# Kills whichever of its processes first makes the Nth call that changes a file or starts a process.
SABOTAGED = """
import fcntl, os, posix, sys
from gpuwho import _native
def count(function):
    def counted(*arguments, **keywords):
        size = real_write(tally, b".") and os.lseek(tally, 0, os.SEEK_CUR)
        if size == fatal:
            os.kill(os.getpid(), 9)
        return function(*arguments, **keywords)
    return counted
fatal, real_write = int(sys.argv.pop(1)), os.write
tally = os.open("tally", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
for name in "write pwrite replace rename unlink mkdir mkfifo fork fsync fdatasync fchmod".split():
    setattr(posix, name, count(getattr(posix, name)))
    setattr(os, name, getattr(posix, name))
_native.spawn = count(_native.spawn)
from gpuwho.cli import main
main()
"""
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_a_kill_before_each_step(server, desk, part):
    outcomes = set()
    for fatal in range(1 + part, 1000, PARTS):
        server.variables["GPUWHO_STATE_DIR"] = str(state_dir := server.folder / f"state-{fatal}")
        server.state_dir = state_dir
        (desk.folder / "ran").write_text("")
        words = sys.executable, "-c", SABOTAGED, str(fatal), "submit", "--array", "1-2", "sh", "-c", NOTE, ""
        printed = finish(server.spawn(*words, cwd=desk.folder, stdout=-1)).stdout
        eventually(lambda: not server.detached())
        if desk.waiting():
            server.output("rerun", "--waiting")
            eventually(lambda: not server.detached())
        if printed or desk.done() or desk.ran():
            outcomes.update(check_each_ran_at_most_once(desk, 2).values())
        else:
            outcomes.add("never submitted")
        if (desk.folder / "tally").stat().st_size < fatal:
            break
    assert outcomes == {"never submitted", "lost", "exited"}


def test_random_kills_and_reboots(server, desk):
    server.play(*["gpu"] * 4)
    job_id, luck = desk.submit("--array", "1-200"), random.Random(1)
    while len(desk.ran()) < 120 and server.run("wait", "--job", job_id, "-t", 0.001).returncode == 2:
        server.output("rerun", "--waiting")
        for _ in range(5):
            time.sleep(luck.uniform(0, 0.01))
            for pid in luck.sample(pids := server.detached(), bool(pids)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        if luck.random() < 0.2:
            desk.reboot()
    eventually(lambda: server.output("rerun", "--waiting") is None or len(desk.done()) == 200)
    assert "lost" in check_each_ran_at_most_once(desk, 200).values()
