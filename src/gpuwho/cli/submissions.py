"""Starting a submission's runner, for `submit` and `rerun`."""

import contextlib
import gc
import os
from collections.abc import Callable

from gpuwho.cli.messages import Messages
from gpuwho.cli.options import GlobalOptions
from gpuwho.cli.terminal import warn
from gpuwho.errors import GpuwhoError
from gpuwho.queue.results.dependencies import Dependencies
from gpuwho.queue.results.targets import Submitted
from gpuwho.queue.state import QueueReader
from gpuwho.queue.submitted.detach import detach
from gpuwho.queue.submitted.journal import Journal
from gpuwho.queue.submitted.logs import write_to_log
from gpuwho.queue.submitted.pending import PendingLock
from gpuwho.queue.submitted.request import Request
from gpuwho.queue.submitted.runner import Runner
from gpuwho.queue.submitted.store import tidy
from gpuwho.queue.submitted.task import Grant, Submission
from gpuwho.queue.wrapper.run import Hooks

_PLACES = ("GPUWHO_CONFIG", "GPUWHO_IGNORE_FILE", "GPUWHO_RUNTIME_DIR", "GPUWHO_STATE_DIR")


def fix_places(options: GlobalOptions) -> None:
    """The runner leaves this folder, so relative paths must not depend on it."""
    os.environ.update({name: os.path.abspath(os.environ[name]) for name in _PLACES if os.environ.get(name)})
    options.given_state_dir = options.given_state_dir and os.path.abspath(options.given_state_dir)
    options.ignore_file = options.ignore_file and os.path.abspath(options.ignore_file)


class _Background:
    """What the runner's process does."""

    def __init__(self, given_state_dir: str | None, journal: Journal, request: Request, lock: PendingLock) -> None:
        self._journal, self._request, self._lock = journal, request, lock
        self._options = options = GlobalOptions()
        options.given_state_dir, options.ignore = given_state_dir, request.ignore
        options.ignore_file, options.min_mem, options.no_ignore = (
            request.ignore_file,
            request.min_mem,
            request.no_ignore,
        )
        self._notices = None
        if request.destinations:
            from gpuwho.queue.notices import Notices

            self._notices = Notices(request.destinations, request.notify_on, warn)

    def work(self, on_queued: Callable[[], None]) -> None:
        options, journal = self._options, self._journal
        self._reader = reader = QueueReader(options.lenient_snapshotter(), options.rules)
        # Otherwise each forked wrapper would copy the pages that a collection touches.
        gc.freeze()
        submission = Submission(journal, self._request, options.state_dir, warn, self._hooks)
        Runner(reader, submission, self._lock, Dependencies(journal.plan, options.lookup()).awaited).run(on_queued)
        on_queued()
        if self._notices:
            # A delivery that fails is mentioned there.
            with contextlib.suppress(OSError):
                write_to_log(journal.plan.fill(self._request.log, journal.numbers[-1]))
            self._notices.ended(Submitted(journal.folder, journal.plan, reader.runtime_dir))
        tidy(journal.folder, reader.runtime_dir, reader.settings.queue_keep_s)

    def _hooks(self, grant: Grant) -> list[Hooks]:
        hooks: list[Hooks] = []
        if self._request.window is not None:
            from gpuwho.cli.run_window import RunWindow
            from gpuwho.history.windows.window_files import Marks

            state_dir, window_id = self._options.state_dir, self._request.window.replace("{i}", str(grant.number))
            try:
                if self._journal.attempts[grant.number].count > 1:
                    Marks(state_dir, warn).remove(grant.holder.uid, window_id)
                hooks.append(RunWindow(state_dir, window_id, grant.holder, self._reader.snapshotter, Messages()))
            except GpuwhoError as error:
                warn(f"the command runs without a job window: {error}")
        if self._notices and "start" in self._request.notify_on and self._journal.first_run == grant.holder.id:
            from gpuwho.queue.notices import NoticeHooks

            hooks.append(NoticeHooks(self._notices, tells_end=False))
        return hooks


def start_runner(options: GlobalOptions, journal: Journal, request: Request, lock: PendingLock) -> None:
    """Returns once `status` shows the submission."""
    try:
        warning = detach(journal.plan.job.id, _Background(options.given_state_dir, journal, request, lock).work)
    except OSError as error:
        warning = (
            f"job {journal.plan.job.id} is kept, but has no process ({error.strerror}): run `gpuwho rerun --waiting`"
        )
    finally:
        lock.let_go()
    if warning:
        warn(warning)
