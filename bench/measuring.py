"""Ways of measuring that several benchmarks share."""

import os
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pynvml

import gpuwho
from gpuwho._native import open_pidfd


def launcher(server, *command):
    """A function that runs the command to its end, with as little of our own time in it as can be."""
    env = {name: value for name, value in server.env.items() if name != "PYTHONPATH"}
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    command = list(map(str, command))

    def launch():
        assert os.waitpid(os.posix_spawnp(command[0], command, env, file_actions=quiet), 0)[1] == 0

    return launch


def timed_ms(function):
    began = time.perf_counter()
    function()
    return (time.perf_counter() - began) * 1e3


def median_ms(benchmark):
    return benchmark.stats.stats.median * 1e3


def race(benchmark, ours, peers, rounds):
    """Medians in ms, ours and each peer's. They take turns, so a noisy spell falls on all alike."""
    times = {name: [] for name in peers}

    def run_peers():
        for name, peer in peers.items():
            times[name].append(timed_ms(peer))

    benchmark.pedantic(ours, setup=run_peers, rounds=rounds, warmup_rounds=1)
    benchmark.extra_info.update({name: statistics.median(spent[1:]) for name, spent in times.items()})
    return median_ms(benchmark), benchmark.extra_info


def exit_to_exit_ms(holder, waiter):
    """Kill `holder`, and time from its exit to the waiter's."""
    pidfds = [open_pidfd(process.pid) for process in (holder, waiter)]
    holder.kill()
    moments = []
    for pidfd in pidfds:
        select.select([pidfd], [], [])
        moments.append(time.perf_counter())
        os.close(pidfd)
    assert waiter.wait() == 0
    return (moments[1] - moments[0]) * 1e3


def resident_mb(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def read_with_gpuwho():
    return [
        (
            (g.index, g.name, g.uuid, g.state, g.reason, g.util, g.mig),
            (g.mem_used, g.mem_total, g.mem_free, g.mem_reserved, g.mem_unattributed),
            [(p.pid, p.uid, p.user, p.mem, p.start, p.uptime_s, p.cmd, p.mig) for p in g.procs],
            [(p.owner, p.guess, p.evidence, p.access, p.job, p.container) for p in g.procs],
        )
        for g in gpuwho.snapshot().gpus
    ]


def read_with_pynvml_and_psutil():
    gpus, now = [], time.time()
    for index in range(pynvml.nvmlDeviceGetCount()):
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
        rows = []
        for listed in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
            process = psutil.Process(listed.pid)
            with process.oneshot():
                start, command = process.create_time(), " ".join(process.cmdline())
                owner = process.uids().real, process.username()
            rows.append((listed.pid, *owner, listed.usedGpuMemory, start, now - start, command))
        card = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
        util = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        gpus.append(((index, *card, util), (memory.used, memory.total, memory.free, memory.reserved), rows))
    return gpus


def cpu_s(pid):
    # The process's CPU-time clock counts nanoseconds, and threads that have ended.
    return time.clock_gettime((~pid << 3) | 2)


def resident_cost(process, seconds):
    """Percent of a core and MB, over a stretch that begins once it has started up."""
    time.sleep(2)
    before = cpu_s(process.pid)
    time.sleep(seconds)
    return 100 * (cpu_s(process.pid) - before) / seconds, resident_mb(process.pid)


def time_and_peak(server, *command):
    """Seconds and peak MB. A small parent starts it, as a child's peak begins at its parent's size."""
    script = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
    began = time.perf_counter()
    out = subprocess.check_output([sys.executable, "-c", script, *command], env=server.env)
    return time.perf_counter() - began, int(out.split()[-1]) * 1024 / 1e6
