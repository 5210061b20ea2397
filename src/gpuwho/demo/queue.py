"""A made-up queue for the demo: who holds and waits now, and a week of its job log."""

import os
import random

from gpuwho.demo import cast
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.parking import Parking
from gpuwho.live.runtime.shared_folders import create_spool
from gpuwho.queue import job_log
from gpuwho.queue.histogram import Histogram
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wrapper.members import identify
from gpuwho.units import GIB

_LABELS = ("finetune", "probe", "diffusion", "eval")
_WAITING = (
    (61002, "probe", "interactive", 40, 2, 0, "python probe.py --all-layers"),
    (61003, "eval", "normal", 420, 1, 30, "python evaluate.py --split test"),
    (61004, "diffusion", "background", 900, 1, 0, "python sweep.py --trial 17"),
)


def staged_state(reader: QueueReader, now: float) -> QueueState:
    """The two Slurm jobs play the queue's running jobs. The other processes are outside the queue."""
    state, gpus = QueueState(), reader.snapshotter.snapshot(with_leases=False).gpus
    for label, job in (("finetune", cast.JOBS[0]), ("diffusion", cast.JOBS[3])):
        if not (procs := gpus[job.gpus[0]].procs):
            continue
        record = procs[0].record
        holder = Job(f"{record.pid * 977:08x}", job.uid)
        holder.label, holder.cmd, holder.state = label, job.command, "held"
        holder.gpus, holder.count = tuple(gpus[index].device.key for index in job.gpus), len(job.gpus)
        holder.arrived = holder.since = now - job.age_s
        holder.command = record.pid, record.start_ticks or 0
        holder.wrapper = identify(os.getpid())
        holder.budget_s = 7200 * len(job.gpus) ** 3
        state.holders.append(holder)
    for uid, label, job_class, waited_s, count, vram_gib, command in _WAITING:
        waiter = Job(f"{uid * 48_271:08x}", uid)
        waiter.label, waiter.job_class, waiter.cmd, waiter.wrapper = label, job_class, command, (uid, 0)
        waiter.arrived, waiter.count, waiter.vram = now - waited_s, count, vram_gib * GIB
        state.waiters.append(waiter)
    small = state.waiters[-1].copy()
    small.id, small.label, small.cmd = f"{small.uid * 16_807:08x}", "sample", "python sample.py --steps 50"
    small.arrived, small.profile, small.any_kind = now - 75, "3g.40gb", True
    state.waiters.append(small)
    parked = Job(f"{61003 * 69_621:08x}", 61003)
    parked.label, parked.cmd, parked.state = "notebook", "python -m ipykernel_launcher", "parked"
    parked.gpus, parked.since, parked.parkings, parked.is_adopted = (gpus[0].device.key,), now - 5400, 1, True
    parked.command, parked.parking = (40_412, 0), Parking((40_412, 0))
    parking = parked.parking
    parking.by, parking.began, parking.gpu_bytes, parking.parker = (
        parked.uid,
        parked.since,
        38 * GIB,
        identify(os.getpid()),
    )
    state.parked.append(parked)
    reader.describe_cards(state, gpus)
    return state


def write_job_log(state_dir: str, now: float) -> None:
    rng, moment = random.Random(1), now - 7 * 86400
    lines: list[dict[str, object]] = []
    while (moment := moment + rng.uniform(300, 2400)) < now:
        label, run_s, gaps = rng.choices(_LABELS, (5, 2, 3, 1))[0], rng.uniform(100, 3000), Histogram()
        for _ in range(turns := rng.randrange(200) * (label != "finetune")):
            gaps.add(rng.lognormvariate(3 + len(label) / 2, 0.6))
        gpu = cast.uuid_of(rng.choice((2, 4, 5)))
        common = {"t": moment, "id": f"{rng.getrandbits(32):08x}", "label": label}
        lines.append(common | {"ev": "hold", "gpus": [gpu], "begin": moment - run_s, "wait_s": rng.expovariate(0.005)})
        job = common | {"ev": "job", "class": "normal", "cmd": f"python {label}.py", "run_s": run_s, "turns": turns}
        job |= {"reported": 0, "gaps_ms": gaps.to_text(), "exit": 0}
        if rng.random() < 0.008:
            job |= {"run_s": 7200.0, "exit": 124, "budget_s": 3600.0, "stopped": "it ran for twice its budget of 60m"}
        elif rng.random() < 0.008:
            job |= {"class": "bench", "shared_with": rng.randrange(2), "load": rng.uniform(70, 99)}
        lines.append(job)
    create_spool(state_dir)
    job_log.append(state_dir, lines)
