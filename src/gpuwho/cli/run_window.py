"""`gpuwho run --job ID`: a job window around a queued command."""

import os

from gpuwho import places
from gpuwho.cli.lost_windows import close_lost
from gpuwho.cli.messages import Messages
from gpuwho.cli.queue_job import with_parkings
from gpuwho.cli.render import job as job_text
from gpuwho.cli.terminal import Style
from gpuwho.errors import GpuwhoError
from gpuwho.history.windows import start_stop
from gpuwho.history.windows.summary import summarise_window
from gpuwho.history.windows.window_files import Marks, Window, digest
from gpuwho.live.runtime.job import Job
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue.wrapper.run import Hooks


class RunWindow(Hooks):
    def __init__(self, state_dir: str, job_id: str, job: Job, snapshotter: Snapshotter, messages: Messages) -> None:
        """Refuses a bad id at once, rather than after a long wait."""
        self._state_dir, self._job_id, self._snapshotter, self._messages = state_dir, job_id, snapshotter, messages
        self._marks = Marks(state_dir, messages.warn)
        self._window: Window | None = None
        close_lost(self._marks, state_dir, os.geteuid(), job_id)
        start_stop.check_unused(self._marks, job_id, os.geteuid())
        self._marks.check_writable()
        job.window = digest(job_id)

    def on_queued(self, job: Job) -> None:
        """With its own ticket written, so that of two that ask at once, the later is refused."""
        start_stop.check_unqueued(places.runtime_dir(), self._job_id, job.uid, job)

    def on_grant(self, job: Job) -> None:
        warn = self._messages.warn
        try:
            self._window = start_stop.start(self._marks, self._snapshotter, self._job_id, job.gpus, warn, run_as=job.id)
        except (GpuwhoError, OSError) as error:
            warn(f"the command runs without a job window: {error}")

    def on_end(self) -> None:
        if self._window:
            self._window = start_stop.stop_if_open(self._marks, self._snapshotter, self._window, self._messages.warn)

    def on_left(self) -> None:
        """Prints the summary on stderr, and only warns of a failure: stdout and the exit code are the job's."""
        if self._window and (stop := self._window.stop):
            try:
                window = with_parkings(self._window, self._state_dir)
                summary = summarise_window(self._state_dir, window, lambda _: stop, self._messages.warn)
                self._messages.write(job_text.summary(summary, False, Style(no_color=True)))
            except (GpuwhoError, OSError) as error:
                self._messages.warn(f"cannot summarise job {self._job_id!r}: {error}")
        self._messages.flush()
