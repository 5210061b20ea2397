"""What an id names: a job that was run, a submission, or one task of a sweep."""

import os
import time
from functools import cached_property

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.job import Job, Result
from gpuwho.queue.cancel import find_live
from gpuwho.queue.results.records import Record, live_record, run_records, task_record
from gpuwho.queue.submitted.journal import Journal, Plan
from gpuwho.queue.submitted.pending import read_pending

_NAMED_LIMIT = 5


class Target:
    id: str
    job: Job
    is_sweep = False

    def is_done(self) -> bool:
        """Looks afresh."""
        raise NotImplementedError

    def records(self) -> list[Record]:
        """As `is_done` last found them."""
        raise NotImplementedError

    def is_stranded(self) -> bool:
        """Whether it waits, and has no process to start it."""
        return False

    def failures(self) -> list[Record]:
        return [record for record in self.records() if record.has_failed]

    def outcome(self) -> str:
        """A sentence."""
        records, name = self.records(), f" ({self.job.name})" * bool(self.job.name)
        if not self.is_sweep:
            return f"job {self.id}{name} {records[0].outcome()}"
        failed = [record.job for record in records if record.has_failed]
        left = sum(not record.job.result for record in records)
        named = [f"{job.task} ({_exit_of(job.result)})" for job in failed[:_NAMED_LIMIT]] + ["…"] * (
            len(failed) > _NAMED_LIMIT
        )
        parts = [f"sweep {self.id}{name}: {len(records) - len(failed) - left} of {len(records)} tasks succeeded"]
        parts += [f"{left} are not done"] * bool(left) + [f"{len(failed)} failed: {', '.join(named)}"] * bool(failed)
        return "; ".join(parts) + " (exit 0)" * (len(parts) == 1)

    def check_own(self, deed: str, or_root: bool = False) -> None:
        if os.geteuid() not in (self.job.uid, 0 if or_root else None):
            raise GpuwhoError(f"job {self.id} is another user's: only its owner{' or root' * or_root} may {deed}")


def _exit_of(result: Result | None) -> str:
    return f"exit {result.exit_code}" if result and result.exit_code is not None else "lost"


class Ran(Target):
    def __init__(self, record: Record, state_dir: str, runtime_dir: str) -> None:
        self._record, self._state_dir, self._runtime_dir = record, state_dir, runtime_dir
        self.id, self.job, self._seen_at = record.job.id, record.job, time.time()

    def is_done(self) -> bool:
        if not self._record.job.result:
            self._record, self._seen_at = self._look(), time.time()
        return bool(self._record.job.result)

    def _look(self) -> Record:
        if (job := find_live(self._runtime_dir, self.id)) and job.uid == self.job.uid:
            return live_record(job)
        for record in run_records(self._state_dir, self._runtime_dir, self._seen_at - 60):
            if (record.job.uid, record.job.id) == (self.job.uid, self.id):
                return record
        return self._record._replace(job=self.job.finished(Result("lost"), self._seen_at), is_end_known=False)

    def records(self) -> list[Record]:
        return [self._record]


class Submitted(Target):
    def __init__(self, folder: str, plan: Plan, runtime_dir: str, number: int | None = None) -> None:
        """Without a number, all its tasks."""
        self.folder, self.plan, self.number, self._runtime_dir = folder, plan, number, runtime_dir
        self.id, self.job = plan.job.id if number is None else plan.task_id(number), plan.job
        self.is_sweep = number is None and plan.array is not None

    @cached_property
    def journal(self) -> Journal:
        journal = Journal(self.folder, self.plan)
        journal.find_lost(self._runtime_dir)
        return journal

    @property
    def numbers(self) -> list[int]:
        return self.journal.numbers if self.number is None else [self.number]

    def is_done(self) -> bool:
        self.journal.find_lost(self._runtime_dir)
        return self.journal.is_done(self.number)

    def records(self) -> list[Record]:
        return [task_record(self.journal, number, self._runtime_dir) for number in self.numbers]

    def is_stranded(self) -> bool:
        pending = read_pending(self.job.uid, self.folder, self.job.id)
        self.journal.refresh()
        is_waiting = bool(self.journal.waiting) if self.number is None else self.number in self.journal.waiting
        return is_waiting and not (pending and pending.has_runner)
