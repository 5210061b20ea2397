"""What `top` does to a row of this server. These can be slow, so they run beside the screen."""

import os
import re
import signal
import subprocess
import sys
from copy import copy

from gpuwho import files, places
from gpuwho._native import signal_if_same
from gpuwho.cli import queue_job
from gpuwho.cli.options import GlobalOptions
from gpuwho.cli.render.job import summary
from gpuwho.cli.terminal import Style
from gpuwho.cli.top.rows import JobRow, Row
from gpuwho.errors import GpuwhoError
from gpuwho.history.windows import start_stop
from gpuwho.history.windows.summary import summarise_process
from gpuwho.history.windows.window_files import Mark
from gpuwho.live.runtime import leases
from gpuwho.queue.results.cancellation import cancel_all
from gpuwho.queue.results.targets import Target
from gpuwho.queue.state import QueueReader

_LOG_BYTES, _LOG_LINES = 1 << 15, 100
# It runs the code that is running now, and nothing from the working directory.
_GPUWHO = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from gpuwho.cli import main; main()"


def _target(row: JobRow, options: GlobalOptions) -> Target:
    target = options.lookup().find(row.job["id"])
    if (target.id, target.job.uid) != (row.job["id"], row.job["uid"]):
        raise GpuwhoError(f"job {row.job['id']} has gone")
    return target


def _is_nested(proc_root: str) -> bool:
    """Whether this process is in a pid namespace below that /proc's, so that a pid there means another one here."""
    with open(f"{proc_root}/self/status", "rb") as status:
        return bool(re.search(rb"\nNSpid:\s+\d+\t", status.read()))


def _check_pid_namespace() -> None:
    if _is_nested(places.proc_root()) or _is_nested("/proc"):
        raise GpuwhoError("it is in another pid namespace")


def stop(row: Row, number: int, options: GlobalOptions) -> str:
    """Returns what to tell the user."""
    if options.simulated:
        return "The demo's jobs are made up, so nothing was stopped."
    if not isinstance(row, JobRow):
        _check_pid_namespace()
        is_sent = row.start_ticks is not None and signal_if_same(row.process.pid, row.start_ticks, number)
        return f"Sent {signal.Signals(number).name} to pid {row.process.pid}." if is_sent else "That process has gone."
    target = _target(row, options)
    target.check_own("cancel it", or_root=True)
    if target.is_done():
        return f"Job {target.id} has ended already."
    is_gone = cancel_all(QueueReader(options.lenient_snapshotter()), [target])
    return f"Cancelled job {target.id}." if is_gone else f"Job {target.id} has lost its GPUs, but left a process."


def move(row: Row, deed: str, options: GlobalOptions) -> str:
    """`deed` is park or unpark. It runs as a command of its own, because that takes the owner's uid if root asks."""
    if options.simulated:
        return "The demo's jobs are made up, so nothing was moved."
    if not isinstance(row, JobRow):
        _check_pid_namespace()
        if not leases.is_running((row.process.pid, row.start_ticks or 0)):
            return "That process has gone."
        subject = [f"--pid={row.process.pid}"]
    else:
        subject = ["--", _target(row, options).id]
    flags = ["--no-wait"] * (deed == "unpark") + [f"--state-dir={options.state_dir}"] * bool(options.given_state_dir)
    command = [sys.executable, "-I", "-c", _GPUWHO, ":".join(filter(os.path.isabs, sys.path)), deed, *flags, *subject]
    # In a session of its own, so that a move goes on if this terminal is closed.
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", start_new_session=True, check=False
    )
    last_line = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    return last_line.removeprefix("gpuwho: ") or f"`gpuwho {deed}` ended with exit {done.returncode}."


def _log_end(path: str) -> list[str]:
    descriptor, status = files.open_regular(path)
    try:
        content = os.pread(descriptor, _LOG_BYTES, max(status.st_size - _LOG_BYTES, 0))
    finally:
        os.close(descriptor)
    # A progress bar redraws its line after a carriage return.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in content.decode(errors="replace").split("\n")]
    return ["", f"The end of {path}:", *[line.expandtabs() for line in lines[-_LOG_LINES:]]]


def more_about(row: Row, options: GlobalOptions) -> list[str]:
    """Its summary, and the end of the log of one's own job."""

    def mark_now(uuids: set[str]) -> Mark:
        return start_stop.mark_now(options.snapshotter(), uuids, lambda _: None)

    if not isinstance(row, JobRow):
        found = summarise_process(options.state_dir, row.process.pid, [row.gpu.index], mark_now, lambda _: None)
        return ["", *summary(found, False, Style(True)).splitlines()]
    if options.simulated:
        return []
    target, plain = _target(row, options), copy(options)
    plain.no_color = True
    text = target.outcome() if target.is_sweep else queue_job.show(target, plain, False, False, mark_now)
    log = None if target.is_sweep or not row.is_mine else target.records()[0].log
    return ["", *text.splitlines(), *(_log_end(log) if log and os.path.isfile(log) else ())]
