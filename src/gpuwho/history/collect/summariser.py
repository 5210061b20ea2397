"""When and how the collector has the history summed: into summaries, and into the queue's recent use.

That can take seconds and much memory, so a tick never does it.
"""

import contextlib
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from gpuwho import places
from gpuwho.errors import GpuwhoError
from gpuwho.history.store.lines import quietly
from gpuwho.live.runtime.recent_use import NAME, publish_recent_use
from gpuwho.settings import salvage_settings

if TYPE_CHECKING:
    from subprocess import Popen

# It looks at a quarter past each hour: a finished month has been compressed by then.
_EVERY_S, _OFFSET_S = 3600, 900
_RECENT_USE_EVERY_S = 300
# A timer starts no tick while the last one runs.
_ONE_SHOT_PATIENCE_S = 20.0
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import keep_slowly; keep_slowly(sys.argv[1])"


def _keep(state_dir: str, patience_s: float) -> None:
    from gpuwho.history.summaries.summarised_folder import SummarisedFolder

    # What is wrong with the history is for the ticks and the reports to say.
    with contextlib.suppress(OSError, GpuwhoError):
        SummarisedFolder(state_dir, time.time(), quietly).keep_summaries(patience_s)
        if salvage_settings()[0].queue_order == "use":
            from gpuwho.history.query.recent_use import recent_use

            now = time.time()
            publish_recent_use(places.runtime_dir(), recent_use(SummarisedFolder(state_dir, now, quietly), now))


def keep_slowly(state_dir: str) -> None:
    """What the resident collector's child runs."""
    with contextlib.suppress(OSError):
        os.nice(19)
    # Ctrl-C reaches this process too, and should print no traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _keep(state_dir, float("inf"))


class Summariser:
    def __init__(self, state_dir: str) -> None:
        self._state_dir, self._is_due, self._wanted_recent_use = state_dir, False, False
        self._child: Popen[bytes] | None = None

    def note_tick(self, before: float | None, now: float, wants_recent_use: bool) -> None:
        every_s = _RECENT_USE_EVERY_S if wants_recent_use else _EVERY_S
        if before is not None and (before - _OFFSET_S) // every_s != (now - _OFFSET_S) // every_s:
            self._is_due = True
        # After a boot, and when the setting is turned on.
        if wants_recent_use and not self._wanted_recent_use and not os.path.exists(f"{places.runtime_dir()}/{NAME}"):
            self._is_due = True
        self._wanted_recent_use = wants_recent_use

    def run_if_due(self) -> None:
        """For a single tick, once it has let go of its locks."""
        if self._is_due:
            _keep(self._state_dir, _ONE_SHOT_PATIENCE_S)

    def start_if_due(self) -> None:
        if self._child and self._child.poll() is not None:
            self._child = None
        if self._is_due and not self._child:
            from subprocess import DEVNULL, Popen

            self._is_due = False
            command = [sys.executable, "-I", "-B", "-c", _PROGRAM, self._state_dir, *sys.path]
            self._child = Popen(command, stdin=DEVNULL, stdout=DEVNULL)

    def stop(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
