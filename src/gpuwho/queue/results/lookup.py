"""Finding jobs by an id, a name, or the start of an id."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property

from gpuwho import places
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.queue.cancel import find_live
from gpuwho.queue.results.records import Record, live_record, run_records
from gpuwho.queue.results.targets import Ran, Submitted, Target
from gpuwho.queue.submitted import journal
from gpuwho.queue.submitted.folders import names_if_open, user_folders
from gpuwho.queue.submitted.store import is_expired
from gpuwho.units import is_digits


class NoSuchJob(InputError):
    def __init__(self, text: str) -> None:
        super().__init__(
            f"there is no job {text!r:.80} in the queue; `gpuwho status` lists them, and --done the others"
        )


def _newest_last(targets: list[Target]) -> list[Target]:
    return sorted(targets, key=lambda target: target.job.submitted or target.job.arrived or target.job.ended)


class Lookup:
    def __init__(self, state_dir: str, keep_s: float) -> None:
        """It knows the jobs that have not ended, and those that did in the past `keep_s`."""
        self._state_dir, self._runtime_dir, self._since = state_dir, places.runtime_dir(), time.time() - keep_s

    def submissions(self, only_uid: int | None = None, prefix: str = "") -> Iterator[Submitted]:
        for uid, folder in user_folders(self._state_dir, only_uid):
            for name in [name for name in names_if_open(folder) if name.startswith(prefix)]:
                stem = name.removesuffix(journal.SUFFIX)
                is_kept = stem != name and not is_expired(folder, stem, self._since)
                if is_kept and (plan := journal.read_plan(uid, folder, stem)):
                    yield Submitted(folder, plan, self._runtime_dir)

    @cached_property
    def runs(self) -> list[Ran]:
        return list(map(self._ran, run_records(self._state_dir, self._runtime_dir, self._since)))

    def _ran(self, record: Record) -> Ran:
        return Ran(record, self._state_dir, self._runtime_dir)

    def of_user(self, uid: int) -> list[Target]:
        return _newest_last([*self.submissions(uid), *[run for run in self.runs if run.job.uid == uid]])

    def done(self, only_uid: int | None) -> list[Record]:
        """Oldest first."""
        records = [run.records()[0] for run in self.runs if only_uid in (None, run.job.uid)]
        for submission in self.submissions(only_uid):
            with contextlib.suppress(GpuwhoError, OSError):
                records += submission.records()
        return sorted([r for r in records if r.job.result and r.job.ended >= self._since], key=lambda r: r.job.ended)

    def find(self, text: str) -> Target:
        """Of several with that name, the latest."""
        return self.find_all(text)[-1]

    def find_all(self, text: str, is_wanted: Callable[[Target], bool] = lambda _: True) -> list[Target]:
        """One, or all of this user's of that name. Where the start of an id fits several, `is_wanted` decides."""
        stem, _, number = text.strip().lower().partition("_")
        if not stem.isalnum() or ("_" in text and not is_digits(number)):
            stem = ""
        if stem and not number and (job := find_live(self._runtime_dir, stem)) and not job.task:
            return [self._ran(live_record(job))]
        found: list[Target] = list(self.submissions(prefix=stem)) if stem else []
        if not any(target.id == stem for target in found):
            if named := self._named(text):
                return named
            found += [run for run in self.runs if stem and not number and run.id.startswith(stem)]
        # Anyone can write any id in files of their own.
        if exact := [target for target in found if target.id == stem]:
            found = [target for target in exact if target.job.uid == os.geteuid()] or exact
        found = (list(filter(is_wanted, found)) or found) if found[1:] else found
        if found[1:]:
            raise InputError(f"{text!r} fits several jobs: {', '.join(sorted(target.id for target in found)[:8])}")
        if not found:
            raise NoSuchJob(text)
        return [self._task(found[0], int(number))] if number else found

    def _named(self, text: str) -> list[Target]:
        own = list(self.submissions(os.geteuid()))
        if named := _newest_last([target for target in own if text and target.job.name == text]):
            return named
        name, _, number = text.rpartition("_")
        named = _newest_last([target for target in own if name and target.job.name == name and is_digits(number)])
        return [self._task(named[-1], int(number))] if named else []

    def _task(self, sweep: Target, number: int) -> Target:
        if not (isinstance(sweep, Submitted) and sweep.is_sweep and number in sweep.plan.numbers()):
            raise InputError(f"job {sweep.id} has no task {number}")
        return Submitted(sweep.folder, sweep.plan, self._runtime_dir, number)
