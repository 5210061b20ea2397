"""The file that marks a submission as unfinished. Its runner keeps it locked, and says in it what is left.

`status` reads these and not the journals, so that a large sweep costs it no more than one job.
"""

import posix

from gpuwho import _native, files, kvlines
from gpuwho.live.runtime.job import COMMAND_LIMIT, Job, parse_job
from gpuwho.live.runtime.leases import FILE_LIMIT
from gpuwho.queue.submitted.folders import PENDING, names_if_open, user_folders

# For each user. Each has a process.
PENDING_LIMIT = 1000


class Pending:
    def __init__(self, job: Job, folder: str) -> None:
        self.job, self.folder = job, folder
        """The job's `wrapper` is the runner."""
        self.left = 0
        """The tasks that wait."""
        self.is_sweep = False
        self.cause = self.why = ""
        """Why it has no ticket."""
        self.offset = 0
        """How much of the journal the runner has acted on."""
        self.has_runner = False

    def to_fields(self) -> dict[str, object]:
        progress = {"left": self.left, "sweep": int(self.is_sweep), "offset": self.offset}
        return self.job.to_fields() | progress | {"cause": self.cause, "why": self.why[:COMMAND_LIMIT]}


def pending_path(folder: str, submission_id: str) -> str:
    return f"{folder}/{PENDING}/{submission_id}"


def read_pending(uid: int, folder: str, submission_id: str) -> Pending | None:
    try:
        descriptor, status = files.open_regular(pending_path(folder, submission_id))
    except OSError:
        return None
    has_runner, lines = _native.life_lock_is_held(descriptor), kvlines.decode(posix.read(descriptor, FILE_LIMIT))
    posix.close(descriptor)
    if status.st_uid != uid:
        return None
    # The file is empty at first, and may be so after a power cut.
    job = parse_job(lines[0], uid) if lines and lines[0].get("id") == submission_id else None
    pending = Pending(job or Job(submission_id, uid), folder)
    pending.has_runner = has_runner
    if job:
        try:
            pending.left, pending.offset = (int(kvlines.number(lines[0][key])) for key in ("left", "offset"))
            pending.is_sweep, pending.cause, pending.why = lines[0]["sweep"] == "1", lines[0]["cause"], lines[0]["why"]
        except (KeyError, ValueError):
            pass
    return pending


def list_pending(state_dir: str, only_uid: int | None = None) -> list[Pending]:
    """In the order submitted."""
    found = [
        read_pending(uid, folder, name)
        for uid, folder in user_folders(state_dir, only_uid)
        for name in names_if_open(f"{folder}/{PENDING}")[: 2 * PENDING_LIMIT]
    ]
    return sorted(filter(None, found), key=lambda pending: (pending.job.submitted, pending.job.id))


def list_waiting(state_dir: str) -> list[Pending]:
    """As `list_pending`. Where the runner is gone, what it last said is replaced by what the journal says."""
    found = list_pending(state_dir)
    for pending in [pending for pending in found if not pending.has_runner]:
        from gpuwho.queue.submitted.journal import open_journal

        pending.left = 0
        if journal := open_journal(pending.job.uid, pending.folder, pending.job.id):
            pending.job, pending.is_sweep = journal.plan.job, journal.plan.array is not None
            pending.left = len(journal.waiting)
    return found


class PendingLock:
    """Whoever has it is the submission's one runner."""

    def __init__(self, folder: str, submission_id: str) -> None:
        self._path, self.descriptor, self._written = pending_path(folder, submission_id), -1, b""

    def take(self) -> bool:
        """Creates the file if need be. False: another process has the lock."""
        while self.descriptor < 0:
            self.descriptor, _ = files.open_regular(self._path, posix.O_RDWR | posix.O_CREAT)
            if not _native.take_life_lock(self.descriptor):
                self.let_go()
                return False
            # The runner before may have removed the file since it was opened.
            if not posix.fstat(self.descriptor).st_nlink:
                self.let_go()
        posix.fchmod(self.descriptor, 0o644)
        files.sync_folder(self._path.rpartition("/")[0])
        return True

    def publish(self, pending: Pending) -> None:
        """In place. Only the first line counts."""
        if (line := kvlines.encode(pending.to_fields())) != self._written:
            posix.pwrite(self.descriptor, line, 0)
            self._written = line

    def let_go(self) -> None:
        if self.descriptor >= 0:
            posix.close(self.descriptor)
        self.descriptor, self._written = -1, b""

    def remove(self) -> None:
        files.remove(self._path)
        self.let_go()
