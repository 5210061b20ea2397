"""A parker in a process of its own: one that stands by in case a parker dies, or one for a job that has no wrapper."""

import contextlib
import os
import signal
import subprocess
import sys

from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import LEASES
from gpuwho.procs.rights import act_as, full_rights
from gpuwho.procs.tags import mark_detached
from gpuwho.queue.parking.anchor import anchor

# It runs the code that is running now, whatever the job's environment says.
_START = "import sys; sys.path[:] = sys.argv[1].split(':'); from {0} import main; main(*sys.argv[2:])"


def start_parker(runtime_dir: str, job: Job, anchored_pid: int = 0) -> "subprocess.Popen[bytes]":
    """With a pid it is a standby. Its output ends when it is ready."""
    folders = ":".join(filter(os.path.isabs, sys.path))
    arguments = folders, os.path.abspath(runtime_dir), job.id, str(job.uid), str(os.getegid()), str(anchored_pid)
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    command = [sys.executable, "-I", "-S", "-c", _START.format(__name__), *arguments]
    with full_rights():
        return subprocess.Popen(command, stdin=nowhere, stdout=pipe, stderr=nowhere, start_new_session=not anchored_pid)


class Standby:
    def __init__(self, runtime_dir: str, job: Job, pid: int) -> None:
        self._process, self._pid = start_parker(runtime_dir, job, pid), pid

    def await_ready(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output, contextlib.suppress(ProcessLookupError):
            if os.getsid(self._pid) == os.getsid(0):
                output.read()

    def dismiss(self) -> None:
        assert self._process.stdout
        self._process.stdout.close()
        with full_rights():
            self._process.kill()
        self._process.wait()


def main(runtime_dir: str, job_id: str, uid: str, gid: str, anchored_pid: str) -> None:
    # Such signals are meant for the job. A parker ends when the parking does.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    mark_detached()
    act_as(int(uid), int(gid))
    if is_standby := anchored_pid != "0":
        os.setpgid(0, 0)
        anchor(int(anchored_pid), f"{runtime_dir}/{LEASES}/{job_id}")
    os.dup2(0, 1)
    _keep(runtime_dir, job_id, is_standby)


def _keep(runtime_dir: str, job_id: str, is_standby: bool) -> None:
    """The imports are here so that they do not delay the anchor."""
    from gpuwho.live.ignore_rules import IgnoreRules, load_rules
    from gpuwho.live.snapshot import Snapshotter
    from gpuwho.queue.parking.parker import Parker
    from gpuwho.queue.parking.record import sole_right
    from gpuwho.queue.state import QueueReader
    from gpuwho.settings import salvage_settings

    reader = QueueReader(Snapshotter(IgnoreRules([]), salvage_settings()[0]), load_rules, runtime_dir)
    parker = Parker(reader, job_id, lambda _: None)
    with sole_right(runtime_dir, job_id, None if is_standby else 2.0) as is_sole:
        if is_sole:
            parker.take_over()
        if is_sole and not is_standby:
            parker.serve()
