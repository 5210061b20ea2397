"""CUDA jobs of two uids, queued for a real card."""

import itertools
import statistics

from tests.support.conditions import eventually

UIDS = (61_001, 61_002)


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
