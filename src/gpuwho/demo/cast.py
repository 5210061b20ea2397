"""The demo's made-up GPUs, users and jobs, as a function of time."""

import math
from typing import NamedTuple

GPU_NAME = "NVIDIA H100 80GB HBM3"
GPU_COUNT = 6
USERS = {61001: "alice", 61002: "bo", 61003: "carmen", 61004: "dmitri", 61005: "ollama"}

# Past the largest pid that Linux gives out, so that none can be a real process.
_FIRST_PID = 4_200_000
# Every so often the jobs all end, one after another, so that any `wait` gets its answer.
_CYCLE_S = 45
_SLURM = "0::/system.slice/slurmstepd.scope/job_{}/step_0/user/task_0"
_SESSION = "0::/user.slice/user-61002.slice/session-7.scope"
_JUPYTER = "0::/system.slice/jupyter-carmen.service"
_SERVICE = "0::/system.slice/ollama.service"


class Job(NamedTuple):
    gpus: tuple[int, ...]
    uid: int
    command: str
    mem_mib: int
    util: int
    age_s: int
    ends_s: int
    cgroup: str


JOBS = (
    Job((0, 1), 61001, "python finetune.py --model llama-70b --lr 2e-5", 71_200, 94, 39_937, 24, _SLURM.format(4242)),
    Job((2,), 61002, "python probe.py --layers 12-24", 14_540, 55, 192, 4, _SESSION),
    Job((2,), 61003, "python -m ipykernel_launcher -f kernel-4f1c.json", 812, 0, 95_410, 8, _JUPYTER),
    Job((3,), 61004, "python train_diffusion.py --config configs/xl.yaml", 48_900, 81, 8_705, 16, _SLURM.format(4251)),
    Job((4,), 61005, "/usr/local/bin/ollama runner --port 41733", 22_300, 12, 412_380, 20, _SERVICE),
)


def uuid_of(gpu: int) -> str:
    """The UUID that the simulated driver gives this GPU."""
    return f"GPU-51300000-0000-4000-8000-{gpu:012x}"


def gauges_of(gpu: int, util: float) -> tuple[int, int, bool]:
    """Its watts and °C, and whether it is slowed for its heat. GPU 3 is badly cooled."""
    celsius = round(31 + (0.7 if gpu == 3 else 0.4) * util)
    return round(72 + 6.2 * util), celsius, celsius > 85


class Running(NamedTuple):
    job: Job
    pid: int
    started_s: float
    mem_mib: int
    util: int


def running_at(elapsed_s: float) -> list[Running]:
    """The jobs on the GPUs this long after the demo began. `started_s` counts from then too."""
    cycle, phase_s = divmod(elapsed_s, _CYCLE_S)
    running = []
    for number, job in enumerate(JOBS):
        # After the first cycle, a job comes back a little before the next one begins.
        returned = phase_s >= 30 + 2 * number
        if phase_s >= job.ends_s and not returned:
            continue
        generation = int(cycle) + returned
        started_s = (generation - 1) * _CYCLE_S + 30 + 2 * number if generation else -job.age_s
        swing = math.sin(elapsed_s * (0.9 + 0.35 * number) + number)
        util = min(round(job.util * (1 + 0.12 * swing)), 100)
        mem_mib = job.mem_mib + round(4 * job.util * swing)
        running.append(Running(job, _FIRST_PID + 97 * generation + 13 * number, started_s, mem_mib, util))
    return running
