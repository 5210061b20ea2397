"""Jobs whose processes outlive their command or their wrapper."""

import contextlib
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.conditions import eventually
from tests.support.queueing import as_user
from tests.support.server import finish, holds, process_state

ANA, BO = 61_001, 61_002
CLOSE = 'for fd in /proc/$$/fd/*; do fd=${fd##*/}; [ $fd -gt 2 ] && eval "exec $fd>&-"; done'
WORKERS = {
    "plain": "sleep 600 >/dev/null 2>&1 & echo $!",
    # No descriptor, variable, session or parent is left to know it by.
    "daemon": f"{CLOSE}; (env -i setsid sleep 600 >/dev/null 2>&1 & echo $!)",
}


def is_gone(pid):
    try:
        return process_state(pid) == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def leave_worker(queue):
    """Runs a command that starts a worker and exits. Returns `run`'s result and the worker."""
    workers = []

    def run(*flags, kind="plain", then="", **keywords):
        result = finish(queue.submit(*flags, command=["bash", "-c", WORKERS[kind] + then], **keywords).wrapper)
        workers.append(SimpleNamespace(pid=int(result.stdout)))
        return result, workers[-1]

    yield run
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGKILL)
    eventually(lambda: not any(job["survivors"] is not None for job in queue.jobs()))


@pytest.mark.parametrize("kind", WORKERS)
def test_run_returns_and_the_lease_stays_while_a_worker_loads(server, queue, leave_worker, kind):
    result, worker = leave_worker(kind=kind, then="; exit 3")
    assert (result.returncode, f"left processes running (pid {worker.pid})" in result.stderr) == (3, True)
    (job,) = queue.jobs()
    assert (job["state"], job["pid"], job["survivors"]) == ("running", None, [{"pid": worker.pid, "name": "sleep"}])
    waiter = queue.waiting()
    assert waiter.keeps_waiting()
    os.kill(worker.pid, signal.SIGKILL)
    waiter.finish()
    eventually(lambda: "result=exited\texit=3" in next(server.state_dir.glob("spool/queue-*")).read_text())


def test_the_lease_outlasts_the_linger_only_while_a_survivor_is_on_the_card(server, queue, leave_worker):
    queue.configure("linger = 1.5")
    server.play("gpu", "gpu")
    _, on_card = leave_worker("-g", 0, "--as", "working")
    server.play("gpu", "gpu", holds(on_card))
    _, idle = leave_worker("-g", 1, "--as", "idle")
    queue.submit("-g", 1).finish()
    assert ([job["label"] for job in queue.jobs()], is_gone(idle.pid)) == (["working"], False)
    assert server.json("status")["gpus"][0]["outsider"] is None
    server.play("gpu", "gpu")
    queue.submit("-g", 0).finish()


def test_a_card_that_cannot_be_read_does_not_end_the_linger(server, queue, leave_worker):
    queue.configure("linger = 1")
    server.play("gpu", "gpu")
    leave_worker("-g", 0, "--as", "unseen")
    server.play("gpu", "gpu", "fault gpu=0 call=compute code=15")
    leave_worker("-g", 1)
    queue.submit("-g", 1).finish()
    assert [job["label"] for job in queue.jobs()] == ["unseen"]


@pytest.mark.parametrize("flags", [["--budget", "1"], ["--vram-max", "1G"]])
def test_limits_go_on(server, queue, leave_worker, flags):
    _, worker = leave_worker(*flags, kind="daemon")
    server.play("gpu", holds(worker, mem="2G"))
    (stopped,) = eventually(lambda: server.json("stats")["stopped"])
    assert (is_gone(worker.pid), "budget" in stopped["why"]) == (True, "--budget" in flags)


def test_cancel_stops_the_survivors(server, queue, leave_worker):
    _, worker = leave_worker(kind="daemon")
    assert server.run("cancel", queue.jobs()[0]["id"]).stderr == ""
    assert (is_gone(worker.pid), queue.jobs()) == (True, [])


def test_the_window_of_a_job_stays_open_for_its_survivors(server, queue, leave_worker):
    _, worker = leave_worker("--job", "w")
    assert server.json("job", "show", "w")["state"] == "open"
    os.kill(worker.pid, signal.SIGKILL)
    eventually(lambda: server.json("job", "show", "w")["state"] == "closed")
    assert not server.json("job", "show", "w")["lost"]


def test_helpers_that_end_with_the_command_and_the_callers_own_children_are_no_survivors(server, queue):
    tracker = "from multiprocessing import resource_tracker; resource_tracker.ensure_running()"
    script = f"exec {server.command} run -- {sys.executable} -c '{tracker}' 2> >(cat >&2)"
    result = finish(server.spawn("bash", "-c", script, stderr=subprocess.PIPE, text=True))
    assert result.returncode == 0
    # On a slow machine the tracker may be named, but `cat` would keep the lane for ever.
    eventually(lambda: not queue.jobs())


@pytest.mark.parametrize("kind", WORKERS)
def test_with_the_wrapper_killed_status_names_the_survivor_and_cancel_frees_the_lane(server, shared_queue, kind):
    job = shared_queue.running(uid=ANA, command=["bash", "-c", 'echo $$ x; read -r line; eval "$line"'])
    job.wrapper.kill()
    job.wrapper.wait()
    job.tell(WORKERS[kind])
    worker = int(job.wrapper.stdout.readline())
    try:
        eventually(lambda: is_gone(job.pid))
        waiter = shared_queue.waiting(uid=BO)
        assert waiter.keeps_waiting()
        eventually(lambda: f"left sleep (pid {worker}) running" in server.output("status", **as_user(BO)))
        server.output("cancel", shared_queue.jobs()[0]["id"])
        assert is_gone(worker)
        waiter.finish()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)


def test_cancel_frees_a_lane_whose_holder_cannot_be_found(server, queue):
    job = queue.running()
    job.wrapper.kill()
    job.wrapper.wait()
    job.tell("exec bash -c 'ulimit -S -x unlimited; sleep 600 & echo'")
    job.wrapper.stdout.readline()
    eventually(lambda: queue.jobs()[0]["survivors"] == [])
    assert "could not be found" in server.run("cancel", queue.jobs()[0]["id"]).stderr
    queue.submit().finish()


def test_the_lease_names_the_command_before_its_first_instruction(server):
    script = 'kill -9 $PPID; cat $0/leases/* | grep -c "job_pid=$$\t"'
    results = [server.run("run", "--", "sh", "-c", script, server.runtime_dir) for _ in range(20)]
    assert [result.stdout for result in results] == ["1\n"] * 20


def test_a_killed_job_is_recorded_as_lost_and_its_window_is_closed(server, queue):
    job = queue.running("--job", "night", "--as", "trial")
    (record,) = server.state_dir.glob("spool/job-*")
    first = record.read_text()
    eventually(lambda: record.read_text() != first)
    job.wrapper.kill()
    job.wrapper.wait()
    assert (server.json("stats")["lost"], server.json("job", "show", "night")["state"]) == ([], "open")
    job.tell("exit")
    (lost,) = eventually(lambda: server.json("stats")["lost"])
    assert (lost["label"], lost["held_s"] > 0.1) == ("trial", True)
    assert server.json("stats")["days"][-1]["labels"][0]["label"] == "trial"
    assert "Lost" in server.output("stats")
    window = server.json("job", "show", "night")
    assert (window["state"], window["lost"], window["end"]) == ("closed", True, lost["t"])
    assert " lost " in server.output("job", "list")

    # The record outlives the runtime files, and the id can be used again.
    assert "replaces the window" in server.run("run", "--job", "night", "--", "true").stderr
    assert not any(server.runtime_dir.glob("leases/*"))
    assert (server.json("stats")["lost"], server.json("job", "show", "night")["lost"]) == ([lost], False)


def test_a_lost_window_ends_when_the_collector_last_saw_its_command(server, queue):
    job = queue.running("--job", "night")
    queue.allocate(job, "1G")
    job.wrapper.kill()
    killed = server.json()["t"]
    eventually(lambda: server.json()["t"] >= killed + 2)
    server.output("collect")
    job.tell("exit")
    eventually(lambda: not queue.jobs())
    assert server.json("job", "show", "night")["end"] >= killed + 2


def test_the_collector_sweeps_up_after_killed_jobs(server, shared_queue):
    job = shared_queue.running(uid=ANA)
    os.killpg(job.wrapper.pid, signal.SIGKILL)
    server.start("collect", "--follow", "-i", "0.05")
    eventually(lambda: not [*server.runtime_dir.glob("leases/*"), *server.runtime_dir.glob("queue/*.*")])


@pytest.mark.parametrize(
    ("script", "fields"),
    [("exit 137", "result=exited\texit=137\t"), ("kill -9 $$", "result=signalled\texit=137\tsignal=9\t")],
)
def test_the_job_log_tells_an_exit_from_a_signal(server, script, fields):
    server.run("run", "--", "sh", "-c", script)
    (log,) = server.state_dir.glob("spool/*")
    assert fields in log.read_text()
