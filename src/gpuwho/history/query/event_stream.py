"""The event log as a stream: each start and end once, across months, compression and pruning."""

import os
from collections.abc import Iterator

from gpuwho.history import Line, Warn
from gpuwho.history.store.event_files import Joiner
from gpuwho.history.store.lines import LineReader, open_if_present
from gpuwho.history.store.months import CARRIED_NAME, EVENTS, MonthFile, list_files, month_of

# An event, and the line that says whose it is: an end in 0.1.2's form names nobody, but its start does.
Entry = tuple[Line, Line]


class EventStream:
    """Keeps its files open, so that lines written just before a prune are still read."""

    def __init__(self, state_dir: str, since: float, warn: Warn) -> None:
        self._state_dir, self._since, self._warn = state_dir, since, warn
        self._joiner = Joiner()
        self._readers: dict[str, LineReader] = {}
        self._months_read: set[str] = set()
        # Not to be listed, but they name the owners of jobs whose starts were pruned.
        for _ in self._joiner.read(f"{state_dir}/{CARRIED_NAME}", warn) if os.path.isdir(state_dir) else ():
            pass

    def read(self, following: bool = False) -> Iterator[list[Entry]]:
        """What has not been read yet. When `following`, an unfinished last line is left for the next call."""
        # Listed before the open files are read, so that an old month is finished before a new one begins.
        files = [file for file in list_files(self._state_dir, EVENTS) if file.month >= month_of(self._since)]
        for path, reader in sorted(self._readers.items()):
            superseded = _is_superseded(reader)
            yield from self._drain(reader, following and not superseded)
            if superseded:
                self._readers.pop(path).close()
        for file in files:
            if file.path not in self._readers and (file.plain or file.month not in self._months_read):
                yield from self._begin(file, following)

    def _begin(self, file: MonthFile, following: bool) -> Iterator[list[Entry]]:
        if file.month not in self._months_read:
            self._joiner.begin_month()
        self._months_read.add(file.month)
        if reader := open_if_present(file.path, self._warn):
            may_grow = following and not reader.path.endswith(".gz")
            yield from self._drain(reader, may_grow)
            if may_grow:
                self._readers[file.path] = reader
            else:
                reader.close()

    def _drain(self, reader: LineReader, growing: bool) -> Iterator[list[Entry]]:
        for batch in reader.batches(growing):
            events: list[Line] = []
            pairs = self._joiner.feed(batch, reader, events)
            starts = {id(end): start for start, end in pairs if start and "user" not in end}
            self._joiner.startless.clear()
            yield [(event, starts.get(id(event), event)) for event in events if event["t"] >= int(self._since)]


def _is_superseded(reader: LineReader) -> bool:
    """Whether the file was deleted, replaced or cut short. If it is read again, the joiner drops the repeats."""
    try:
        return not os.path.samestat(os.stat(reader.path), reader.status) or reader.shrank()
    except FileNotFoundError:
        return True
