"""`gpuwho run --job ID`: a job window around a queued command."""

import os

from gpuwho.cli.render import job as job_text
from gpuwho.cli.terminal import Style, warn, write_stderr
from gpuwho.errors import GpuwhoError
from gpuwho.history.windows import start_stop
from gpuwho.history.windows.summary import summarise_window
from gpuwho.history.windows.window_files import Marks, Window
from gpuwho.live.snapshot import Snapshotter


class RunWindow:
    def __init__(self, state_dir: str, job_id: str, snapshotter: Snapshotter) -> None:
        """Refuses a bad id at once, rather than after a long wait."""
        self._state_dir, self._job_id, self._snapshotter = state_dir, job_id, snapshotter
        self._marks = Marks(state_dir, warn)
        self._window: Window | None = None
        start_stop.check_unused(self._marks, job_id, os.geteuid())
        self._marks.check_writable()

    def open(self, uuids: tuple[str, ...]) -> None:
        self._window = start_stop.start(
            self._marks, self._snapshotter, self._job_id, uuids, warn, new_processes_only=True
        )

    def close(self) -> None:
        if self._window:
            self._window = start_stop.stop_if_open(self._marks, self._snapshotter, self._window, warn)

    def print_summary(self) -> None:
        """Prints on stderr and only warns of a failure, because stdout and the exit code belong to the job."""
        if self._window and (stop := self._window.stop):
            try:
                summary = summarise_window(self._state_dir, self._window, lambda _: stop, warn)
                write_stderr(job_text.summary(summary, False, Style(no_color=True)))
            except (GpuwhoError, OSError) as error:
                warn(f"cannot summarise job {self._job_id!r}: {error}")
