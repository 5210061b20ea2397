"""A submission's journal: what was asked for, then a line for each start, end, cancellation and rerun.

Lines are only appended, and their order settles every race: each writer reads the file again after its own line.
"""

import contextlib
import os
import time
from collections import OrderedDict

from gpuwho import files, kvlines
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import COMMAND_LIMIT, Job, Result, parse_job, parse_result
from gpuwho.queue.job_log import parkings_in
from gpuwho.queue.submitted.arrays import parse_array

SUFFIX = ".journal"
_BLOCK_SIZE = 1 << 20
_OTHERS_SIZE_LIMIT = 64 << 20


class Plan:
    """The journal's first line. Like the rest of it, public."""

    array: str | None = None
    """None for a single job, which is task 0."""
    at_once = retries = 0
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    log = ""
    """Only for display: the request has the exact path."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def numbers(self) -> list[int]:
        return [0] if self.array is None else parse_array(self.array)

    def task_id(self, number: int) -> str:
        return self.job.id if self.array is None else f"{self.job.id}_{number}"

    def fill(self, log: str, number: int) -> str:
        return log.replace("{id}", self.task_id(number)).replace("{i}", str(number))

    def to_fields(self) -> dict[str, object]:
        fields = {"at_once": self.at_once, "retries": self.retries, "after": self.after, "after_any": self.after_any}
        return self.job.to_fields() | fields | {"log": self.log, "array": self.array}


class Attempt:
    """A task's latest. One that was cancelled before it began has no `run`."""

    run: str | None = None
    """Its id in the queue."""
    began: float | None = None
    ended = 0.0
    count = tries = 0
    """Of the task's attempts: all, and those since it was last rerun."""
    gpus: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    parkings, parked_s = 0, 0.0
    cmd: str | None = None
    result: Result | None = None
    cancelled: str | None = None


def _parse_plan(fields: dict[str, str], uid: int) -> Plan:
    if not (job := parse_job(fields, uid)):
        raise ValueError("its first line is no job of format version 1")
    plan = Plan(job)
    plan.at_once, plan.retries = (int(kvlines.number(fields[key])) for key in ("at_once", "retries"))
    plan.after, plan.after_any = (tuple(kvlines.items(fields[key])) for key in ("after", "after_any"))
    plan.log, plan.array = fields["log"], fields.get("array")
    return plan


def read_plan(uid: int, folder: str, submission_id: str) -> Plan | None:
    with contextlib.suppress(OSError, KeyError, ValueError, IndexError):
        descriptor, status = files.open_regular(f"{folder}/{submission_id}{SUFFIX}")
        with open(descriptor, "rb") as file:
            plan = _parse_plan(kvlines.decode(file.readline(2 * _BLOCK_SIZE))[0], uid)
        return plan if status.st_uid == uid and plan.job.id == submission_id else None
    return None


class Journal:
    """Each task is `waiting`, `running`, or done with its attempt's `result`."""

    def __init__(self, folder: str, plan: Plan) -> None:
        self.folder, self.plan, self._path = folder, plan, f"{folder}/{plan.job.id}{SUFFIX}"
        self.numbers = plan.numbers()
        # A plain dict takes longer to find its first key, the more were deleted before it.
        self.waiting = OrderedDict.fromkeys(self.numbers)
        self.running: set[int] = set()
        self.attempts: dict[int, Attempt] = {}
        self.runs: set[str] = set()
        """Of every start that was written, even in vain."""
        self.first_run: str | None = None
        """Since the submission or the latest rerun."""
        self.offset = 0
        self.refresh()

    def _open(self, flags: int) -> tuple[int, int]:
        """Root appends too, to cancel, so the file must be that user's own."""
        descriptor, status = files.open_regular(self._path, flags)
        if status.st_uid != self.plan.job.uid or (
            status.st_uid != os.geteuid() and status.st_size > _OTHERS_SIZE_LIMIT
        ):
            os.close(descriptor)
            raise GpuwhoError(f"{self._path} is too large, or not its submitter's own")
        return descriptor, status.st_size

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def refresh(self) -> None:
        descriptor, size = self._open(os.O_RDONLY)
        try:
            content = os.pread(descriptor, max(size - self.offset, 0), self.offset)
        finally:
            os.close(descriptor)
        self.offset += content.rfind(b"\n") + 1
        # `ok` comes last, so a line that a full disk cut short lacks it.
        for line in [line for line in kvlines.decode(content) if line.get("ok") == "1"]:
            with contextlib.suppress(KeyError, ValueError):
                self._apply(line, kvlines.number(line["t"]))

    def append(self, fields: dict[str, object], is_durable: bool = False) -> None:
        descriptor, _ = self._open(os.O_RDWR | os.O_APPEND)
        try:
            files.append_lines(descriptor, kvlines.encode({"t": time.time()} | fields | {"ok": 1}))
            if is_durable:
                os.fdatasync(descriptor)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._path) from None
        finally:
            os.close(descriptor)
        self.refresh()

    def start(self, number: int, job: Job) -> bool:
        """False if it has been cancelled. The line is on the disk first, or the task could run again after a crash."""
        cmd = job.cmd if job.cmd != self.plan.job.cmd else None
        self.append({"ev": "start", "task": number, "run": job.id, "gpus": job.gpus, "cmd": cmd}, is_durable=True)
        return number in self.running and self.attempts[number].run == job.id

    def end(self, number: int, run: str | None, result: Result, job: Job | None = None) -> None:
        """`job` has what its wrapper saw."""
        line: dict[str, object] = {"ev": "end", "task": number, "run": run, "pids": (job and job.pids) or None}
        line |= {"parkings": job.parkings, "parked_s": job.parked_s} if job and job.parkings else {}
        self.append(line | result.to_fields())

    def cancel(self, number: int | None, why: str, only_waiting: bool = False) -> None:
        """Without a number, all. Stopping those that run is for the caller."""
        self.append({"ev": "cancel", "task": number, "why": why, "only_waiting": only_waiting or None}, True)

    def again(self, numbers: list[int]) -> None:
        # Whoever reads the line must know of the ends that only this process has seen.
        for number in numbers:
            if (attempt := self.attempts[number]).run and attempt.result and not attempt.ended:
                self.end(number, attempt.run, attempt.result)
        self.append({"ev": "again", "tasks": numbers}, is_durable=True)

    def _apply(self, line: dict[str, str], moment: float) -> None:
        if line["ev"] == "start":
            if not line["run"].isalnum():
                raise ValueError("a run's id becomes the name of a file")
            self.runs.add(line["run"])
        if line["ev"] == "start" and (number := int(line["task"])) in self.waiting:
            attempt = self._begin(number)
            attempt.run, attempt.began, attempt.cmd = line["run"][:32], moment, line.get("cmd")
            attempt.gpus, attempt.count, attempt.tries = (
                tuple(kvlines.items(line.get("gpus", ""))),
                attempt.count + 1,
                attempt.tries + 1,
            )
            self.running.add(number)
            self.first_run = self.first_run or attempt.run
        elif line["ev"] == "end":
            number, result = int(line["task"]), parse_result(line)
            attempt = self.attempts[number]
            is_open = number in self.running or (attempt.result and not attempt.ended)
            if attempt.run == line["run"] and is_open and number not in self.waiting:
                attempt.ended, attempt.pids = moment, tuple(map(int, kvlines.items(line.get("pids", ""))))
                attempt.parkings, attempt.parked_s = parkings_in(line)
                self._finish(number, result)
        elif line["ev"] == "cancel":
            why = line["why"][:COMMAND_LIMIT]
            for number in [int(line["task"])] if "task" in line else [*self.waiting, *self.running]:
                if number in self.waiting:
                    attempt = self._begin(number)
                    attempt.result, attempt.ended = Result("stopped", why=why), moment
                elif number in self.running and "only_waiting" not in line:
                    self.attempts[number].cancelled = why
        elif line["ev"] == "again":
            self.first_run = None
            for number in map(int, kvlines.items(line["tasks"])):
                if number not in self.running:
                    self.attempts[number].tries, self.waiting[number] = 0, None

    def _begin(self, number: int) -> Attempt:
        del self.waiting[number]
        attempt = Attempt()
        if earlier := self.attempts.get(number):
            attempt.count, attempt.tries = earlier.count, earlier.tries
        self.attempts[number] = attempt
        return attempt

    def _finish(self, number: int, result: Result) -> None:
        attempt = self.attempts[number]
        self.running.discard(number)
        attempt.result = (
            Result("stopped", why=attempt.cancelled) if attempt.cancelled and result.ending == "lost" else result
        )
        # A task that was lost may have done its work, so it is not retried.
        if result.number and attempt.tries <= self.plan.retries and not attempt.cancelled:
            self.waiting[number] = None

    def find_lost(self, runtime_dir: str) -> None:
        """Refreshes, and takes the tasks whose processes have vanished for lost. That is not written down."""
        self.refresh()
        runs = {number: Job(self.attempts[number].run or "", self.plan.job.uid) for number in self.running}
        gone = {
            n: job
            for n, job in runs.items()
            if not (leases.is_locked(runtime_dir, job) or leases.read_lease(runtime_dir, job.id))
        }
        if gone:
            # A wrapper writes its task's end before it lets go of the ticket.
            self.refresh()
        for number, job in gone.items():
            if number in self.running and self.attempts[number].run == job.id:
                self._finish(number, Result("lost"))

    def is_done(self, number: int | None = None) -> bool:
        """Without a number, whether all are."""
        return (
            not (self.waiting or self.running)
            if number is None
            else number not in self.waiting and number not in self.running
        )


def open_journal(uid: int, folder: str, submission_id: str) -> Journal | None:
    with contextlib.suppress(OSError, GpuwhoError):
        return Journal(folder, plan) if (plan := read_plan(uid, folder, submission_id)) else None
    return None
