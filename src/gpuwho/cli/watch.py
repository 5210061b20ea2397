"""`gpuwho --watch`: repeated snapshots, redrawn on a terminal or appended to a pipe."""

import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable
from contextlib import closing, suppress

from gpuwho.cli import terminal
from gpuwho.cli.commands.snapshot import Options
from gpuwho.cli.render.columns import lay_out
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.errors import DriverError
from gpuwho.text import width

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The alternate screen, with the cursor hidden.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_LONGEST_SLEEP_S = 3600.0


def _visible_width(line: str) -> int:
    plain, *colored = line.split("\x1b[")
    return width(plain + "".join([piece.partition("m")[2] for piece in colored]))


def _without_least_needed(lines: list[str], count: int) -> list[str]:
    """Drops that many lines: first "(idle)", then the last of the cards with the most, and a card's own only then."""
    depths, depth = [], 0.0
    for line in lines:
        depth = depth + 1 if line.startswith(" ") else 0
        depths.append(float("inf") if depth and "(idle)" in line and _visible_width(line) < 9 else depth)
    dropped = set(sorted(range(len(lines)), key=lambda number: (depths[number], number))[-count:])
    return [line for number, line in enumerate(lines) if number not in dropped]


class _Stream:
    """Appends each frame, for a pipe or a file."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._last_error = ""

    def show(self, lines: list[str]) -> None:
        self._last_error = ""
        terminal.write("\n".join(lines) + self._separator)

    def show_error(self, message: str) -> None:
        if message != self._last_error:
            terminal.warn(message)
        self._last_error = message

    def sleep(self, seconds: float) -> None:
        terminal.sleep_while_read(seconds)

    def close(self) -> None:
        pass


class _Screen:
    """Each frame overwrites the last in a single write. Clearing the screen first would flicker."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.signal(signal.SIGTSTP, self._suspend)
        self._enter()

    def _enter(self) -> None:
        """Keys are read only in the foreground, as touching the terminal's modes would stop a background job."""
        self._modes: list[Any] | None = None
        with suppress(OSError, termios.error):
            if os.tcgetpgrp(0) == os.getpgrp():
                self._modes = termios.tcgetattr(0)
                tty.setcbreak(0)
        terminal.write(_ENTER)

    def _suspend(self, *_: object) -> None:
        self.close()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._suspend)
        self._enter()

    def _line(self, text: str, color: str) -> list[str]:
        return lay_out([[(text, color)]], "<", terminal.Style(self._options.no_color))

    def show(self, lines: list[str]) -> None:
        title = f"{os.uname().nodename}  {time.strftime('%H:%M:%S')}  every {self._options.watch:g} s"
        columns, height = terminal.size() or (80, 24)
        if (excess := len(lines) + 1 - height) > 0:
            lines, title = _without_least_needed(lines, excess), f"({excess} more line{'s' * (excess > 1)})  {title}"
        lines = self._line(f"SIMULATED  {title}" if self._options.simulated else title, terminal.DIM) + lines
        # On a full line the cursor stays on the last character, which erasing to the line's end would delete.
        frame = "\r\n".join([line + "\x1b[K" * (_visible_width(line) < columns) for line in lines])
        terminal.write(f"\x1b[H{frame}" + "\r\n\x1b[J" * (len(lines) < height))

    def show_error(self, message: str) -> None:
        self.show(self._line(message, terminal.RED))

    def sleep(self, seconds: float) -> None:
        for descriptor in select.select([self._woken, *[0] * bool(self._modes)], [], [], seconds)[0]:
            typed = os.read(descriptor, 256)
            if descriptor == 0 and (b"q" in typed.lower() or not typed):
                raise KeyboardInterrupt

    def close(self) -> None:
        if self._modes:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
        terminal.write(_LEAVE)


def watch(take_frame: Callable[[], list[str]], interval_s: float, options: Options) -> None:
    """Runs until interrupted. A driver that fails after its first answer is reported and waited for."""
    stop_like_interrupt()
    due = time.monotonic()
    first = take_frame()
    on_screen = terminal.is_screen() and not options.json
    output = _Screen(options) if on_screen else _Stream("\n" if options.json else "\n\n")
    with closing(output), suppress(KeyboardInterrupt):
        output.show(first)
        while True:
            now = time.monotonic()
            if due <= now:
                due += interval_s * ((now - due) // interval_s + 1)
            output.sleep(min(due - now, _LONGEST_SLEEP_S))
            try:
                output.show(take_frame())
            except DriverError as error:
                output.show_error(str(error))
