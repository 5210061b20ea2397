"""Storing a submission whole or not at all, and deleting those that finished long ago."""

import contextlib
import os
import shutil
import time

from gpuwho import files, kvlines
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.shared_folders import SPOOL, names_in
from gpuwho.queue.submitted import journal, request
from gpuwho.queue.submitted.folders import PENDING, own_folder
from gpuwho.queue.submitted.journal import Journal, Plan, open_journal
from gpuwho.queue.submitted.logs import check_log
from gpuwho.queue.submitted.pending import PENDING_LIMIT, Pending, PendingLock, pending_path
from gpuwho.queue.submitted.request import Request, read_request, write_request


def store(state_dir: str, plan: Plan, private: Request) -> tuple[Journal, PendingLock]:
    """The journal is written last: with it, the submission exists."""
    if not os.access(f"{state_dir}/{SPOOL}", os.W_OK | os.X_OK):
        raise GpuwhoError(
            f"jobs cannot be stored in {state_dir}/{SPOOL}: ask the administrator to run `gpuwho collect` once as "
            "root, or set GPUWHO_STATE_DIR to a folder of your own"
        )
    try:
        check_log(plan.fill(private.log, plan.numbers()[0]))
    except OSError as error:
        raise GpuwhoError(f"nothing was submitted, as its log cannot be written (see --log): {_cause(error)}") from None
    try:
        return _write(own_folder(state_dir), plan, private)
    except OSError as error:
        raise GpuwhoError(f"nothing was submitted: {_cause(error, state_dir)}") from None


def _cause(error: OSError, path: str = "") -> str:
    return f"{error.filename or path}: {error.strerror}"


def _write(folder: str, plan: Plan, private: Request) -> tuple[Journal, PendingLock]:
    if len(names_in(f"{folder}/{PENDING}")) >= PENDING_LIMIT:
        raise GpuwhoError(
            f"you have {PENDING_LIMIT:,} unfinished submissions, which is the limit; a sweep counts as one"
        )
    lock = PendingLock(folder, plan.job.id)
    try:
        lock.take()
        lock.publish(Pending(plan.job, folder))
        write_request(folder, plan.job.id, private)
        files.replace(f"{folder}/{plan.job.id}{journal.SUFFIX}", kvlines.encode(plan.to_fields()), durable=True)
        files.sync_folder(folder)
    except BaseException:
        _delete(folder, plan.job.id)
        lock.remove()
        raise
    return Journal(folder, plan), lock


def _delete(folder: str, submission_id: str) -> None:
    for suffix in (journal.SUFFIX, request.SUFFIX):
        files.remove(f"{folder}/{submission_id}{suffix}")
        files.remove(f"{folder}/{submission_id}{suffix}.new")


def is_expired(folder: str, submission_id: str, since: float) -> bool:
    """Whether it is finished, and nothing has happened to it since then."""
    try:
        changed = os.stat(f"{folder}/{submission_id}{journal.SUFFIX}").st_mtime
    except OSError:
        return True
    return changed < since and not os.path.lexists(pending_path(folder, submission_id))


def _delete_default_log(folder: str, submission_id: str) -> None:
    with contextlib.suppress(GpuwhoError, OSError):
        if (private := read_request(folder, submission_id)).is_log_default:
            if private.log.endswith(f"/{submission_id}/{{i}}.log"):
                shutil.rmtree(os.path.dirname(private.log))
            else:
                os.unlink(private.log)


def tidy(folder: str, runtime_dir: str, keep_s: float) -> None:
    """Deletes what has expired, and what killed processes left behind."""
    for submission_id in names_in(f"{folder}/{PENDING}"):
        lock, path = PendingLock(folder, submission_id), f"{folder}/{submission_id}{journal.SUFFIX}"
        # Only an old one, so that this lock is not what a rerun takes for a runner's.
        is_old = os.path.exists(path) and os.stat(path).st_mtime < time.time() - keep_s
        if (is_old or not os.path.exists(path)) and lock.take():
            if found := open_journal(os.geteuid(), folder, submission_id):
                found.find_lost(runtime_dir)
            if found.is_done() if found else not os.path.exists(path):
                lock.remove()
            lock.let_go()
    for submission_id in {name.partition(".")[0] for name in names_in(folder) if "." in name}:
        is_pending = os.path.lexists(pending_path(folder, submission_id))
        if not is_pending and is_expired(folder, submission_id, time.time() - keep_s):
            _delete_default_log(folder, submission_id)
            _delete(folder, submission_id)
