"""Writing to stdout and stderr: unbuffered, so that a full disk or a closed pipe is noticed at once."""

import posix
import sys

from gpuwho.errors import GpuwhoError
from gpuwho.places import variable
from gpuwho.text import inert

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # The width of a process's stdout, or None for a file or a pipe; and how to read its variables.
    Terminal = tuple[int | None, Callable[[str], str | None]]

_USUAL_SIZE = 80, 24
BOLD, DIM, REVERSE = "1", "2", "7"
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = "31", "32", "33", "34", "35", "36"

_warned: set[str] = set()


def _encoded(text: str) -> bytes:
    return text.encode(getattr(sys.__stdout__, "encoding", "utf-8"), "replace")


def _write_all(descriptor: int, content: bytes) -> None:
    data = memoryview(content)
    while data:
        try:
            data = data[posix.write(descriptor, data) :]
        except BlockingIOError:
            from select import select

            select([], [descriptor], [])


def write(text: str) -> None:
    write_bytes(_encoded(text))


def write_bytes(content: bytes) -> None:
    if sys.__stdout__ is None:
        # Descriptor 1 was closed at start-up, so by now it may be a file that gpuwho opened.
        raise GpuwhoError("cannot write the output: stdout is closed")
    try:
        _write_all(1, content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GpuwhoError(f"cannot write the output: {error.strerror}") from None


def sleep_while_read(seconds: float) -> None:
    """Sleep, but raise BrokenPipeError as soon as nobody is reading stdout any more."""
    from select import poll

    poller = poll()
    poller.register(1, 0)  # asking for no event still reports an error or a hang-up
    if poller.poll(seconds * 1000):
        raise BrokenPipeError


def write_stderr(text: str) -> None:
    try:
        if sys.__stderr__ is not None:
            _write_all(2, _encoded(text))
    except OSError:
        pass  # stderr is where this error would be reported


def warn(message: str) -> None:
    write_stderr(f"gpuwho: {inert(message)}\n")


def warn_once(message: str) -> None:
    if message not in _warned and len(_warned) < 10_000:  # `serve` runs for months
        _warned.add(message)
        warn(message)


def is_screen(descriptor: int = 1) -> bool:
    """Whether this is a terminal that understands escape sequences."""
    return posix.isatty(descriptor) and variable("TERM") != "dumb"


def size() -> tuple[int, int] | None:
    """The columns and lines of stdout, if it is a terminal."""
    try:
        columns, lines = posix.get_terminal_size(1)
    except OSError:
        return None
    return columns or _USUAL_SIZE[0], lines or _USUAL_SIZE[1]


class Style:
    """How stdout is to look: with colour or without, and how wide."""

    def __init__(self, no_color: bool, terminal: "Terminal | None" = None) -> None:
        """`terminal` is that of another process, for which the output is."""
        columns, read_variable = terminal or ((size() or (None,))[0], variable)
        self.columns = None if columns is None else columns or _USUAL_SIZE[0]
        self.color = not (no_color or columns is None or read_variable("NO_COLOR") or read_variable("TERM") == "dumb")

    def wrapping(self) -> "Style":
        """Lifts the width limit, so that a narrow terminal wraps long lines and no figure is cut off."""
        self.columns = None
        return self

    def paint(self, text: str, color: str | None) -> str:
        return f"\x1b[{color}m{text}\x1b[0m" if self.color and color and text else text
