"""Preemptible jobs: when they make room, and how they come back."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.conditions import eventually
from tests.support.parking import CARD, await_said, finish, is_well, reply, text_of


def test_it_yields_to_another_users_job_and_comes_back(server, shared_queue, lot):
    soaker = lot.run("--preemptible", uid=61_001)
    large = shared_queue.waiting("--vram", "700M", uid=61_002)
    large.await_start()
    assert (lot.listed(), lot.lease(soaker)["state"]) == ([], "parked")
    assert f"for job {large.id}, of class normal" in await_said(soaker, "parking job")
    large.finish()
    assert is_well(soaker)
    assert lot.listed() == [soaker.pid]
    finish(soaker)
    assert server.calls("cu_checkpoint") == server.calls("cu_restore") == 1


def test_only_a_job_that_allows_it_is_parked_and_only_for_a_higher_class(server, queue, lot):
    server.play(CARD, CARD, CARD, traced=True)
    queue.configure("aging = 0.01")
    plain, equal = lot.run("-g", 0, "--class", "background"), lot.run("-g", 1, "--preemptible", "--class", "normal")
    waiters = [queue.waiting("-g", 0, "--class", "interactive"), queue.waiting("-g", 1)]
    # By the time that this one has been parked and is back, the others have had their chance.
    lower = lot.run("-g", 2, "--preemptible")
    queue.submit("-g", 2).finish()
    lot.await_back(lower)
    assert [waiter.keeps_waiting() for waiter in waiters] == [True, True]
    assert (server.calls("cu_lock"), is_well(plain), is_well(equal)) == (1, True, True)


def test_the_card_goes_to_the_job_that_it_was_emptied_for(queue, lot):
    queue.configure("aging = 0.01")
    lot.run("--preemptible")
    aged, urgent = queue.waiting("--class", "background"), queue.waiting()
    urgent.await_start()
    assert aged.keeps_waiting()


def test_a_job_of_two_cards_gets_both(server, queue, lot):
    server.play(CARD, CARD)
    soakers = [lot.run("--preemptible") for _ in range(2)]
    queue.submit("--gpus", 2).finish()
    assert [is_well(job) for job in soakers] == [True, True]


def test_the_waiter_is_told_what_it_waits_for(queue, lot):
    soaker, is_moving = lot.run("--preemptible"), lot.hang("cu_moving_out")
    waiter = queue.waiting()
    is_moving()
    assert queue.reasons() == [f"job {soaker.id} is being parked to make room for it"]
    assert waiter.keeps_waiting()
    lot.heal("cu_moving_out")
    waiter.finish()


@pytest.mark.parametrize(("factor", "parkings"), [(1, 2), (100_000, 1)])
def test_it_runs_for_a_multiple_of_the_cost_before_it_is_parked_again(server, queue, lot, factor, parkings):
    server.play(CARD, CARD, traced=True)
    queue.configure(f"min_run_factor = {factor}")
    lot.add("fault call=cu_checkpoint delay_ms=80")
    soaker, witness = lot.run("-g", 0, "--preemptible"), lot.run("-g", 1, "--preemptible")
    queue.submit("-g", 0).finish()
    lot.await_back(soaker)
    lease = lot.lease(soaker)
    assert 0.08 * factor <= float(lease["parkable_at"]) - float(lease["since"]) <= 30 * factor
    assert parkings > 1 or f"{soaker.id} has just come back, and is not parked again for" in server.output("status")
    second = queue.waiting("-g", 0)
    queue.submit("-g", 1).finish()
    lot.await_back(witness)
    assert second.keeps_waiting() if parkings == 1 else second.await_start()
    assert server.calls("cu_checkpoint") == parkings + 1


def test_its_limits_do_not_run_while_it_is_parked(server, queue, lot):
    server.play(CARD, CARD)
    limits = "--time", "4s", "--stall", 4
    soaker, witness = lot.run("-g", 0, "--preemptible", *limits), lot.run("-g", 1, *limits)
    waiter = queue.submit("-g", 0).await_start()
    assert witness.wrapper.wait(60) == 124
    waiter.finish()
    lot.await_back(soaker)
    assert is_well(soaker)
    assert soaker.wrapper.wait(60) == 124
    holds = [line for path in server.state_dir.glob("spool/queue-*") for line in path.read_text().splitlines()]
    assert sum(f"id={soaker.id}" in line and "ev=hold" in line for line in holds) == 2


@pytest.mark.parametrize(("vram", "parked"), [("700M", 1), ("200M", 0)])
def test_at_a_turn_it_is_parked_only_if_the_next_job_does_not_fit(server, queue, lot, vram, parked):
    job, waiter = lot.run("--class", "normal", "--as", "first", "--preemptible"), queue.waiting("--vram", vram)
    job.tell("turn()")
    waiter.await_start()
    assert lot.listed() == [job.pid] * (not parked)
    waiter.finish()
    assert (reply(job), is_well(job), server.calls("cu_checkpoint")) == ("True", True, parked)


def test_a_turn_returns_if_the_job_may_not_or_cannot_be_parked(server, queue, lot):
    server.play(CARD, CARD)
    jobs = (
        lot.run("-g", 0, "--as", "a"),
        lot.run("-g", 1, "--as", "b", "--class", "normal", "--preemptible", words=["managed"]),
    )
    waiter = queue.waiting("--vram", "700M")
    for job in jobs:
        job.tell("turn()")
        assert (reply(job), is_well(job)) == ("False", True)
    assert waiter.keeps_waiting()


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_submitted_task_comes_back_before_the_rest_of_its_sweep(server, queue, lot, by_hand):
    script = 'mkfifo $0.$GPUWHO_TASK; exec "$@" 0<>$0.$GPUWHO_TASK'
    command = "sh", "-c", script, server.folder / "input", *lot.command(500)
    server.output("submit", "--class=background" if by_hand else "--preemptible", "--array", "1-2", "--", *command)
    (pid,) = eventually(lot.listed)
    urgent = queue.waiting() if by_hand else queue.submit()
    if by_hand:
        server.output("park", "--pid", pid)
        urgent.await_start()
        server.output("unpark", "--no-wait", "--pid", pid)
    urgent.finish()
    eventually(lot.listed)
    assert lot.listed() == [pid]
    for task in (1, 2):
        eventually((fifo := server.folder / f"input.{task}").exists)
        fifo.write_text("os._exit(0)\n")
    eventually(lambda: not queue.jobs())
    assert [job["exit"] for job in json.loads(server.output("status", "--done", "--json"))["jobs"]] == [0] * 3


def test_a_process_that_outlives_the_command_is_still_brought_back(server, queue, lot):
    job = queue.submit("--preemptible", command=["sh", "-c", 'exec 9<&0; "$@" <&9 & wait', "-", *lot.command(500)])
    job.await_start()
    waiter = queue.submit().await_start()
    os.kill(int(text_of(f"/proc/{job.pid}/stat").rpartition(")")[2].split()[1]), signal.SIGKILL)
    eventually(lambda: any("ending=1" in text_of(path) for path in Path(server.runtime_dir).glob("leases/*")))
    waiter.finish()
    assert job.wrapper.wait(60) == 137
    assert lot.listed() == [job.pid]
