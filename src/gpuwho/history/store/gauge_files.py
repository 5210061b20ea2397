"""The gauge files: a line a minute, in a file a day. docs/formats.md describes them."""

import os
import re
import time
from collections.abc import Iterator
from typing import Any

from gpuwho.devices.readings import COUNTERS, GAUGES
from gpuwho.history import Line, Warn
from gpuwho.history.store.lines import open_if_present, parse_leniently
from gpuwho.history.times import LATEST
from gpuwho.live.runtime.shared_folders import names_in

FOLDER = "gauges"

# A row is one card over a run of ticks. After these places come each gauge's minimum, mean and maximum.
UUID, INDEX, FIRST, LAST, UNTIL, XID_STATE, TOTAL_MIB, STAYS, PEAKS, FIRST_GAUGE = range(10)
FIRST_COUNTER = FIRST_GAUGE + 3 * len(GAUGES)
ROW_LENGTH = FIRST_COUNTER + len(COUNTERS)
Row = list[Any]

_NAME = re.compile(r"(\d{4}-\d\d-\d\d)\.jsonl(\.gz)?", re.ASCII)
_NUMBERS = (int, float)


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(min(max(moment, 0), LATEST)))


def file_name(moment: float) -> str:
    return f"{FOLDER}/{day_of(moment)}.jsonl"


def list_days(state_dir: str) -> list[tuple[str, str]]:
    """Each file's day and path, oldest first. If a day has both kinds, the plain one was begun later."""
    folder = os.path.join(state_dir, FOLDER)
    matches = sorted(filter(None, map(_NAME.fullmatch, names_in(folder))), key=lambda m: (m[1], not m[2]))
    return [(match[1], f"{folder}/{match[0]}") for match in matches]


def _is_sound(line: Any) -> bool:
    try:
        for row in line["rows"]:
            if not (
                len(row) >= ROW_LENGTH
                and type(row[UUID]) is str
                and 0 <= row[FIRST] <= row[LAST] <= row[UNTIL] <= LATEST
                and type(row[STAYS]) is type(row[PEAKS]) is list
            ):
                return False
        for t, uuid, what in line["incidents"]:
            if not (0 <= t <= LATEST and type(uuid) is str and type(what) in (int, str)):
                return False
        stamps = type(line["booted"]) in _NUMBERS and type(line["interval_s"]) in _NUMBERS
        return bool(stamps and line["v"] == 1 and 0 <= line["t"] <= LATEST)
    except (KeyError, TypeError, ValueError):
        return False


def _filed_lines(state_dir: str, since: float, until: float, warn: Warn) -> Iterator[Line]:
    first_day, last_day = day_of(since), day_of(until)
    for day, path in list_days(state_dir):
        if first_day <= day <= last_day and (reader := open_if_present(path, warn)):
            with reader:
                for batch in reader.batches():
                    for index, line in enumerate(batch):
                        if _is_sound(line):
                            yield line
                        elif type(line) is not dict or line.get("ev", "gauges") == "gauges":
                            reader.reject(index, line, "a key of a gauge record")


def read_lines(state_dir: str, since: float, until: float, in_progress: str, warn: Warn) -> Iterator[Line]:
    """The lines of these days, then the one that the state holds. Each comes once, though a crash can repeat one."""
    seen = set()
    for line in _filed_lines(state_dir, since, until, warn):
        if (identity := (line["t"], line["booted"])) not in seen:
            seen.add(identity)
            yield line
    if (latest := parse_line(in_progress)) and (latest["t"], latest["booted"]) not in seen:
        yield latest


def parse_line(text: str) -> Line | None:
    try:
        line = parse_leniently(text.encode())
    except ValueError:
        return None
    return line if _is_sound(line) else None
