"""The monthly files of a state directory."""

import os
import re
import time
from datetime import datetime, timezone
from itertools import groupby
from typing import NamedTuple

from gpuwho.errors import InputError
from gpuwho.history.store import gauge_files
from gpuwho.history.times import LATEST
from gpuwho.live.runtime.shared_folders import MARKS, SPOOL, names_in
from gpuwho.units import format_file_size

EVENTS, USAGE = "events", "usage"
# Starts from pruned months, kept for the jobs that ran on past them.
CARRIED_NAME = "carried.jsonl"
# The longest that one tick's lines can reach back: an accounting record is dated by its own start.
RECENT_S = 32 * 86400

_NAME = re.compile(r"(events|usage)-(\d{4}-(?:0[1-9]|1[0-2]))\.jsonl(\.gz)?", re.ASCII)
_SPOOL_NAME = re.compile(r"(?:[a-z]+-)?(\d{4}-\d\d)\.", re.ASCII)


class MonthFile(NamedTuple):
    month: str
    plain: bool
    """A compressed file sorts first: if a month has both, the plain one was begun later."""
    kind: str
    path: str

    def size(self) -> int:
        try:
            return os.stat(self.path, follow_symlinks=self.kind not in (SPOOL, MARKS)).st_size
        except FileNotFoundError:
            return 0


def month_of(moment: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(min(max(moment, 0), LATEST)))


def month_start(month: str) -> int:
    return int(datetime(max(int(month[:4]), 1970), int(month[5:]), 1, tzinfo=timezone.utc).timestamp())


def month_end(month: str) -> int:
    following = month_of(month_start(month) + 31 * 86400)
    return month_start(following) if following > month else LATEST


def file_name(kind: str, moment: float) -> str:
    return f"{kind}-{month_of(moment)}.jsonl"


def list_files(state_dir: str, kind: str | None = None) -> list[MonthFile]:
    """Oldest first."""
    try:
        names = os.listdir(state_dir)
    except FileNotFoundError:
        raise InputError(f"{state_dir} does not exist: has `gpuwho collect` run yet? See also --state-dir") from None
    matches = [match for match in map(_NAME.fullmatch, names) if match and kind in (None, match[1])]
    return sorted(MonthFile(match[2], not match[3], match[1], f"{state_dir}/{match[0]}") for match in matches)


def list_prunable(state_dir: str) -> list[MonthFile]:
    """The monthly files, the days of gauges, and what users keep for each month."""
    found = list_files(state_dir)
    found += [MonthFile(day[:7], True, gauge_files.FOLDER, path) for day, path in gauge_files.list_days(state_dir)]
    for kind in (SPOOL, MARKS):
        folder = f"{state_dir}/{kind}"
        matches = filter(None, map(_SPOOL_NAME.match, names_in(folder)))
        found += [MonthFile(match[1], True, kind, f"{folder}/{match.string}") for match in matches]
    return sorted(found)


def by_month(files: list[MonthFile]) -> list[tuple[str, list[MonthFile]]]:
    return [(month, list(group)) for month, group in groupby(files, lambda file: file.month)]


def log_size(state_dir: str) -> int:
    """The event log's bytes on disk."""
    return sum(file.size() for file in list_files(state_dir, EVENTS))


def oversize_warning(size_bytes: int, limit_bytes: int) -> str:
    size, limit = format_file_size(size_bytes), format_file_size(limit_bytes)
    return f"the event log is {size}, over the {limit} limit; `gpuwho prune` deletes old months"
