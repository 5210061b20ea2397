"""Jobs on the simulated libcuda, and the processes that keep them while they are parked."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.conditions import eventually
from tests.support.queueing import QueuedJob, as_user
from tests.support.server import GPUWHO

SIM_JOB = Path(__file__).with_name("sim_job.py").read_text()
# With 1,000 MiB for jobs: a small one, because the host memory that parking looks at is real.
CARD = "gpu total=1480M"


class Lot:
    def __init__(self, server, queue):
        self.server, self.queue = server, queue

    def command(self, mib, *words):
        """With an interpreter that every uid can run, if the queue is shared."""
        is_public = self.server.command != GPUWHO
        python = Path(f"{self.server.command}-python").read_text().split()[0][2:] if is_public else sys.executable
        return [python, "-c", SIM_JOB, str(mib), *words]

    def run(self, *flags, mib=500, words=(), **keywords):
        """A job of the queue, once it holds its memory."""
        job = self.queue.submit(*flags, command=self.command(mib, *words), **keywords).await_start()
        job.id = next(path.name for path in self._leases() if fields_of(path)["pid"] == str(job.wrapper.pid))
        return job

    def outsider(self, mib=500, words=(), uid=None, gpu=0):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | (as_user(uid) if uid else {})
        env = self.server.env | {"CUDA_VISIBLE_DEVICES": str(gpu)}
        return self.started(self.server.spawn(*self.command(mib, *words), env=env, **pipes))

    def started(self, process):
        return QueuedJob(process, None).await_start()

    def _leases(self):
        return list(self.server.runtime_dir.glob("leases/[!.]*"))

    def lease(self, job):
        """The fields of its lease, read without gpuwho. Empty if it has none."""
        found = [fields for fields in map(fields_of, self._leases()) if fields.get("job_pid") == str(job.pid)]
        return fields_of(self.server.runtime_dir / f"leases/{job.id}") if job.id else (*found, {})[0]

    def await_parked(self, job):
        eventually(lambda: self.lease(job).get("state") == "parked")

    def await_back(self, job):
        eventually(lambda: "park_pid" not in self.lease(job))

    def parker(self, job):
        return int(self.lease(job)["park_parker_pid"])

    def standby(self, job):
        parker = self.parker(job)
        children = [
            int(pid) for path in Path(f"/proc/{parker}/task").glob("*/children") for pid in text_of(path).split()
        ]
        return next(pid for pid in children if "parking.standby" in text_of(f"/proc/{pid}/cmdline"))

    def add(self, line):
        with self.server.scenario.open("a") as scenario:
            scenario.write(f"{line}\n")

    def hang(self, call):
        """Returns a function that waits until the driver's thread is stuck in that call."""
        self.add(f"fault call={call} hang=1")
        before = self.server.calls(call)
        return lambda: eventually(lambda: self.server.calls(call) > before)

    def heal(self, call):
        """A later fault takes the place of an earlier one."""
        self.add(f"fault call={call}")

    def listed(self, gpu=0):
        return [process["pid"] for process in self.server.gpus()[gpu]["procs"]]


def text_of(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def fields_of(path):
    return dict(pair.partition("=")[::2] for line in text_of(path).splitlines() for pair in line.split("\t"))


def reply(job):
    eventually(lambda: select.select([job.wrapper.stdout], [], [], 0)[0])
    return job.wrapper.stdout.readline().strip()


def is_well(job):
    """Whether it still computes."""
    job.tell("cuda.cuLaunchKernel(0)")
    return reply(job) == "0"


def finish(job):
    job.wrapper.stdin.close()
    assert job.wrapper.wait(60) == 0


def await_said(job, words):
    """The line of its wrapper's that has them."""
    return next(line for line in job.wrapper.stderr if words in line)


def thread_states(pid):
    return "".join(text_of(path).rpartition(")")[2].split()[0] for path in Path(f"/proc/{pid}/task").glob("*/stat"))


def kill(*pids):
    """All at one instant. Name a standby first: Linux continues it when its parent dies."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
