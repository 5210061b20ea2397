"""The one reader of the logs: typed records from JSON lines, however saved or damaged, in bounded memory."""

import errno
import gc
import gzip
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from io import BufferedIOBase, BufferedReader
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar, get_args

import msgspec
import orjson

from gpuwho.history import FORMAT_VERSION, Line, Warn
from gpuwho.history.store.records import DESCRIPTIVE_KEYS

LINE_LIMIT = 4 << 20
_CHUNK_SIZE = 1 << 16
_SKIP_SIZE = 1 << 20
_COMPLAINT_LIMIT = 1000
_BOM = b"\xef\xbb\xbf"

Record = TypeVar("Record")
# Is told how many more bytes of a file have been read.
Progress = Callable[[int], None]


def quietly(_: object) -> None:
    """In place of `warn` or `progress`."""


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


def encode_record(record: Line | msgspec.Struct) -> bytes:
    return orjson.dumps({"v": FORMAT_VERSION} | msgspec.to_builtins(record)) + b"\n"


def open_plain(path: str) -> BufferedReader:
    """Follows a link, as people move old months to other disks, but does not wait on a FIFO or read a device."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a plain file", path)
    return open(descriptor, "rb")


class Place(NamedTuple):
    """The start of a line, and what a reader must know to carry on from there."""

    offset: int = 0
    """In a compressed file, of the text."""
    line_count: int = 0
    complaints: int = 0


class LogReader(Generic[Record]):
    """One file's records of the type `kind`, from `offset` on. It can be asked again for what has been added since."""

    def __init__(self, path: str, kind: Any, warn: Warn, offset: int = 0, progress: Progress = quietly) -> None:
        self.path, self._kind, self._warn, self._progress = path, kind, warn, progress
        self._tags = [each.__struct_config__.tag for each in get_args(kind) or [kind]]
        self._raw = open_plain(path)
        self.status = os.fstat(self._raw.fileno())
        head = self._raw.read(2)
        self._raw.seek(offset)
        self._stream: BufferedIOBase = gzip.GzipFile(fileobj=self._raw) if head == b"\x1f\x8b" else self._raw
        self.is_compressed = self._stream is not self._raw
        self.limit = sys.maxsize
        """No text is read beyond this offset."""
        self._position = self._text_read = self._line_start = offset
        self._unfinished = b""
        self._too_long = False
        self._line_count = self._complaints = 0
        self._decode = msgspec.json.Decoder(kind).decode
        self.as_written: list[Line] = []
        """The latest `verbatim` batch, with all the keys that the file gave it."""
        self._is_utf16 = head in (b"\xff\xfe", b"\xfe\xff")
        if self._is_utf16:
            warn(f"{path}: skipped, because it is UTF-16; save it as UTF-8")
            self._raw.seek(0, os.SEEK_END)

    def close(self) -> None:
        self._raw.close()

    def shrank(self) -> bool:
        return os.fstat(self._raw.fileno()).st_size < self._position

    def place(self) -> Place:
        """Where the next batch begins."""
        return Place(self._line_start, self._line_count, self._complaints)

    def seek(self, place: Place) -> None:
        """Compressed text has to be unpacked up to there."""
        if self._is_utf16:
            return
        if not self.is_compressed or place.offset < self._text_read:
            self._text_read = self._stream.seek(0 if self.is_compressed else place.offset)
        while self._text_read < place.offset and self._read_chunk(min(place.offset - self._text_read, _SKIP_SIZE)):
            pass
        self._line_start, self._line_count, self._complaints = place
        self._unfinished, self._too_long = b"", False

    def batches(self, growing: bool = False, containing: bytes = b"", verbatim: bool = False) -> Iterator[list[Record]]:
        """`growing` leaves an unfinished last line for later. `containing` spares parsing the lines that lack it."""
        while chunk := self._read_chunk(min(self.limit - self._text_read, _CHUNK_SIZE)):
            *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
            self._line_start = self._text_read - len(self._unfinished) if lines else self._line_start
            if lines := [line for line in lines if containing in line] if containing else lines:
                yield self._parse(lines, verbatim)
            if self._too_long or len(self._unfinished) > LINE_LIMIT:
                self._unfinished, self._too_long = b"", True
        if not growing and (self._unfinished or self._too_long):
            lines, self._unfinished = [self._unfinished], b""
            yield self._parse(lines, verbatim)

    def _read_chunk(self, size: int) -> bytes:
        try:
            chunk = self._stream.read1(size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._warn(f"{self.path}: truncated or damaged, so only its readable part is used ({error})")
            chunk = self._unfinished = b""
        position = self._raw.tell()
        self._progress(position - self._position)
        self._position, self._text_read = position, self._text_read + len(chunk)
        return chunk

    def _complain(self, number: int, reason: str) -> None:
        self._complaints += 1
        if self._complaints <= _COMPLAINT_LIMIT:
            more = "; further broken lines of this file go unnamed" * (self._complaints == _COMPLAINT_LIMIT)
            self._warn(f"{self.path}:{number}: {reason}{more}")

    def _parse(self, lines: list[bytes], verbatim: bool) -> list[Record]:
        first_number, self._line_count = self._line_count + 1, self._line_count + len(lines)
        if self._too_long or len(lines[0]) > LINE_LIMIT:
            self._complain(first_number, f"longer than the limit of {LINE_LIMIT >> 20} MiB")
            lines[0], self._too_long = b"", False
        try:
            self.as_written = list(map(orjson.loads, lines)) if verbatim else []
            return list(map(self._decode, lines))
        except (ValueError, RecursionError):
            found = [pair for number, line in enumerate(lines, first_number) if (pair := self._parse_one(number, line))]
        self.as_written = [value for value, _ in found]
        return [record for _, record in found]

    def _parse_one(self, number: int, line: bytes) -> tuple[Line, Record] | None:
        # A crash of the machine can leave a run of NULs where the file had grown but was not yet written.
        line = line.removeprefix(_BOM).strip(b" \t\r\0")
        if not line or line.startswith(b"#"):
            return None
        try:
            value = parse_leniently(line)
            version = value.get("v", 1) if isinstance(value, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                # Worded alike for every line and file, so that it is shown once.
                self._warn(f"skipped records of format version {version}, which needs a newer gpuwho")
            # Other kinds of record are passed over, so that the format can grow.
            elif version != FORMAT_VERSION or value.get("ev", self._tags[0]) in self._tags:
                return value, _convert(value, self._kind)
        except msgspec.ValidationError as error:
            self._complain(number, f"missing or wrong: {error!s:.200}")
        except ValueError:
            self._complain(number, "not valid JSON")
        return None


def _convert(value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        wrong = str(error).rpartition("`$.")[2].removesuffix("`")
        if wrong not in DESCRIPTIVE_KEYS:
            raise
        return _convert({key: item for key, item in value.items() if key != wrong}, kind)


def open_log(path: str, kind: Any, warn: Warn, offset: int = 0, progress: Progress = quietly) -> LogReader[Any] | None:
    """Readers take no lock, so a file may have been compressed or pruned since it was listed."""
    for candidate in (path, f"{path}.gz")[: 1 if offset else 2]:
        try:
            return LogReader(candidate, kind, warn, offset, progress)
        except FileNotFoundError:
            continue
    return None


def read_log(
    path: str, kind: Any, warn: Warn, offset: int = 0, progress: Progress = quietly, containing: bytes = b""
) -> Iterator[list[Any]]:
    if reader := open_log(path, kind, warn, offset, progress):
        with closing(reader):
            yield from reader.batches(containing=containing)


def read_each_once(
    paths: Iterable[str], kind: Any, in_progress: Any, warn: Warn, progress: Progress = quietly, containing: bytes = b""
) -> Iterator[Any]:
    """The files' records, and last the checkpoint's record in progress. A crash or a race can repeat any of them.

    Read the checkpoint first: what it has handed on since is then in the files.
    """
    batches = (batch for path in paths for batch in read_log(path, kind, warn, 0, progress, containing))
    return each_once(chain(chain.from_iterable(batches), [in_progress] if in_progress else ()), set())


def each_once(records: Iterable[Any], seen: set[object]) -> Iterator[Any]:
    """Those whose identity has not been seen, which it then has."""
    for record in records:
        if (identity := record.identity()) not in seen:
            seen.add(identity)
            yield record
