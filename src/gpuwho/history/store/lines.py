"""Reading JSON lines, however the file was saved or damaged, in bounded memory."""

import errno
import gc
import gzip
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader
from typing import Any

import orjson

from gpuwho.history import FORMAT_VERSION, Line, Warn

LINE_LIMIT = 4 << 20
_CHUNK_SIZE = 1 << 16
_COMPLAINT_LIMIT = 1000
_BOM = b"\xef\xbb\xbf"

# Stands for a line that is blank, a comment, or named as broken already.
SKIPPED: Line = {}


@contextmanager
def collection_paused() -> Iterator[None]:
    """Reading makes no cycles, and the garbage collector would walk every parsed line."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def parse_leniently(text: bytes) -> Any:
    """Raises ValueError. Invalid UTF-8, which 0.1.2 copied from command lines, is replaced."""
    return orjson.loads(text.removeprefix(_BOM).decode(errors="replace"))


def open_plain(path: str) -> BufferedReader:
    """Follows a link, as people move old months to other disks, but does not wait on a FIFO or read a device."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a plain file", path)
    return open(descriptor, "rb")


class LineReader:
    """One file, from `offset` on. It can be asked again for what has been added since."""

    def __init__(self, path: str, warn: Warn, offset: int = 0, progress: Callable[[int], None] | None = None) -> None:
        self.path = path
        self._warn = warn
        self._progress = progress
        self._raw = open_plain(path)
        self.status = os.fstat(self._raw.fileno())
        head = self._raw.read(2)
        self._raw.seek(offset)
        self._stream: BufferedIOBase = gzip.GzipFile(fileobj=self._raw) if head == b"\x1f\x8b" else self._raw
        self._position = offset
        self._unfinished = b""
        self._too_long = False
        self._first_number = self._next_number = 1
        self._complaints = 0
        if head in (b"\xff\xfe", b"\xfe\xff"):
            warn(f"{path}: skipped, because it is UTF-16; save it as UTF-8")
            self._raw.seek(0, os.SEEK_END)

    def __enter__(self) -> "LineReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._raw.close()

    def shrank(self) -> bool:
        return os.fstat(self._raw.fileno()).st_size < self._position

    def complain(self, index: int, reason: str) -> None:
        """Name a line of the latest batch as broken."""
        self._complaints += 1
        if self._complaints <= _COMPLAINT_LIMIT:
            more = "; further broken lines of this file go unnamed" * (self._complaints == _COMPLAINT_LIMIT)
            self._warn(f"{self.path}:{self._first_number + index}: {reason}{more}")

    def reject(self, index: int, value: object, wanted: str) -> None:
        """Deal with a value of the latest batch that its reader could not use."""
        if value is SKIPPED:
            return
        if not isinstance(value, dict):
            self.complain(index, "not a JSON object")
        elif isinstance(value.get("v"), int) and value["v"] > FORMAT_VERSION:
            # Worded alike for every line and file, so that it is shown once.
            self._warn(f"skipped records of format version {value['v']}, which needs a newer gpuwho")
        else:
            self.complain(index, f"missing or wrong: {wanted}")

    def batches(self, growing: bool = False) -> Iterator[list[Any]]:
        """A value for each line; SKIPPED where there is none. `growing` leaves an unfinished last line for later."""
        while chunk := self._read_chunk():
            lines = (self._unfinished + chunk).split(b"\n")
            self._unfinished = lines.pop()
            if lines:
                yield self._parse(lines)
            if self._too_long or len(self._unfinished) > LINE_LIMIT:
                self._unfinished, self._too_long = b"", True
        if not growing and (self._unfinished or self._too_long):
            lines, self._unfinished = [self._unfinished], b""
            yield self._parse(lines)

    def _read_chunk(self) -> bytes:
        try:
            chunk = self._stream.read1(_CHUNK_SIZE)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._warn(f"{self.path}: truncated or damaged, so only its readable part is used ({error})")
            chunk = self._unfinished = b""
        position = self._raw.tell()
        if self._progress:
            self._progress(position - self._position)
        self._position = position
        return chunk

    def _parse(self, lines: list[bytes]) -> list[Any]:
        self._first_number, self._next_number = self._next_number, self._next_number + len(lines)
        if self._too_long or len(lines[0]) > LINE_LIMIT:
            self.complain(0, f"longer than the limit of {LINE_LIMIT >> 20} MiB")
            lines[0], self._too_long = b"", False
        try:
            return list(map(orjson.loads, lines))
        except ValueError:
            return [self._parse_one(index, line) for index, line in enumerate(lines)]

    def _parse_one(self, index: int, line: bytes) -> Any:
        # A crash of the machine can leave a run of NULs where the file had grown but was not yet written.
        line = line.removeprefix(_BOM).strip(b" \t\r\0")
        if not line or line.startswith(b"#"):
            return SKIPPED
        try:
            return parse_leniently(line)
        except ValueError:
            self.complain(index, "not valid JSON")
            return SKIPPED


def open_if_present(
    path: str, warn: Warn, offset: int = 0, progress: Callable[[int], None] | None = None
) -> LineReader | None:
    """Readers take no lock, so a file may have been compressed or pruned since it was listed."""
    for candidate in (path, f"{path}.gz")[: 1 if offset else 2]:
        try:
            return LineReader(candidate, warn, offset, progress)
        except FileNotFoundError:
            continue
    return None
