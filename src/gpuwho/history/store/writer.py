"""Writing to the state directory, in an order that survives being killed at any point."""

import gzip
import os
import shutil
from collections.abc import Iterable

from gpuwho import files
from gpuwho.history import Line
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import STATE_NAME, Checkpoint, serialise
from gpuwho.history.store.lines import encode_record, open_plain
from gpuwho.history.store.months import EVENTS, RECENT_S, USAGE, file_name, list_files, month_of
from gpuwho.history.store.records import Gap, Minute
from gpuwho.live.runtime.shared_folders import create_spool

_TAIL_SIZE = 1 << 16


def create_folders(state_dir: str) -> None:
    files.make_folder(f"{state_dir}/{gauge_files.FOLDER}")
    if os.geteuid() == 0:
        create_spool(state_dir)


def _append(path: str, content: bytes) -> None:
    """All of `content` reaches the disk, on a line of its own, or none of it stays."""
    descriptor, status = files.open_regular(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
    try:
        if not status.st_size:
            # Reports need no root, whatever the umask.
            if status.st_uid == os.geteuid():
                os.fchmod(descriptor, 0o644)
            files.sync_folder(os.path.dirname(path))
        elif os.pread(descriptor, 1, status.st_size - 1) != b"\n":
            content = b"\n" + content
        files.write_all(descriptor, content)
        os.fsync(descriptor)
    except OSError as error:
        os.ftruncate(descriptor, status.st_size)
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def _torn_off(path: str, size_then: int, last_lines: str) -> bytes:
    """Those of the last lines that are no longer whole in a file that has shrunk."""
    written = last_lines.encode()
    try:
        with open_plain(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size >= size_then:
                return b""
            file.seek(max(size - len(written) - 1, 0))
            remaining = set(file.read().splitlines())
    except FileNotFoundError:
        return b""
    return b"".join(line + b"\n" for line in written.splitlines() if line not in remaining)


def _last_line(path: str, size: int) -> str:
    """Nothing if it is unfinished or very long."""
    with open_plain(path) as file:
        file.seek(max(size - _TAIL_SIZE, 0))
        tail = file.read(_TAIL_SIZE)
    before, _, line = tail[:-1].rpartition(b"\n")
    return line.decode(errors="replace") + "\n" if tail.endswith(b"\n") and (before or size <= _TAIL_SIZE) else ""


class Store:
    """Holds lines back while the disk is full or the lock is taken. Use it only under the write lock."""

    def __init__(self, state_dir: str) -> None:
        self._state_dir = state_dir
        self._waiting: dict[str, bytearray] = {}
        self._compressed_before = ""

    def add(self, events: Iterable[Line] = (), usage: Iterable[Minute | Gap] = ()) -> None:
        for event in events:
            self._hold(file_name(EVENTS, event["t"]), encode_record(event))
        for line in usage:
            self._hold(file_name(USAGE, line.until if isinstance(line, Gap) else line.t), encode_record(line))

    def add_gauges(self, lines: list[Line]) -> None:
        for line in lines:
            self._hold(gauge_files.file_name(line["t"]), encode_record(line))

    def _hold(self, name: str, line: bytes) -> None:
        self._waiting.setdefault(name, bytearray()).extend(line)

    def commit(self, checkpoint: Checkpoint) -> None:
        """Events, then gauges and usage, then the checkpoint that reflects them."""
        for name, last_lines in checkpoint.last_lines.items():
            path = f"{self._state_dir}/{os.path.basename(name)}"
            if lost := _torn_off(path, checkpoint.sizes.get(name, 0), last_lines):
                _append(path, lost)
        for name in sorted(self._waiting):
            _append(f"{self._state_dir}/{name}", bytes(self._waiting[name]))
            checkpoint.last_lines[name] = self._waiting.pop(name).decode()
            checkpoint.sizes[name] = os.stat(f"{self._state_dir}/{name}").st_size

        first_recent = month_of((checkpoint.observed_until or 0) - RECENT_S)
        recent = [file for file in list_files(self._state_dir) if file.month >= first_recent]
        sizes = {os.path.basename(file.path): file.size() for file in recent}
        for name, size in sizes.items():
            # Someone else added to it: a collector that was killed, or 0.1.2.
            if size != checkpoint.sizes.get(name) and not name.endswith(".gz"):
                checkpoint.last_lines[name] = _last_line(f"{self._state_dir}/{name}", size)
        checkpoint.sizes = sizes
        checkpoint.last_lines = {
            name: lines for name, lines in checkpoint.last_lines.items() if name in checkpoint.sizes
        }
        files.replace(f"{self._state_dir}/{STATE_NAME}", serialise(checkpoint), durable=True)

    def compress_finished_months(self, now: float) -> None:
        """Usage, and days of gauges: the event log stays as 0.1.2 left it to its administrator."""
        for file in list_files(self._state_dir, USAGE):
            if file.plain and file.month < month_of(now - 600) and not os.path.islink(file.path):
                _compress(file.path)
        if (today := gauge_files.day_of(now - 600)) != self._compressed_before:
            for day, path in gauge_files.list_days(self._state_dir):
                if day < today and not path.endswith(".gz") and not os.path.islink(path):
                    _compress(path)
            self._compressed_before = today


def _compress(path: str) -> None:
    """Until the plain file is gone both exist, and readers count each line once."""
    draft = f"{path}.gz.new"
    files.remove(draft)
    try:
        with open(draft, "xb") as packed, open_plain(path) as plain:
            os.fchmod(packed.fileno(), 0o644)
            if os.path.exists(f"{path}.gz"):
                with open_plain(f"{path}.gz") as earlier:
                    shutil.copyfileobj(earlier, packed)
            with gzip.GzipFile("", "wb", 6, packed) as stream:
                shutil.copyfileobj(plain, stream)
                stream.write(b"\n" * (os.pread(plain.fileno(), 1, max(plain.tell() - 1, 0)) != b"\n"))
            packed.flush()
            os.fsync(packed.fileno())
        os.replace(draft, f"{path}.gz")
    finally:
        files.remove(draft)
    files.sync_folder(os.path.dirname(path))
    os.unlink(path)
