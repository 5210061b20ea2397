"""CUDA jobs of two uids, queued for a real card."""

import itertools
import json
import shutil
import statistics

import pytest

from tests.support.conditions import eventually

UIDS = (61_001, 61_002)
RANK = """
import json, os, subprocess, sys, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
dist.all_reduce(total := torch.full((1,), 7.0, device="cuda"))
seen = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "GPUWHO_GPU_UUIDS", "GPUWHO_GPU_INDICES")}
seen |= {"sum": total.item(), "uuid": f"GPU-{torch.cuda.get_device_properties(0).uuid}"}
seen["turn"] = subprocess.run([sys.argv[1], "turn"]).returncode
seen["card"] = json.loads(subprocess.check_output([sys.argv[1], "status", "--json"]))["gpus"][0]
print(json.dumps(seen))
dist.destroy_process_group()
"""


def test_jobs_of_two_users_run_one_after_another(server, cuda_job, cuda_program, shared_queue):
    script = f"a=$EPOCHREALTIME; {cuda_program} 2048 1 50 >/dev/null && echo $a $EPOCHREALTIME"
    holder = shared_queue.running("-g", 0)
    jobs = [shared_queue.waiting("-g", 0, uid=uid, command=["bash", "-c", script]) for uid in UIDS for _ in range(4)]
    assert [job["uid"] for job in shared_queue.jobs()[1:]] == list(UIDS) * 4
    holder.finish()

    seen = set()

    def all_done():
        status = server.json("status")
        running, procs = [job for job in status["jobs"] if job["state"] == "running"], server.gpus()[0]["procs"]
        assert max(len(running), len(procs)) <= 1
        seen.update(process["uid"] for process in procs)
        return not status["jobs"]

    eventually(all_done, timeout_s=100)
    assert [job.wrapper.wait() for job in jobs] == [0] * 8
    spans = sorted(tuple(map(float, job.wrapper.stdout.read().split())) for job in jobs)
    gaps_ms = [(after[0] - before[1]) * 1e3 for before, after in itertools.pairwise(spans)]
    print(f"\nhand-over, median {statistics.median(gaps_ms):.1f} ms, of {[round(gap, 1) for gap in gaps_ms]}")
    assert (min(gaps_ms) > 0, seen) == (True, set(UIDS))

    shares = {entry["label"]: entry["held"] for entry in server.json("stats")["days"][-1]["labels"]}
    assert abs(shares["61001"] + shares["61002"] - sum(end - begin for begin, end in spans)) < 0.5
    print(server.output("status"), server.output("stats"))


def test_a_job_that_stalls_or_grows_is_stopped_and_one_that_works_is_not(server, cuda_job, cuda_program):
    def code(*flags, duty):
        exit_code = server.start("run", "-g", 0, *flags, "--", cuda_program, 2048, 5, duty).wait()
        assert server.gpus()[0]["state"] == "free"
        return exit_code

    assert [code("--stall", 3, duty=30), code("--stall", 2, duty=0), code("--vram-max", "1G", duty=0)] == [0, 124, 124]


@pytest.mark.parametrize("flag", ["--uuids", "--indices"])
def test_torchrun(server, cuda_job, flag):
    if not shutil.which("torchrun"):
        pytest.skip("needs PyTorch")
    del server.variables["CUDA_DEVICE_ORDER"]
    (script := server.folder / "rank.py").write_text(RANK)
    launch = "torchrun", "--nproc-per-node", 1, "--master-addr", "127.0.0.1", script, server.command
    seen = json.loads(server.output("run", "-g", 0, flag, "--", *launch).splitlines()[-1])
    (gpu,) = server.gpus("-g", 0)
    assert seen["CUDA_VISIBLE_DEVICES"] == (gpu["uuid"] if flag == "--uuids" else "0")
    assert (seen["uuid"], seen["GPUWHO_GPU_UUIDS"], seen["GPUWHO_GPU_INDICES"]) == (gpu["uuid"], gpu["uuid"], "0")
    assert (seen["sum"], seen["turn"], seen["card"]["lanes_held"], seen["card"]["outsider"]) == (7, 0, 1, None)
    assert (gpu["state"], gpu["failing"]) == ("free", None)


def test_a_survivor_keeps_the_card_until_it_is_cancelled(server, cuda_job, cuda_program, queue):
    queue.configure("linger = 4")
    script = f"exec 20>&-; setsid {cuda_program} 2048 60 0 >/dev/null 2>&1 &"
    assert "left processes running" in server.run("run", "-g", 0, "--", "bash", "-c", script).stderr
    waiter = queue.waiting("-g", 0)
    # Past the linger, only its process on the card keeps the lease.
    eventually(lambda: queue.jobs()[0]["held_s"] > 6)
    holder, (process,) = queue.jobs()[0], server.gpus()[0]["procs"]
    assert (holder["survivors"], waiter.keeps_waiting()) == ([{"pid": process["pid"], "name": "cuda_job"}], True)
    server.output("cancel", holder["id"])
    waiter.finish()
