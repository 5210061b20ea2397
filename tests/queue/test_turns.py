import os
import signal
import sys

import pytest

import gpuwho
from tests.support.conditions import eventually


def take_turn(server, job):
    job.tell(f"{server.command} turn; echo back")


def is_back(job):
    return job.wrapper.stdout.readline() == "back\n"


def test_outside_the_queue_it_returns_at_once(server):
    assert (gpuwho.turn(work_ms=3), server.output("turn", "--work-ms", "3")) == (False, "")
    with pytest.raises(gpuwho.InputError):
        gpuwho.turn(longest_ms=-1)


@pytest.mark.parametrize("without_wrapper", [False, True])
def test_it_lends_the_lane_and_blocks_until_it_is_back(server, queue, without_wrapper):
    lender = queue.running("--as", "long")
    queue.allocate(lender, "30G")
    borrower = queue.waiting("--as", "short", "--vram", "40G")
    if without_wrapper:
        lender.wrapper.kill()
    take_turn(server, lender)
    borrower.await_start()
    assert queue.reasons() == ["lent its lane; every lane is held"]
    borrower.finish()
    assert is_back(lender)
    assert [(job["label"], job["state"]) for job in queue.jobs()] == [("long", "running")]
    if not without_wrapper:
        lender.finish()
        assert sum(day["holds"] for day in server.json("stats")["days"]) == 3


@pytest.mark.parametrize("flags", [["--vram", "60G"], ["--class", "background"]], ids=["too large", "comes later"])
def test_it_does_not_lend_to_just_anyone(server, queue, flags):
    lender = queue.running("--as", "long")
    queue.allocate(lender, "30G")
    waiter = queue.waiting("--as", "other", *flags)
    take_turn(server, lender)
    assert is_back(lender)
    assert waiter.keeps_waiting()


def test_a_loop_notices_a_waiter_that_comes_later(server, queue):
    script = "import gpuwho, os\nprint(os.getpid(), 'x', flush=True)\nwhile not gpuwho.turn(): pass\nprint('back')"
    looping = queue.running(command=[sys.executable, "-c", script])
    queue.submit("--class", "interactive").finish()
    assert is_back(looping)


def test_a_job_whose_turn_was_killed_counts_as_holding(server, queue):
    lender = queue.running()
    borrower, third = queue.waiting("--as", "a"), queue.waiting("--as", "b", "--class", "background")
    lender.tell(f"{server.command} turn & read -r go; kill -9 $!; wait; echo back")
    borrower.await_start()
    lender.tell("go")
    assert is_back(lender)
    borrower.finish()
    eventually(lambda: queue.reasons() == ["every lane is held"])
    assert third.keeps_waiting()


def test_pace(server):
    script = """
import gpuwho, time
for number in range(1, 11):
    gpuwho.turn(1, number * 10) if number <= 8 else gpuwho.turn()
    time.sleep(0.01)
"""
    server.output("run", "--as", "paced", "--", sys.executable, "-c", script)
    server.output("run", "--as", "plain", "--", "true")
    paced, plain = server.json("stats", "--pace")["labels"]
    keys = "label", "jobs", "turns", "reported", "longest_ms_p50", "longest_ms_p90", "longest_ms_max"
    assert [paced[key] for key in keys] == ["paced", 1, 10, 0.8, 40, 80, 80]
    assert 10 <= paced["gap_ms_p50"] <= paced["gap_ms_max"]
    assert [plain[key] for key in keys] == ["plain", 1, 0, None, None, None, None]
    assert "80%" in server.output("stats", "--pace")


def test_after_an_interrupted_turn_the_next_one_waits_for_a_lane(server, queue):
    lender = queue.running("--as", "long")
    borrower = queue.waiting("--as", "short")
    lender.tell(f"{server.command} turn & echo $!; wait; echo back")
    turning = int(lender.wrapper.stdout.readline())
    borrower.await_start()
    os.kill(turning, signal.SIGKILL)
    assert is_back(lender)
    take_turn(server, lender)
    eventually(lambda: queue.reasons() == ["lent its lane; every lane is held"])
    borrower.finish()
    assert is_back(lender)
