"""`gpuwho.job()`."""

import os
from collections.abc import Iterable
from typing import Any

from gpuwho import places
from gpuwho.errors import GpuwhoError
from gpuwho.history.windows import start_stop
from gpuwho.history.windows.window_files import Marks, Window, check_id
from gpuwho.live.api import gpu_names, warn
from gpuwho.live.ignore_rules import IgnoreRules
from gpuwho.live.runtime.shared_folders import create_where_entitled
from gpuwho.live.snapshot import Snapshotter
from gpuwho.settings import load_settings


class JobWindow:
    """A window over some GPUs, open for the length of a `with` block."""

    def __init__(self, job_id: str, names: list[int | str]) -> None:
        self.id = job_id
        self._names = names
        self._state_dir = places.state_dir()
        self._marks = Marks(self._state_dir, warn)
        self._snapshotter = Snapshotter(IgnoreRules([]), load_settings())
        self._window: Window | None = None

    def __enter__(self) -> "JobWindow":
        create_where_entitled(None)
        self._window = start_stop.start(self._marks, self._snapshotter, self.id, self._names, warn)
        self._pid = os.getpid()
        return self

    def __exit__(self, *_: object) -> None:
        # A forked worker that leaves the block has not ended the job.
        if self._window and os.getpid() == self._pid:
            self._window = start_stop.stop_if_open(self._marks, self._snapshotter, self._window, warn)

    def summary(self) -> dict[str, Any]:
        """What `gpuwho job show --json` prints: so far inside the block, and final after it."""
        from gpuwho.history.windows.summary import summarise_window

        if not self._window:
            raise GpuwhoError(f"job {self.id!r} has not been started: use it in a `with` statement")
        return summarise_window(
            self._state_dir, self._window, lambda uuids: start_stop.mark_now(self._snapshotter, uuids, warn), warn
        )


def job(id: str, gpus: int | str | Iterable[int | str] | None = None) -> JobWindow:  # noqa: A002
    """A context manager that does `gpuwho job start` and `job stop` around its block.

    `gpus` is as for `snapshot`. Without it the window covers those in CUDA_VISIBLE_DEVICES where that is unambiguous,
    else all. Raises InputError if the id is in use.
    """
    names = gpu_names(gpus) or []
    return JobWindow(check_id(id), names)
