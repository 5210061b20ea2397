"""Run a submitted job again, or the tasks of a sweep that failed.

It keeps its id, and the folder and environment that it was submitted with.
"""

import os

from gpuwho import places
from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.submissions import fix_places, start_runner
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.queue.admission import prepare_folders
from gpuwho.queue.results.cancellation import tell_runner
from gpuwho.queue.results.targets import Submitted
from gpuwho.queue.submitted.journal import open_journal
from gpuwho.queue.submitted.pending import PendingLock, list_pending
from gpuwho.queue.submitted.request import read_request


class Options(GlobalOptions):
    job_id: str | None = flag("", "a job, a sweep or a task, or its name", nargs="?", metavar="ID")
    failed: bool = switch("--failed", "only the tasks that did not succeed", group="which")
    waiting: bool = switch(
        "--waiting", "start again what was waiting at a reboot or a kill; without an id, all of yours", group="which"
    )


def _queue(options: Options, target: Submitted, numbers: list[int]) -> bool:
    """Whether it needed a runner."""
    request, lock = read_request(target.folder, target.job.id), PendingLock(target.folder, target.job.id)
    # The lock's file first, so that `status` shows these tasks wherever this process is killed.
    is_runner = lock.take()
    if numbers:
        target.journal.again(numbers)
    if not is_runner:
        tell_runner(target.journal)
    if is_runner := is_runner or lock.take():
        start_runner(options, target.journal, request, lock)
    return is_runner


def _restart_all(options: Options) -> int:
    exit_code, pendings = 0, [each for each in list_pending(options.state_dir, os.geteuid()) if not each.has_runner]
    journals = list(filter(None, [open_journal(each.job.uid, each.folder, each.job.id) for each in pendings]))
    for journal in sorted(journals, key=lambda journal: journal.plan.job.submitted):
        try:
            if _queue(options, Submitted(journal.folder, journal.plan, places.runtime_dir()), []) and journal.waiting:
                write(f"{journal.plan.job.id}\n")
        except GpuwhoError as error:
            warn(str(error))
            exit_code = 1
    if not any(journal.waiting for journal in journals):
        warn("nothing of yours waits without a process")
    return exit_code


def main(options: Options) -> int:
    fix_places(options)
    prepare_folders(options.given_state_dir)
    if options.job_id is None:
        if not options.waiting:
            raise InputError("rerun needs an id, as `gpuwho status --done` shows it, or --waiting")
        return _restart_all(options)
    target = options.lookup().find(options.job_id)
    target.check_own("rerun it")
    if not isinstance(target, Submitted):
        raise InputError(f"job {target.id} was not submitted, so its folder and environment were not kept")
    numbers = [n for n, record in zip(target.numbers, target.records(), strict=True) if record.has_failed]
    if not (options.failed or options.waiting):
        if not target.is_done():
            raise InputError(
                f"job {target.id} has not ended" + ("; --failed reruns what has failed so far" * target.is_sweep)
            )
        numbers = target.numbers
    if options.failed and not numbers:
        warn(f"nothing of job {target.id} has failed")
    if (numbers and not options.waiting) or target.is_stranded():
        _queue(options, target, [] if options.waiting else numbers)
    write(f"{target.id}\n")
    return 0
