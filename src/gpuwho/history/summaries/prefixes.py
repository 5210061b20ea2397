"""The part of a log file that a summary was made from, and whether the file still begins with it."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BufferedReader
from typing import Any

from msgspec import Struct

from gpuwho.history import Warn
from gpuwho.history.store.lines import LogReader, Place, Progress, open_plain

# Stands for the file's path in a warning, since the directory can be named in many ways.
_PATH = "\0"
_BLOCK_SIZE = 1 << 18


class Prefix(Struct):
    name: str
    inode: int
    """So that a summary which came along with a copy, and has thereby got a new owner, is not believed."""
    mode: int
    size: int
    changed_ns: int | None
    """The file's ctime, which nobody can set. None if it was so recent that a further change might have kept it."""
    checksum: int
    is_compressed: bool
    end: Place = Place()
    """After its last whole line."""
    warnings: list[str] = []

    def status_in(self, path: str) -> os.stat_result | None:
        """The file's status, if it begins with this prefix."""
        try:
            with open_plain(path) as file:
                status = os.fstat(file.fileno())
                if (os.path.basename(path), status.st_ino, status.st_mode) != (self.name, self.inode, self.mode):
                    return None
                if self.is_untouched(status):
                    return status
                fits = status.st_size == self.size if self.is_compressed else status.st_size >= self.size
                return status if fits and _checksum(file, self.size) == self.checksum else None
        except OSError:
            return None

    def is_untouched(self, status: os.stat_result) -> bool:
        return (status.st_size, status.st_ctime_ns) == (self.size, self.changed_ns)

    def repeat_warnings(self, path: str, warn: Warn) -> None:
        for message in self.warnings:
            warn(message.replace(_PATH, path, 1))


def _checksum(file: BufferedReader, size: int) -> int:
    checksum = 0
    for offset in range(0, size, _BLOCK_SIZE):
        checksum = zlib.crc32(file.read(min(_BLOCK_SIZE, size - offset)), checksum)
    return checksum


def _measure(reader: LogReader[Any]) -> Prefix:
    """All that the file has now. Take it before reading, so that any change from here on shows."""
    path, status = reader.path, reader.status
    # Some file systems keep only whole seconds, or even ones.
    is_recent = time.time_ns() - status.st_ctime_ns < (50_000_000 if status.st_ctime_ns % 10**9 else 3 * 10**9)
    with open_plain(path) as file:
        checksum = _checksum(file, status.st_size)
    facts = status.st_ino, status.st_mode, status.st_size, None if is_recent else status.st_ctime_ns
    return Prefix(os.path.basename(path), *facts, checksum, reader.is_compressed)


@contextmanager
def reading(path: str, kind: Any, progress: Progress) -> Iterator[tuple[Prefix, Iterator[tuple[Place, list[Any]]]]]:
    """The file's prefix, which is complete once its batches have been read. Each comes with where it begins."""
    warnings: dict[str, None] = {}

    def note(message: str) -> None:
        warnings[message.replace(path, _PATH, 1) if message.startswith(f"{path}:") else message] = None

    def batches() -> Iterator[tuple[Place, list[Any]]]:
        for batch in reader.batches(growing=not reader.is_compressed):
            yield prefix.end, batch
            prefix.end = reader.place()
        prefix.warnings = list(warnings)

    with closing(LogReader[Any](path, kind, note, progress=progress)) as reader:
        prefix = _measure(reader)
        reader.limit = reader.limit if reader.is_compressed else prefix.size
        yield prefix, batches()
