"""A state directory's summaries: those that still fit their logs, and making those that are missing."""

import gc
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from msgspec import MsgspecError, msgpack

from gpuwho.history.query.folder import Folder, byte_counter
from gpuwho.history.query.periods import midnight
from gpuwho.history.store import summary_files
from gpuwho.history.store.lines import Progress, collection_paused
from gpuwho.history.store.months import EVENTS, USAGE, MonthFile, list_files, month_end, month_start
from gpuwho.history.store.records import End, Start
from gpuwho.history.summaries.prefixes import Prefix
from gpuwho.history.summaries.records import VERSION, Summary, cards_by_index


class Covered(NamedTuple):
    """A log file, as it was found, and the part of it that a summary stands for."""

    path: str
    prefix: Prefix
    status: os.stat_result


class Entry(NamedTuple):
    summary: Summary
    logs: dict[str, Covered]
    """By kind."""


class Cache:
    def __init__(self, folder: Folder, now: float) -> None:
        self._folder, self._now, self._today = folder, now, midnight(date.fromtimestamp(now))
        self._may_write = summary_files.may_write(folder.state_dir)
        self._entries: dict[str, Entry | None] = {}
        self._files: dict[str, dict[str, MonthFile]] = {}
        for file in list_files(folder.state_dir):
            self._files.setdefault(file.month, {}).setdefault(file.kind, file)
        self.months = list(self._files)

    def get(self, month: str) -> Entry | None:
        if month not in self._entries:
            self._entries[month] = self._load(month)
        return self._entries[month]

    def _load(self, month: str) -> Entry | None:
        try:
            summary = msgpack.decode(summary_files.read(self._folder.state_dir, month) or b"", type=Summary)
        except (MsgspecError, ValueError):
            return None
        files, logs = self._files.get(month, {}), {}
        if summary.version != VERSION or summary.cards != cards_by_index(self._folder.devices):
            return None
        if summary.reassignments != self._folder.reassignments.between(month_start(month), month_end(month)):
            return None
        for kind, prefix in ((EVENTS, summary.events), (USAGE, summary.usage)):
            if prefix and kind in files and (status := prefix.status_in(files[kind].path)):
                logs[kind] = Covered(files[kind].path, prefix, status)
            elif prefix or kind in files:
                return None
        return Entry(summary, logs)

    def refuse(self, month: str) -> None:
        """The rest of the history contradicts it. A new one may fit, but that is tried only once a day."""
        if self._may_write and (entry := self._entries[month]) and entry.summary.made < self._today:
            summary_files.remove(self._folder.state_dir, month)
        self._entries[month] = None

    def _is_due(self, month: str) -> bool:
        """A month that still grows is summed anew each day."""
        if entry := self.get(month):
            is_untouched = all(log.prefix.is_untouched(log.status) for log in entry.logs.values())
            return not is_untouched and not self._today <= entry.summary.made <= self._now + 86400
        return month_start(month) < self._today

    def make_missing(
        self, first: str, last: str, progress: Callable[[float], None], deadline: float = float("inf")
    ) -> bool:
        """For these months and those between, if it may write, until that monotonic time. Whether it made any."""
        due = [month for month in self.months if self._may_write and first <= month <= last and self._is_due(month)]
        if not due:
            return False
        count = byte_counter((file for month in due for file in self._files[month].values()), progress)
        # The newest first: the end of a stay that runs on is then found among later months' few unsettled events.
        unsettled: dict[str, list[Start | End]] = {}
        for month in reversed(self.months[self.months.index(due[0]) :]):
            if month in due:
                with collection_paused():
                    self._make(month, unsettled, count)
                if not self._may_write or time.monotonic() > deadline:
                    break
            elif (entry := self.get(month)) and entry.summary.whole and EVENTS in entry.logs:
                unsettled[entry.logs[EVENTS].path] = entry.summary.whole.events
        unsettled.clear()
        # A full collection empties Python's free lists, whose few objects would pin a month's worth of memory.
        gc.collect()
        return True

    def _make(self, month: str, unsettled: dict[str, list[Start | End]], progress: Progress) -> None:
        """The summary is not kept in memory, which making the next one needs."""
        from gpuwho.history.summaries.maker import Maker  # most reports have no need of it

        maker = Maker(self._folder, month, self._now, unsettled)
        paths = {kind: file.path for kind, file in self._files[month].items()}
        # A log that cannot be read is for the report to name. A sum may be too large to store.
        with suppress(OSError, OverflowError):
            summary = maker.make(paths.get(EVENTS), paths.get(USAGE), progress)
            is_public = all(prefix.mode & stat.S_IROTH for prefix in (summary.events, summary.usage) if prefix)
            self._may_write = summary_files.write(self._folder.state_dir, month, msgpack.encode(summary), is_public)
            del self._entries[month]
