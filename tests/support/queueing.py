"""Real jobs in a real queue, each of which runs until it is told to end."""

import contextlib
import fcntl
import importlib.util
import os
import select
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.support.conditions import eventually
from tests.support.server import GPUWHO

# Says its pid and its GPUs, then obeys each line that it reads.
OBEDIENT = 'echo $$ $CUDA_VISIBLE_DEVICES; while read -r line; do eval "$line"; done'


def install_for_everyone(prefix):
    """A copy of gpuwho and an interpreter that other uids can reach, which root's own may not be."""
    if os.geteuid():
        pytest.skip("needs root, to run processes as other users")
    version = "python{}.{}".format(*sys.version_info)
    for python in (os.path.realpath(sys.executable), f"/usr/bin/{version}"):
        with contextlib.suppress(OSError):
            subprocess.run([python, "-c", ""], user=65_534, check=True, cwd="/")
            break
    else:
        pytest.skip(f"no {version} that other users can run")
    site = prefix / f"lib/{version}/site-packages"
    site.mkdir(parents=True)
    for spec in filter(None, map(importlib.util.find_spec, ("gpuwho", "msgspec", "orjson", "pynvml", "tomli"))):
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, site / source.name)
    (prefix / "bin").mkdir()
    shutil.copy(GPUWHO, prefix / "bin")
    script = Path(shutil.copy(f"{GPUWHO}-python", prefix / "bin"))
    script.write_text(f"#!{python}\n" + script.read_text().partition("\n")[2])
    subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)
    return prefix


def as_user(uid, groups=()):
    return {"user": uid, "group": uid, "extra_groups": list(groups), "umask": 0o077, "cwd": "/"}


class QueuedJob:
    def __init__(self, wrapper, runtime_dir):
        self.wrapper, self._runtime_dir = wrapper, runtime_dir
        self.id = self.pid = self.gpus = None

    def has_started(self):
        return bool(self.pid or select.select([self.wrapper.stdout], [], [], 0)[0])

    def keeps_waiting(self):
        """Whether the job looks at the queue as it is now, and decides to wait.

        A waiter empties its wake-up FIFO only between looks. So the first byte starts a look, and the second is read
        only if that look did not take a lane.
        """
        if not self.id:
            self.await_waiting()
        try:
            fifo = os.open(self._runtime_dir / f"queue/{self.id}.bell", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with open(fifo, "wb", buffering=0) as wakeup, contextlib.suppress(BrokenPipeError):
            for _ in range(2):
                wakeup.write(b"!")
                eventually(lambda: self.has_started() or not any(fcntl.ioctl(fifo, termios.FIONREAD, bytes(4))))
            return not self.has_started()
        return False

    def await_start(self):
        if not self.pid:
            eventually(self.has_started)
            pid, self.gpus = self.wrapper.stdout.readline().split()
            self.pid = int(pid)
        return self

    def await_waiting(self):
        """Its id and its reason, from what it says on stderr."""
        line = self.wrapper.stderr.readline()
        assert " is waiting: " in line
        self.id = line.split()[2]
        return line.partition(" is waiting: ")[2].strip()

    def tell(self, line):
        self.wrapper.stdin.write(f"{line}\n")
        self.wrapper.stdin.flush()

    def finish(self):
        self.await_start().tell("exit 0")
        assert self.wrapper.wait(60) == 0


class Queue:
    def __init__(self, server):
        self.server, self._jobs = server, []

    def configure(self, *lines):
        self.server.settings.write_text("\n".join(["[queue]", 'mem_max_by = "sampling"', *lines, ""]))

    def submit(self, *flags, uid=None, command=("sh", "-c", OBEDIENT)):
        keywords = {"stdin": subprocess.PIPE, "start_new_session": True} | (as_user(uid) if uid else {})
        wrapper = self.server.start("run", *flags, "--", *command, **keywords)
        self._jobs.append(QueuedJob(wrapper, self.server.runtime_dir))
        return self._jobs[-1]

    def running(self, *flags, **keywords):
        job = self.submit(*flags, **keywords).await_start()
        eventually(lambda: any(entry["pid"] == job.pid for entry in self.jobs()))
        return job

    def waiting(self, *flags, **keywords):
        job = self.submit(*flags, **keywords)
        job.why = job.await_waiting()
        return job

    def jobs(self):
        return self.server.json("status")["jobs"]

    def reasons(self):
        return [job["why"] for job in self.jobs() if job["state"] == "waiting"]

    def allocate(self, job, mem, gpu=0, util=0):
        with self.server.scenario.open("a") as scenario:
            scenario.write(f"process gpu={gpu} pid={job.pid} mem={mem} util={util} tied=1\n")

    def close(self):
        for job in self._jobs:
            # Each led a session of ours, and its command may have outlived it.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.wrapper.pid, signal.SIGKILL)
