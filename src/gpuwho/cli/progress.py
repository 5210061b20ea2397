"""Progress and warnings on stderr, for commands that take long."""

import time

from gpuwho.cli.terminal import is_screen, warn_once, write_stderr

_FIRST_SHOWN_AFTER_S = 0.5
_REDRAWN_EVERY_S = 0.1
_BAR_COLUMNS = 24


class Progress:
    """A progress bar, shown only on a terminal and only after half a second."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _FIRST_SHOWN_AFTER_S if is_screen(2) else float("inf")
        self._showing = False

    def show(self, share: float, doing: str = "reading history") -> None:
        if time.monotonic() >= self._due:
            self._due, self._showing = time.monotonic() + _REDRAWN_EVERY_S, True
            write_stderr(f"\r{doing} [{'#' * int(share * _BAR_COLUMNS):<{_BAR_COLUMNS}}] {share:4.0%}")

    def warn(self, message: str) -> None:
        self.close()
        warn_once(message)

    def close(self) -> None:
        """Erases the bar. The next `show` draws it again."""
        if self._showing:
            write_stderr("\r\x1b[K")
        self._showing = False
