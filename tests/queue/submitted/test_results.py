"""The morning after: finding jobs, their results, rerunning and cancelling."""

import re
import signal

import pytest

from tests.support.conditions import eventually
from tests.support.queueing import as_user
from tests.support.submitting import HELD, NOTE

ANA, BO = 61_001, 61_002
FLAKY = f"{NOTE}; test -e mended -o $(({{i}} % 2)) = 0"


def test_done_lists_what_was_run_too(server, queue, desk):
    assert server.output("status", "--done") == "No job has ended lately.\n"
    server.run("run", "sh", "-c", "exit 4")
    server.run("run", "--time", "0.2s", "sleep", 60)
    desk.wait(job_id := desk.submit())
    ran, stopped, submitted = desk.done().values()
    assert [(job["exit"], job["result"], bool(job["log"])) for job in (ran, stopped, submitted)] == [
        (4, "exited", False),
        (124, "stopped", False),
        (0, "exited", True),
    ]
    assert 0.2 <= stopped["run_s"] < 60
    assert list(desk.done("--failed")) == [ran["id"], stopped["id"]]
    text = server.output("status", "--done")
    assert re.search(f"{job_id} .* 0 .*{submitted['log']}\n{stopped['id']}: .*its time limit of 0.2s", text)
    assert [desk.wait(job["id"]) for job in (ran, submitted)] == [1, 0]
    assert "was not submitted" in server.error("rerun", ran["id"])
    assert "was not submitted" in server.error("logs", ran["id"])


def test_waiting_for_a_job_that_is_run(server, queue, desk):
    holder, waiter = queue.running(), queue.waiting()
    assert "is waiting" in server.error("wait", "--job", waiter.id, "--timeout", 0.1, code=2)
    waits = [server.start("wait", "--job", job["id"]) for job in queue.jobs()]
    holder.finish()
    waiter.await_start().wrapper.kill()
    waiter.tell("exit 0")
    assert [(wait.wait(), wait.stdout.read().split()[2:4]) for wait in waits] == [
        (0, ["ended", "with"]),
        (1, ["was", "lost:"]),
    ]


def test_rerun_failed_mends_a_sweep(server, desk):
    job_id = desk.submit("--array", "0-4", script=FLAKY)
    assert f"3 of 5 tasks succeeded; 2 failed: {job_id}_1 (exit 1)" in server.run("wait", "--job", job_id).stdout
    assert desk.exits("--failed") == {f"{job_id}_1": 1, f"{job_id}_3": 1}
    assert server.json("job", "show", job_id)["failed"] == 2
    (desk.folder / "mended").touch()
    assert server.output("rerun", "--failed", job_id, cwd="/") == f"{job_id}\n"
    assert (desk.wait(job_id), desk.ran()[5:], desk.exits("--failed")) == (0, ["1", "3"], {})
    assert "nothing of job" in server.run("rerun", "--failed", job_id).stderr
    for name in (f"{job_id}_2", job_id):
        assert desk.wait(server.output("rerun", name).strip()) == 0
    assert desk.ran()[7:] == ["2", "0", "1", "2", "3", "4"]


def test_failures_are_rerun_while_the_rest_still_runs(server, desk):
    server.play("gpu", "gpu")
    job_id = desk.submit("--array", "1-2", script=f"test {{i}} = 1 || {{ {HELD}; }}; {FLAKY}")
    assert desk.wait(f"{job_id}_1") == 1
    assert "has not ended; --failed" in server.error("rerun", job_id)
    (desk.folder / "mended").touch()
    server.output("rerun", "--failed", job_id)
    assert desk.wait(f"{job_id}_1") == 0
    desk.let_go()
    assert (desk.wait(job_id), sorted(desk.ran())) == (0, ["1", "1", "2"])


def test_cancelling_a_sweep_stops_what_runs_and_starts_no_more(server, desk):
    server.play("gpu", "gpu")
    job_id = desk.submit("--array", "1-500", "--retries", 2, script=HELD)
    desk.await_ran(2)
    assert server.output("cancel", job_id) == f"cancelled job {job_id}\n"
    assert (server.json("status")["jobs"], len(desk.ran())) == ([], 2)
    assert {(job["exit"], job["why"]) for job in desk.done().values()} == {(124, "it was cancelled by its owner")}
    assert (len(desk.done()), "any more" in server.error("cancel", job_id)) == (500, True)


def test_cancelling_single_tasks(server, desk):
    job_id = desk.submit("--array", "1-5", "--name", "grid", script=f"test {{i}} != 1 || {{ {HELD}; }}; {NOTE}")
    desk.await_ran(1)
    server.output("cancel", f"{job_id}_2", "grid_4")
    assert [row["tasks"] for row in desk.waiting()] == [2]
    server.output("cancel", f"{job_id}_1")
    assert (desk.wait(job_id), desk.ran()) == (1, ["1", "3", "5"])


def test_cancel_takes_several_a_prefix_or_a_name(server, queue, desk):
    queue.running()
    run = queue.waiting()
    ids = [desk.submit(*flags) for flags in (["--name", "x"], ["--name", "x"], [], [])]
    result = server.run("cancel", "x", run.id[:7], "nothing", ids[2][:7].upper())
    assert (result.returncode, result.stdout.count("cancelled job"), result.stderr.count("no job 'nothing'")) == (
        1,
        4,
        1,
    )
    assert ([row["id"] for row in desk.waiting()], run.wrapper.wait()) == (ids[3:], 124)
    assert "no job ''" in server.error("cancel", "")
    assert "needs ids" in server.error("cancel")


def test_a_prefix_that_fits_several_cancels_none(server, queue, desk):
    queue.running()
    firsts = []
    while len(firsts) == len(set(firsts)):
        firsts.append(desk.submit()[0])
    assert "fits several jobs" in server.error("cancel", firsts[-1])
    assert len(desk.waiting()) == len(firsts)


def test_all_is_ones_own_and_root_cancels_anyones(server, shared_queue, desk):
    running = shared_queue.running(uid=ANA)
    sweep = desk.submit("--array", "1-3", uid=ANA)
    desk.submit("--after-any", sweep, uid=ANA)
    others = desk.submit("--array", "1-3", script=HELD, mark="b", uid=BO)
    assert [job["uid"] for job in server.json("status", "--me", **as_user(BO))["jobs"]] == [BO]
    assert server.output("cancel", "--all", **as_user(ANA)).count("cancelled") == 3
    assert (running.wrapper.wait(), desk.await_ran(1)) == (124, ["b1"])
    assert (server.output("cancel", "--all"), desk.ran()) == ("", ["b1"])
    server.output("cancel", others)
    assert ({job["why"] for job in desk.done("--me", **as_user(BO)).values()}, desk.waiting()) == (
        {"it was cancelled by root"},
        [],
    )


def test_a_stopped_runner_does_not_hold_up_a_cancel(server, queue, desk):
    queue.running()
    job_id = desk.submit()
    server.spawn("kill", f"-{signal.SIGSTOP}", *map(str, server.detached())).wait()
    server.output("cancel", job_id)
    assert desk.waiting() == []


@pytest.mark.parametrize("command", ["run", "submit"])
def test_job_show_has_the_result_and_the_jobs_own_utilization(server, queue, desk, command):
    """Beside another job of the same user, on the same card."""
    queue.configure("lanes = 2")
    assert "no job of yours" in server.error("job", "show", "--last")
    server.start("collect", "--follow", "-i", 0.05)
    queue.allocate(queue.running(), "1G", util=70)
    script = f"echo process gpu=0 pid=$$ mem=3G util=20 tied=1 >>{server.scenario}; {HELD}"
    server.start(command, "--vram", "8G", "sh", "-c", script, "x", cwd=desk.folder)
    desk.await_ran(1)
    eventually(lambda: server.json("job", "show", "--last")["own_util"] == 20)
    job_id = server.json("job", "show", "--last")["id"]
    eventually(lambda: any("peak=" in lease.read_text() for lease in server.runtime_dir.glob("leases/[!.]*")))
    desk.let_go(5)
    assert desk.wait(job_id) == 1
    eventually(lambda: any(event["ev"] == "end" for event in server.events()))
    shown = server.json("job", "show", job_id)
    assert [shown[key] for key in ("state", "exit", "max_mem_mb")] == ["done", 5, 3072]
    assert 0 < shown["own_util"] <= 20  # the last tick may find it gone between two calls
    assert len(shown["shared_with"]) == 1
    assert re.search(r"(?s)ended with exit 5 .*own utilization +[12]?[0-9]%", server.output("job", "show", "--last"))


def test_job_show_takes_the_energy_from_the_collectors_readings(server, queue, desk):
    server.play("gpu energy_mj=1000")
    server.start("collect", "--follow", "-i", 0.2)
    job_id = desk.submit(script=f"echo process gpu=0 pid=$$ mem=3G tied=1 >>{server.scenario}; {HELD}")
    eventually(server.events)
    server.play(*server.scenario.read_text().replace("=1000", "=8000").splitlines())
    desk.let_go()
    assert desk.wait(job_id) == 0
    eventually(lambda: server.json("job", "show", job_id)["energy_j"] == 7)
    assert server.json("job", "show", job_id)["partial"] == []


def test_job_show_of_a_lost_job(server, queue):
    job = queue.running()
    (job_id,) = [each["id"] for each in queue.jobs()]
    job.wrapper.kill()
    job.tell("exit 0")
    eventually(lambda: not queue.jobs())
    assert "it was lost" in server.output("job", "show", job_id)


def test_a_cancelled_sweep_is_one_row(server, queue, desk):
    queue.running()
    server.output("cancel", job_id := desk.submit("--array", "1-500"))
    assert desk.wait(job_id) == 1
    text = server.output("status", "--done")
    assert (len(text.splitlines()), "and 497 more" in text, len(desk.done())) == (3, True, 500)


def test_job_show_without_a_collector_or_a_start(server, queue, desk):
    desk.wait(job_id := desk.submit())
    shown = server.json("job", "show", job_id)
    assert (shown["exit"], shown["own_util"], shown["gpus"][0]["index"]) == (0, None, 0)
    assert shown["unavailable"]["energy_j"] == "not sampled"
    queue.running()
    assert "it is waiting" in server.output("job", "show", desk.submit())


def test_the_demo_shows_a_sweep(server):
    assert re.search(r"5eed0f40 .* lr-sweep +28 ", server.output("demo", "status"))
    assert [job["task"] for job in server.json("demo", "status", "--failed", "--me")["jobs"] if job["sweep"]] == [3, 10]
    assert "not finite" in server.output("demo", "logs", "lr-sweep_3")
