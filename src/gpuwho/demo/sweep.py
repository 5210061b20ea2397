"""A made-up sweep for the demo: some of its tasks are done, two have failed, and the rest wait."""

import os
import random
from pathlib import Path

from gpuwho import files, kvlines
from gpuwho.demo import cast
from gpuwho.live.runtime.job import Job, Result
from gpuwho.procs.user_names import user_names
from gpuwho.queue.submitted.folders import own_folder
from gpuwho.queue.submitted.journal import SUFFIX, Journal, Plan
from gpuwho.queue.submitted.pending import Pending, PendingLock

SWEEP_ID = "5eed0f40"
_DONE, _FAILING = 12, (3, 10)


def write_sweep(state_dir: str, now: float) -> None:
    job, folder, rng = Job(SWEEP_ID, os.geteuid()), own_folder(state_dir), random.Random(2)
    job.label, job.name, job.cmd = user_names({job.uid})[job.uid], "lr-sweep", "python train.py --seed {i}"
    job.submitted = moment = now - _DONE * 700
    plan = Plan(job)
    plan.array, plan.at_once, plan.log = "0-39", 1, f"{state_dir}/logs/{{i}}.log"
    files.replace(f"{folder}/{job.id}{SUFFIX}", kvlines.encode(plan.to_fields()))
    files.make_folder(f"{state_dir}/logs")
    journal = Journal(folder, plan)
    for number in range(_DONE):
        task, fails = {"task": number, "run": f"{number:08x}"}, number in _FAILING
        command = job.cmd.replace("{i}", str(number))
        journal.append({"t": moment, "ev": "start", **task, "gpus": [cast.uuid_of(5)], "cmd": command})
        moment += rng.uniform(20, 60) if fails else rng.uniform(600, 800)
        journal.append({"t": moment, "ev": "end", **task, **Result("exited", int(fails)).to_fields()})
        last_words = "RuntimeError: the loss is not finite" if fails else f"accuracy {rng.uniform(0.8, 0.9):.3f}"
        Path(plan.fill(plan.log, number)).write_text(f"seed {number}\n{last_words}\n")

    pending, lock = Pending(job, folder), PendingLock(folder, job.id)
    pending.left, pending.is_sweep = len(journal.waiting), True
    pending.cause, pending.why = "at_once", "it runs at most 1 of its tasks at once"
    # This process plays the runner until the demo ends.
    lock.take()
    lock.publish(pending)
