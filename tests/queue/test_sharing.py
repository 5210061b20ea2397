"""Several users at once, under real uids with umask 077."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.conditions import eventually
from tests.support.queueing import OBEDIENT, as_user
from tests.support.server import holds

ANA, BO, CY = 61_001, 61_002, 61_003


def test_of_two_who_ask_at_once_one_starts_though_neither_has_allocated(server, shared_queue):
    jobs = [shared_queue.submit(uid=ANA), shared_queue.submit("--as", "probe", uid=BO)]
    eventually(lambda: [job["state"] for job in shared_queue.jobs()] == ["running", "waiting"])
    eventually(lambda: any(job.has_started() for job in jobs))
    first, second = sorted(jobs, key=lambda job: not job.has_started())
    assert shared_queue.reasons() == ["every lane is held"]

    (gpu,) = server.gpus()
    assert (gpu["state"], gpu["procs"], gpu["leases"][0]["uid"]) == ("busy", [], (ANA, BO)[jobs.index(first)])
    assert "leased to 6100" in server.output()
    assert "leased" in server.error("wait", "-t", "0.05", code=2)
    assert server.output("prompt") == "0/1 free\n"
    assert second.keeps_waiting()
    first.finish()
    second.finish()
    shares = server.json("stats", **as_user(CY))["days"][-1]["labels"]
    assert {entry["label"] for entry in shares} == {"root", "61001", "probe"}


def test_a_job_gets_the_uuid_of_the_granted_card_whatever_cudas_order(server, shared_queue):
    server.play("gpu uuid=GPU-z", "gpu uuid=GPU-a")
    assert [shared_queue.running(uid=uid).gpus for uid in (ANA, BO)] == ["GPU-z", "GPU-a"]


def test_an_outsider_is_named_and_waited_for(server, shared_queue):
    outsider = server.job(user=CY)
    server.play("gpu", holds(outsider))
    job = shared_queue.waiting(uid=ANA)
    assert (
        [job.why] == shared_queue.reasons() == [f"GPU 0 is held from outside the queue by 61003 (pid {outsider.pid})"]
    )
    outsider.kill()
    job.finish()


@pytest.mark.parametrize("scenario", [["gpu unlisted=7G"], ["gpu mig=1"], ["gpu", "fault call=compute code=15"]])
def test_an_unknown_card_is_not_granted(server, shared_queue, scenario):
    server.play(*scenario)
    job = shared_queue.waiting(uid=ANA)
    assert job.why.startswith("GPU 0 is unknown: ")
    server.play("gpu")
    job.finish()


@pytest.mark.parametrize("closes_descriptors", [False, True])
def test_a_lane_stays_held_for_an_orphan(server, shared_queue, closes_descriptors):
    closing = (
        'for fd in /proc/$$/fd/*; do fd=${fd##*/}; [ $fd -gt 2 ] && eval "exec $fd>&-"; done; ' * closes_descriptors
    )
    orphan = shared_queue.running(uid=ANA, command=["bash", "-c", closing + OBEDIENT])
    orphan.wrapper.kill()
    orphan.wrapper.wait()
    job = shared_queue.waiting(uid=BO)
    assert [(entry["state"], entry["uid"]) for entry in shared_queue.jobs()] == [("running", ANA), ("waiting", BO)]
    orphan.tell("exit")
    job.finish()


def test_a_stopped_wrapper_does_not_keep_the_lane_of_a_finished_job(shared_queue):
    first, second = shared_queue.running(uid=ANA), shared_queue.waiting(uid=BO)
    first.wrapper.send_signal(signal.SIGSTOP)
    first.tell("exit")
    second.finish()


def test_a_two_gpu_job_is_not_starved_by_ten_small_ones(server, shared_queue):
    server.play("gpu", "gpu")
    first, second = shared_queue.running(uid=BO), shared_queue.running(uid=BO)
    wide = shared_queue.waiting("--gpus", 2, uid=ANA)
    small = [shared_queue.waiting(uid=BO) for _ in range(10)]
    first.finish()
    assert shared_queue.reasons()[:2] == [
        "it needs 2 GPUs at once, and only 1 has room so far",
        "a lane is free, but others come first",
    ]
    second.finish()
    assert len(wide.await_start().gpus.split(",")) == 2
    assert all(job.keeps_waiting() for job in small)


def test_more_than_any_card_has_is_refused_at_once(server, shared_queue):
    assert "79.2G" in server.error("run", "--vram", "82G", "--", "true", code=125, **as_user(ANA))


def test_jobs_start_in_the_order_that_status_gives(shared_queue):
    holder = shared_queue.running(uid=ANA)
    asked = [(ANA, "normal"), (ANA, "normal"), (BO, "background"), (BO, "normal"), (CY, "interactive")]
    jobs = [shared_queue.waiting("--class", job_class, uid=uid) for uid, job_class in asked]
    expected = [jobs[number] for number in (4, 3, 0, 1, 2)]
    assert [entry["id"] for entry in shared_queue.jobs()[1:]] == [job.id for job in expected]
    for job in [holder, *expected]:
        job.finish()


def test_a_stopped_waiter_is_passed_over_and_keeps_its_place(shared_queue):
    holder, stopped = shared_queue.running(uid=ANA), shared_queue.waiting(uid=BO)
    next_one, last = shared_queue.waiting(uid=CY), shared_queue.waiting(uid=ANA)
    stopped.wrapper.send_signal(signal.SIGSTOP)
    holder.finish()
    assert shared_queue.reasons()[0] == "about to start"
    next_one.await_start()
    assert shared_queue.reasons()[0].startswith("passed over")
    stopped.wrapper.send_signal(signal.SIGCONT)
    eventually(lambda: shared_queue.reasons()[0] == "every lane is held")
    next_one.finish()
    stopped.await_start()
    assert last.keeps_waiting()


def test_a_killed_waiter_is_no_obstacle_and_is_swept_up(server, shared_queue):
    holder, killed, job = shared_queue.running(uid=ANA), shared_queue.waiting(uid=BO), shared_queue.waiting(uid=BO)
    killed.wrapper.kill()
    killed.wrapper.wait()
    assert len(shared_queue.reasons()) == 1
    holder.finish()
    job.finish()
    assert not list(server.runtime_dir.glob("queue/*.*"))


def test_a_shared_card_counts_what_is_held_and_what_is_promised(shared_queue):
    shared_queue.configure("lanes = 3")
    first = shared_queue.running("--vram", "50G", uid=ANA)
    second = shared_queue.running("--vram", "20G", uid=BO)
    third = shared_queue.waiting("--vram", "20G", uid=CY)
    assert third.why == "not enough memory: it needs 20.0G, and GPU 0 has 9.2G to spare"
    shared_queue.allocate(first, "70G")
    second.finish()
    assert shared_queue.reasons() == [third.why]
    first.finish()
    third.finish()


def test_junk_in_the_shared_folders_is_skipped(server, shared_queue):
    holder = shared_queue.running(uid=ANA)
    (lease,) = server.runtime_dir.glob("leases/*")
    forged = lease.read_text().replace(lease.name, "forged")
    for folder, suffix in (("queue", ".ticket"), ("leases", ""), ("../state/spool", ".log")):
        place = server.runtime_dir / folder
        names = {
            kind: place / f"{'queue-2999-01.' * (suffix == '.log')}{kind}{suffix}"
            for kind in ("forged", "junk", "huge", "fifo", "link", "folder")
        }
        names["forged"].write_text(forged)
        os.chown(names["forged"], BO, BO)
        names["junk"].write_bytes(b"v=1\tid=junk\tcount=nan\tt=\xff\n\0\n=\n")
        with names["huge"].open("w") as huge:
            huge.truncate(1 << 34)
        os.mkfifo(names["fifo"])
        names["link"].symlink_to("/dev/zero")
        names["folder"].mkdir()
    pause = server.runtime_dir / "queue/pause-forged"
    pause.write_text("paused\n")
    os.chown(pause, BO, BO)
    assert [entry["uid"] for entry in shared_queue.jobs()] == [ANA]
    holder.finish()
    shared_queue.running(uid=CY).finish()
    assert server.json("stats")["days"]


def test_only_the_owner_or_root_cancels(server, shared_queue):
    shared_queue.configure("grace = 0.2")
    running, waiting, orphan = (
        shared_queue.running(uid=ANA),
        shared_queue.waiting(uid=ANA),
        shared_queue.waiting(uid=BO),
    )
    assert "another user's" in server.error("cancel", waiting.id, **as_user(BO))
    assert "no job" in server.error("cancel", "../x")
    server.output("cancel", waiting.id, **as_user(ANA))
    server.output("cancel", shared_queue.jobs()[0]["id"])
    assert (waiting.wrapper.wait(60), running.wrapper.wait(60)) == (124, 124)
    assert server.json("stats")["stopped"][0]["why"] == "it was cancelled by root"
    orphan.await_start()
    eventually(lambda: shared_queue.jobs()[0]["pid"] == orphan.pid)
    orphan.wrapper.kill()
    orphan.wrapper.wait()
    server.output("cancel", orphan.id, **as_user(BO))
    assert "Nothing is queued" in server.output("status")


def test_a_pause_starts_nothing_new_and_needs_root_or_the_group(server, shared_queue):
    shared_queue.configure('admin_group = "61500"')
    holder, job = shared_queue.running(uid=ANA), shared_queue.waiting(uid=BO)
    assert "only root and the group 61500" in server.error("pause", **as_user(CY))
    server.output("pause")
    holder.finish()
    assert server.output("status").startswith("The queue is paused by root")
    assert (shared_queue.reasons(), job.keeps_waiting()) == (["the queue is paused"], True)
    server.output("resume", **as_user(CY, [61_500]))
    job.finish()
    server.output("pause", **as_user(CY, [61_500]))
    assert server.json("status")["paused_by"] == "61003"


def test_before_root_has_set_it_up_there_is_no_silent_private_queue(server, public_install):
    server.command = str(public_install / "bin/gpuwho")
    server.variables["LD_LIBRARY_PATH"] = str(next(public_install.glob("lib/*/site-packages/gpuwho/demo")))
    server.runtime_dir.mkdir(0o755)
    assert "Nothing is queued" in server.output("status", **as_user(ANA))
    assert server.json("stats", **as_user(ANA))["days"] == []
    assert "ask the administrator" in server.error("run", "--", "true", code=125, **as_user(ANA))

    own = server.folder / "own"
    own.mkdir()
    os.chown(own, ANA, ANA)
    env = server.env | {"GPUWHO_RUNTIME_DIR": f"{own}/run", "GPUWHO_STATE_DIR": f"{own}/state"}
    assert server.run("run", "--", "true", env=env, **as_user(ANA)).stderr == ""
    server.output("collect", umask=0o077)
    assert server.run("run", "--", "true", **as_user(ANA)).stderr == ""


def test_a_claim_that_outlived_its_time_is_not_acted_on(server, queue):
    """Stopped at the worst instruction: it has found the lane free, and not yet said that it holds it."""
    script = """
import os, signal, sys
from gpuwho.cli import main
from gpuwho.queue import job_files
amend = job_files.amend_lease
def stop_first(*arguments, **keywords):
    job_files.amend_lease = amend
    os.kill(os.getpid(), signal.SIGSTOP)
    return amend(*arguments, **keywords)
job_files.amend_lease, sys.argv[1:] = stop_first, ["run", "--", "echo", "ran"]
main()
"""
    late = server.spawn(sys.executable, "-c", script, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    os.waitid(os.P_PID, late.pid, os.WSTOPPED)
    holder = queue.running()
    late.send_signal(signal.SIGCONT)
    assert "every lane is held" in late.stderr.readline()
    holder.finish()
    assert late.stdout.readline() == "ran\n"


def test_taking_the_name_of_a_users_note_does_not_move_them_up(server, shared_queue):
    (server.runtime_dir / "queue/served-61001").touch()
    for uid in (61_002, 61_001):
        shared_queue.submit(uid=uid).finish()
    shared_queue.running()
    for uid in (61_001, 61_002):
        shared_queue.waiting(uid=uid)
    assert [job["uid"] for job in shared_queue.jobs()[1:]] == [61_002, 61_001]
