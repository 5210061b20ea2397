"""Print the output of a submitted job, or of each task of a sweep."""

import os

from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import sleep_while_read, warn, warn_once, write, write_bytes
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.queue.results.targets import Submitted
from gpuwho.queue.submitted.request import read_request

_BLOCK_SIZE = 1 << 20
_POLL_S = 0.1


class Options(GlobalOptions):
    job_id: str = flag("", "a job, a sweep or a task, or its name", metavar="ID")
    follow: bool = switch("-f --follow", "go on until it has ended")


class _Printer:
    def __init__(self, target: Submitted, log: str) -> None:
        self._target, self._log = target, log
        self._offsets: dict[str, int] = {}
        self._read_to_the_end: dict[int, str] = {}
        self._has_headings = target.is_sweep and target.plan.fill(log, 0) != target.plan.fill(log, 1)
        self._heading, self._is_line_open = "", False

    def print_new(self) -> None:
        journal = self._target.journal
        for number in self._target.numbers:
            attempt = journal.attempts.get(number)
            if attempt and attempt.count and self._read_to_the_end.get(number) != (attempt.run or ""):
                self._print(number)
                if number not in journal.running:
                    self._read_to_the_end[number] = attempt.run or ""

    def _print(self, number: int) -> None:
        path, task_id = self._target.plan.fill(self._log, number), self._target.plan.task_id(number)
        try:
            with open(path, "rb") as file:
                # A log that was emptied is read from its start.
                offset = self._offsets.get(path, 0)
                file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
                while block := file.read(_BLOCK_SIZE):
                    if self._has_headings and self._heading != task_id:
                        write("\n" * self._is_line_open + f"==> {task_id} <==\n")
                    write_bytes(block)
                    self._heading, self._is_line_open = task_id, not block.endswith(b"\n")
                self._offsets[path] = file.tell()
        except FileNotFoundError:
            if number not in self._target.journal.running:
                if not self._target.is_sweep:
                    raise GpuwhoError(f"its log, {path}, is missing: {self._target.outcome()}") from None
                warn(f"the log of {task_id}, {path}, is missing")


def main(options: Options) -> None:
    stop_like_interrupt()
    target = options.lookup().find(options.job_id)
    target.check_own("read its log")
    if not isinstance(target, Submitted):
        raise InputError(f"job {target.id} was not submitted, so its output went to its terminal")
    printer = _Printer(target, target.plan.log if options.simulated else read_request(target.folder, target.job.id).log)
    while True:
        is_done = target.is_done()
        printer.print_new()
        if is_done or not options.follow or options.simulated:
            break
        if target.is_stranded():
            warn_once(f"job {target.id} has no process: it waits until you run `gpuwho rerun --waiting`")
        sleep_while_read(_POLL_S)
    if not any(record.attempts for record in target.records()):
        warn(f"there is no output, as {target.outcome()}")
