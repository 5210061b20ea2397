"""`park` and `unpark`, and what they refuse."""

import os
import signal
from pathlib import Path

import pytest

from gpuwho.demo import SIMULATED_DRIVER
from tests.support.conditions import eventually
from tests.support.parking import CARD, await_said, finish, is_well, text_of
from tests.support.queueing import as_user
from tests.support.server import finish as ended
from tests.support.server import holds


def test_a_job_stays_parked_until_it_is_asked_back_and_then_queues(server, queue, lot):
    job = lot.run()
    assert f"`gpuwho unpark {job.id}` brings it back" in server.output("park", job.id[:5])
    assert "as its owner asked" in await_said(job, "parking job")
    assert server.gpus()[0]["state"] == "free"
    assert f"parked job {job.id}" in server.output("park", "--pid", job.pid)
    queue.submit().finish()
    other = queue.running()
    unpark = server.start("unpark", job.id)
    assert "every lane is held" in unpark.stderr.readline()
    other.finish()
    assert ended(unpark).stdout == f"job {job.id} is back on its GPU\n"
    assert is_well(job)
    assert "is not parked" in server.error("unpark", job.id)
    finish(job)
    assert list(server.runtime_dir.glob(f"*/{job.id}*")) == []


def test_park_takes_a_job_out_of_the_line_to_come_back(server, queue, lot):
    job = lot.run("--preemptible")
    other = queue.submit().await_start()
    server.output("park", job.id)
    other.finish()
    assert (server.gpus()[0]["state"], server.calls("cu_restore")) == ("free", 0)
    assert server.output("unpark", "--no-wait", job.id)
    assert is_well(job)


def test_park_warns_of_an_outsider_that_would_keep_it_from_coming_back(server, lot):
    first, second = lot.outsider(100), lot.outsider(100)
    assert f"(pid {second.pid}) is on it" in server.run("park", "--pid", first.pid).stderr
    assert server.run("park", "--pid", second.pid).stderr == ""


def test_root_parks_a_notebook_and_its_owner_gets_it_back(server, shared_queue, lot):
    notebook = lot.outsider(uid=61_001)
    assert "only its owner or root" in server.error("park", "--pid", notebook.pid, **as_user(61_002))
    server.output("park", "--pid", notebook.pid)
    assert (lot.lease(notebook)["park_by"], server.gpus()[0]["state"]) == ("0", "free")
    assert {path.lstat().st_uid for path in server.runtime_dir.glob(f"*/{lot.lease(notebook)['id']}*")} == {61_001}
    assert "only its owner or root" in server.error("unpark", "--pid", notebook.pid, **as_user(61_002))
    server.output("unpark", "--pid", notebook.pid, **as_user(61_001))
    assert (is_well(notebook), shared_queue.jobs()) == (True, [])
    assert shared_queue.waiting().why.startswith("GPU 0 is held from outside the queue")


def test_a_lease_is_parked_and_can_be_released_afterwards(server, lot):
    notebook = lot.outsider(words=["lease"])
    server.output("park", "--pid", notebook.pid)
    assert server.gpus()[0]["state"] == "free"
    server.output("unpark", "--pid", notebook.pid)
    assert (is_well(notebook), len(server.gpus()[0]["leases"])) == (True, 1)
    finish(notebook)
    assert server.gpus()[0]["state"] == "free"


def test_a_lease_that_names_another_users_process_gets_root_to_do_nothing(server, shared_queue, lot):
    job, victim = lot.run(mib=100, uid=61_001), lot.outsider(100, uid=61_002)
    fields = lot.lease(job) | {"state": "parked", "park_pid": victim.pid, "park_out": 1}
    fields |= dict.fromkeys(["park_began", "park_out_s", "park_bytes", "park_resident", "park_thread"], 1)
    fields |= {
        "park_ticks": text_of(f"/proc/{victim.pid}/stat").split()[21],
        "park_parker_pid": 0,
        "park_parker_ticks": 0,
    }
    (server.runtime_dir / f"leases/{job.id}").write_text("\t".join(f"{k}={v}" for k, v in fields.items()) + "\n")
    server.run("unpark", job.id)
    assert (server.calls("cu_state"), is_well(victim)) == (0, True)


def test_what_names_no_running_job_is_refused(server, queue, lot):
    queue.running()
    waiter = queue.waiting()
    assert "needs an id" in server.error("park")
    assert "needs an id" in server.error("unpark", "abc", "--pid", 1)
    assert "there is no job" in server.error("park", "nothing")
    assert f"give --pid {os.getpid()}" in server.error("park", os.getpid())
    assert "has not started" in server.error("park", waiter.id)
    assert "is not on a GPU" in server.error("park", "--pid", os.getpid())
    assert "is not parked" in server.error("unpark", "--pid", os.getpid())
    assert "none of its processes is on a GPU" in server.error("park", queue.jobs()[0]["id"])


def second_process(server, lot, job):
    job.tell("__import__('subprocess').Popen(['sleep', '600']).pid")
    lot.add(f"process gpu=0 pid={job.wrapper.stdout.readline().strip()} mem=1G tied=1")


def small_cgroup(server, lot, job):
    """Its own cgroup's ancestor, in a made-up /sys."""
    for folder, limit, used in (("", "max", "current"), ("memory", "limit_in_bytes", "usage_in_bytes")):
        (path := Path(server.variables["GPUWHO_SYS_ROOT"], "fs/cgroup", folder)).mkdir(parents=True)
        (path / f"memory.{limit}").write_text(f"{3 << 30}\n")
        (path / f"memory.{used}").write_text(f"{5 << 29}\n")


REFUSALS = {
    "such as managed memory": lambda server, lot, job: (
        job.tell("allocate(1, cuda.cuMemAllocManaged)") or job.wrapper.stdout.readline()
    ),
    "several of its processes are on a GPU": second_process,
    "it is on several GPUs": lambda server, lot, job: lot.add(f"process gpu=1 pid={job.pid} mem=1G"),
    "GPU 1, which is unknown": lambda server, lot, job: lot.add("fault call=compute gpu=1 code=15"),
    "MIG is on": lambda server, lot, job: lot.add("slice gpu=0"),
    "does not say how much": lambda server, lot, job: lot.add(f"process pid={job.pid} mem=na replaces=1"),
    "it fills GPU 0": lambda server, lot, job: lot.add(
        f"process pid={job.pid} mem={(8 << 40) - (500 << 20)} replaces=1"
    ),
    "and the machine has": lambda server, lot, job: lot.add(f"process pid={job.pid} mem=8000G replaces=1"),
    "and its cgroup / has 512": small_cgroup,
    "did not come to a pause": lambda server, lot, job: lot.add("fault call=cu_lock code=600"),
    "Checkpoint gave error 999": lambda server, lot, job: lot.add("fault call=cu_checkpoint code=999"),
    "the job did not start it": lambda server, lot, job: lot.add(holds(server.job())),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_is_not_known_to_be_safe_is_refused_and_the_job_goes_on(server, lot, reason):
    server.play("gpu total=8192G", "gpu")
    job = lot.run("-g", 0, mib=1000)
    REFUSALS[reason](server, lot, job)
    assert reason in server.error("park", job.id)
    assert (is_well(job), lot.lease(job)["state"]) == (True, "held")
    assert reason in await_said(job, "cannot be parked")


def test_memory_is_measured_again_once_it_is_locked(server, lot):
    server.play("gpu", traced=True)
    job, is_locking = lot.run("--mem-max", "1G", mib=100), lot.hang("cu_lock")
    park = server.start("park", job.id)
    is_locking()
    job.tell("allocate(900)")
    assert job.wrapper.stdout.readline() == "0\n"
    lot.heal("cu_lock")
    assert "would pass its limit of 1.0G" in ended(park).stderr
    assert (is_well(job), server.calls("cu_checkpoint")) == (True, 0)


def test_a_refusal_leaves_an_outsider_outside_the_queue(server, shared_queue, lot):
    guarded = lot.outsider(100, ["guarded"], uid=61_001)
    assert "no right to trace" in server.error("park", "--pid", guarded.pid, **as_user(61_001))
    server.variables["WORLD_SIZE"] = "2"
    rank = lot.outsider(100)
    assert "one of several ranks" in server.error("park", "--pid", rank.pid)
    stopped = lot.outsider(100)
    os.kill(stopped.pid, signal.SIGSTOP)
    assert "suspended" in server.error("park", "--pid", stopped.pid)
    (daemon := server.folder / "nvidia-cuda-mps-server").symlink_to("/bin/sleep")
    lot.add(holds(server.spawn(daemon, "600"), mem="30M"))
    assert "MPS runs on GPU 0" in server.error("park", "--pid", rank.pid)
    assert (shared_queue.jobs(), is_well(guarded), is_well(rank), server.calls("cu_lock")) == ([], True, True, 0)


def test_an_old_driver_is_refused(server, lot, tmp_path):
    job = lot.outsider(100)
    # A library that loads, and lacks the calls.
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        (tmp_path / name).symlink_to(SIMULATED_DRIVER)
    server.variables["LD_LIBRARY_PATH"] = str(tmp_path)
    assert "570 or later" in server.error("park", "--pid", job.pid)
    assert is_well(job)


def test_amd_is_refused(server, sysfs):
    job = server.job()
    sysfs.hold(job.pid, sysfs.add_card())
    assert "is AMD's" in server.error("park", "--pid", job.pid)


def test_the_waiter_simply_waits_for_a_job_that_cannot_be_parked(server, queue, lot):
    server.play(CARD, CARD)
    job = lot.run("--preemptible", "--gpus", 2, mib=100)
    assert "will not be" in job.wrapper.stderr.readline()
    waiter = queue.waiting()
    assert "it has several GPUs" in await_said(job, "cannot be parked")
    assert (waiter.keeps_waiting(), queue.reasons(), is_well(job)) == (True, ["every lane is held"], True)
    finish(job)
    waiter.finish()


def test_a_lender_is_not_parked(server, queue, lot):
    job, waiter = lot.run("--as", "first", mib=100), queue.waiting()
    job.tell("turn()")
    waiter.await_start()
    eventually(lambda: lot.lease(job)["state"] == "lent")
    assert "lent its lane" in server.error("park", job.id)
