"""Which cards the queue hands out, whose the processes on them are, and how that is shown."""

import signal
import sys

import pytest

from tests.support.conditions import eventually
from tests.support.queueing import as_user
from tests.support.server import holds

ANA, BO = 61_001, 61_002


def test_cards_gathered_for_a_wide_job_are_not_free(server, queue):
    server.play(*["gpu"] * 5)
    holder, wide = queue.running("-g", 4), queue.waiting("--gpus", 5)
    gpus = server.gpus()
    assert [(gpu["state"], gpu["kept_for"]) for gpu in gpus] == [("busy", wide.id)] * 4 + [("busy", None)]
    assert server.gpus("-g", 2)[0]["reason"] == f"kept for job {wide.id} of root, which needs 5 GPUs"
    assert wide.id in server.output()
    assert wide.id in server.error("wait", "--any", "-t", "0.05", code=2)
    assert server.output("prompt") == "0/5 free\n"
    assert [gpu["kept_for"] for gpu in server.json("status")["gpus"]] == [wide.id] * 4 + [None]

    # Nothing is kept for a job that is stopped or dead, or while the queue is paused.
    for number, state in [(signal.SIGSTOP, "free"), (signal.SIGCONT, "busy")]:
        wide.wrapper.send_signal(number)
        eventually(lambda state=state: server.gpus()[0]["state"] == state)
    server.output("pause")
    assert server.gpus()[0]["state"] == "free"
    server.output("resume")
    wide.wrapper.kill()
    wide.wrapper.wait()
    assert (server.gpus()[0]["state"], holder.has_started()) == ("free", True)


def test_a_card_is_never_free_while_the_queue_hands_it_on(server, queue):
    holder = queue.running()
    jobs = [queue.waiting(command=["true"]) for _ in range(15)]
    last = queue.waiting()
    script = "import gpuwho\nprint(flush=True)\nwhile gpuwho.snapshot().gpus[0].state != 'free': pass"
    watcher = server.spawn(sys.executable, "-c", script, stdout=-1)
    watcher.stdout.readline()
    holder.finish()
    last.await_start()
    assert ([job.wrapper.wait() for job in jobs], watcher.poll()) == ([0] * 15, None)
    last.finish()
    assert watcher.wait(60) == 0


@pytest.mark.parametrize("cause", ["failing", "drained"])
def test_a_withheld_card_is_not_granted_and_its_jobs_finish(server, queue, cause):
    lender, borrower = queue.running("--as", "a"), queue.waiting("--as", "b")
    lender.tell(f"{server.command} turn; echo back")
    borrower.await_start()
    server.play("gpu uncorrected=2") if cause == "failing" else server.output("drain", 0, "--reason", "fan")
    why = "GPU 0 is failing: 2 uncorrected ECC errors" if cause == "failing" else "GPU 0 is drained by root: fan"
    waiter = queue.waiting("--class", "interactive")
    assert (waiter.why, why in server.output("status")) == (why, True)
    assert server.json("status")["gpus"][0][cause]
    borrower.finish()
    assert lender.wrapper.stdout.readline() == "back\n"
    lender.finish()
    assert waiter.keeps_waiting()
    server.output("undrain", 0)
    waiter.finish()


def test_a_failing_card_is_granted_if_health_is_not_checked(server):
    server.play("gpu uncorrected=1")
    server.settings.write_text("snapshot.check_health = false\n")
    assert server.output("run", "--", "echo", "ran") == "ran\n"


def test_a_card_with_no_lanes_is_left_out_of_the_queue(server, queue):
    server.play("gpu uuid=GPU-a", "gpu uuid=GPU-b")
    queue.configure("lanes = [0, 1]")
    holder, waiter = queue.running(), queue.waiting()
    assert (holder.gpus, waiter.why, server.gpus()[0]["state"]) == ("GPU-b", "every lane is held", "free")
    assert "queue.lanes is 0 for GPU 0" in server.error("run", "--gpus", 2, "--", "true", code=125)
    queue.configure("lanes = 0")
    holder.finish()
    assert waiter.keeps_waiting()
    assert queue.reasons() == ["GPU 0 is closed to the queue: queue.lanes is 0"]


def test_the_owners_process_on_a_leased_card_is_the_jobs(server, shared_queue):
    shared_queue.configure("lanes = 2")
    job = shared_queue.running("--vram", "30G", uid=ANA)
    server.play("gpu", holds(server.job(user=ANA), mem="30G"))
    assert server.json("status")["gpus"][0]["outsider"] is None
    # Its memory is not counted twice.
    shared_queue.submit("--vram", "45G", uid=BO).finish()
    server.play("gpu", holds(stranger := server.job(user=BO)))
    assert str(stranger.pid) in server.json("status")["gpus"][0]["outsider"]
    job.finish()


def test_so_is_one_that_root_runs_for_the_owner_as_docker_does(server, shared_queue):
    server.settings.write_text('owners.rules = [{ command = "in-container*", owner = "61001" }]\n')
    shared_queue.running(uid=ANA)
    server.play("gpu", holds(server.job("in-container")))
    assert server.json("status")["gpus"][0]["outsider"] is None
    server.play("gpu", holds(server.job()))
    assert server.json("status")["gpus"][0]["outsider"].startswith("root")


def test_a_job_is_warned_when_it_strays_onto_another_card(server, queue):
    server.play("gpu", "gpu")
    job, neighbour = queue.running("-g", 0), queue.running("-g", 1)
    queue.allocate(job, "1G", gpu=1)
    assert job.wrapper.stderr.readline().endswith(f"is on GPU 1, which it was not granted (pid {job.pid})\n")
    # Though the owner has a job there too.
    assert str(job.pid) in server.json("status")["gpus"][1]["outsider"]
    neighbour.finish()


def test_status_of_40_waiters_fits_80_columns(server, shared_queue, screen):
    server.play("gpu", "gpu", "gpu uncorrected=1", "gpu", holds(server.job(user=BO), gpu=3))
    shared_queue.running("--as", "a-label-that-is-far-too-long-for-its-column", uid=ANA)
    shared_queue.waiting("--gpus", 2, "--vram", "20G", "--as", "wide", uid=BO)
    jobs = [shared_queue.waiting("--as", f"sweep-{n}", "--class", "background", uid=ANA) for n in range(39)]
    waiter = shared_queue.jobs()[-1]
    assert (waiter["user"], waiter["pid"], waiter["wrapper_pid"]) == ("61001", None, jobs[-1].wrapper.pid)
    screen.resize(80, 70)
    server.run("status", **screen.attach() | as_user(BO))
    lines = screen.await_text("A lane is").splitlines()
    print("\n".join(lines))
    assert len(lines) < 60
    for job in jobs:
        (row,) = [line.split() for line in lines if job.id in line]
        assert (row[2], row[3][:6], row[5:8]) == ("61001", "sweep-", ["its", "turn", "sh"])
    assert "it needs 2 GPUs at once, and only 1 has room so far" in "\n".join(lines)
    assert "Jobs go by --class first" in screen.await_text("can be ahead")
    named = shared_queue.waiting("-g", 3)
    assert " GPU 3 " in next(line for line in server.output("status").splitlines() if named.id in line)
