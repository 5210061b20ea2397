"""`gpuwho run --job ID`: a job window around a queued command."""

import os

from gpuwho.cli import job_text
from gpuwho.cli.terminal import Style, warn, write_stderr
from gpuwho.errors import GpuwhoError
from gpuwho.history.jobs import marking
from gpuwho.history.jobs.marks import Marks, Window
from gpuwho.history.jobs.summary import summarise_window
from gpuwho.live.observer import Observer


class RunWindow:
    def __init__(self, state_dir: str, job_id: str, observer: Observer) -> None:
        """Refuses a bad id at once, rather than after a long wait."""
        self._state_dir, self._job_id, self._observer = state_dir, job_id, observer
        self._marks = Marks(state_dir, warn)
        self._window: Window | None = None
        marking.check_unused(self._marks, job_id, os.geteuid())
        self._marks.check_writable()

    def open(self, uuids: tuple[str, ...]) -> None:
        self._window = marking.start(self._marks, self._observer, self._job_id, uuids, warn, new_processes_only=True)

    def close(self) -> None:
        if self._window:
            self._window = marking.stop_if_open(self._marks, self._observer, self._window, warn)

    def print_summary(self) -> None:
        """On stderr, as stdout is the command's. So is the exit code, whatever goes wrong here."""
        if self._window and (stop := self._window.stop):
            try:
                summary = summarise_window(self._state_dir, self._window, lambda _: stop, warn)
                write_stderr(job_text.summary(summary, False, Style(no_color=True)))
            except (GpuwhoError, OSError) as error:
                warn(f"cannot summarise job {self._job_id!r}: {error}")
