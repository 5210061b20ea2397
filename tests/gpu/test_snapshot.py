"""On a real, idle GPU, with CUDA processes of our own. Nothing here changes a setting of the card."""

import json
import os
import pwd

import pynvml
import pytest

from tests.support.agents import activated_agent, answered, shared_socket
from tests.support.nvidia_smi import smi
from tests.support.queueing import as_user
from tests.support.server import MIB, finish


def test_an_idle_card_is_free(server, cuda_job):
    gpu = server.gpus()[0]
    assert (gpu["state"], gpu["procs"]) == ("free", [])
    assert [[gpu["name"], gpu["uuid"]]] == smi("--query-gpu=name,uuid")


def test_pids_owners_and_memory_agree_with_nvidia_smi_and_nvidias_binding(server, cuda_job):
    other_uid = 65_534 if os.getuid() == 0 else os.getuid()
    owners = {cuda_job(1024).pid: os.getuid(), cuda_job(4096, user=other_uid).pid: other_uid}
    gpu = server.gpus()[0]
    assert gpu["state"] == "busy"
    assert {p["pid"]: (p["uid"], p["user"]) for p in gpu["procs"]} == {
        pid: (uid, pwd.getpwuid(uid).pw_name) for pid, uid in owners.items()
    }
    ours = {process["pid"]: process["mem"] for process in gpu["procs"]}
    assert {pid: mem // MIB for pid, mem in ours.items()} == {
        int(pid): int(mem) for pid, mem in smi("--query-compute-apps=pid,used_memory")
    }
    (figures,) = smi("--query-gpu=memory.used,memory.total,memory.free,memory.reserved")
    for key, theirs in zip(("mem_used", "mem_total", "mem_free", "mem_reserved"), figures, strict=True):
        assert abs(gpu[key] / MIB - int(theirs)) <= 1

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert ours == {p.pid: p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
    assert gpu["mem_used"] == pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used
    pynvml.nvmlShutdown()
    assert server.gpus("--ignore", "cuda_job")[0]["state"] == "free"


def test_wait_wakes_when_the_jobs_end(server, cuda_job):
    jobs = [cuda_job(512), cuda_job(20_000, duty_percent=50)]
    waiter = server.start("wait", "-g", 0, "-i", "1h")
    server.await_watching(waiter)
    for job in jobs:
        assert waiter.poll() is None
        job.kill()
        job.wait()
    assert "is free on" in finish(waiter).stdout


def test_a_forked_child_can_use_the_driver(server, cuda_job):
    job = cuda_job(512)
    out = server.python("""
import gpuwho, os
gpuwho.snapshot()
if not os.fork():
    print(gpuwho.snapshot().gpus[0].procs[0].pid, flush=True)
    os._exit(0)
os.wait()
print(gpuwho.snapshot().gpus[0].procs[0].pid)
""")
    assert out.split() == [str(job.pid)] * 2


def test_only_a_superchip_is_taken_for_a_numa_node(cuda_job):
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    if not any(model in pynvml.nvmlDeviceGetName(handle) for model in ("GH200", "GB200", "GB300")):
        with pytest.raises(pynvml.NVMLError):
            pynvml.nvmlDeviceGetNumaNodeId(handle)
    pynvml.nvmlShutdown()


def test_the_agent_says_what_the_driver_says_to_another_user(server, cuda_job, shared_queue):
    def steady(output):
        (gpu, *_) = json.loads(output)["gpus"]
        return gpu | {"util": None, "procs": [process | {"uptime_s": None} for process in gpu["procs"]]}

    with shared_socket(server) as listening:
        activated_agent(server, listening)
        for count in (1, 2):
            cuda_job(1024 * count)
            for caller in ({}, as_user(61_001)):
                fast = steady(answered(server, "--json", **caller).stdout)
                assert (len(fast["procs"]), fast) == (count, steady(server.output("--json", "--min-mem", 0, **caller)))
