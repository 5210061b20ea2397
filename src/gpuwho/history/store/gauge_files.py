"""The gauge files: a line a minute, in a file a day. docs/formats.md describes them."""

import os
import re
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from gpuwho.devices.readings import COUNTERS, GAUGES
from gpuwho.history import Warn
from gpuwho.history.store.lines import parse_leniently, read_each_once
from gpuwho.history.store.records import Moment, Offset
from gpuwho.history.times import LATEST
from gpuwho.live.runtime.shared_folders import names_in

FOLDER = "gauges"

# A row is one card over a run of ticks. After these places come each gauge's minimum, mean and maximum.
UUID, INDEX, FIRST, LAST, UNTIL, XID_STATE, TOTAL_MIB, STAYS, PEAKS, FIRST_GAUGE = range(10)
FIRST_COUNTER = FIRST_GAUGE + 3 * len(GAUGES)
ROW_LENGTH = FIRST_COUNTER + len(COUNTERS)
Row = list[Any]

_NAME = re.compile(r"(\d{4}-\d\d-\d\d)\.jsonl(\.gz)?", re.ASCII)


class Gauges(msgspec.Struct, tag_field="ev", tag="gauges", gc=False):
    """One line: about a minute of every card."""

    v: Literal[1]
    t: Moment
    booted: Offset
    interval_s: int | float
    rows: list[Annotated[Row, msgspec.Meta(min_length=ROW_LENGTH)]]
    incidents: list[tuple[Moment, str, int | str]]
    boot: str | None = None
    driver: str | None = None

    def __post_init__(self) -> None:
        # A row is a list that may grow at its end, which no annotation can say.
        for row in self.rows:
            is_typed = type(row[UUID]) is str and type(row[STAYS]) is type(row[PEAKS]) is list
            if not (is_typed and 0 <= row[FIRST] <= row[LAST] <= row[UNTIL] <= LATEST):
                raise ValueError("a row's card, times or stays are wrong")

    def identity(self) -> object:
        return self.t, self.booted


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(min(max(moment, 0), LATEST)))


def file_name(moment: float) -> str:
    return f"{FOLDER}/{day_of(moment)}.jsonl"


def list_days(state_dir: str) -> list[tuple[str, str]]:
    """Each file's day and path, oldest first. If a day has both kinds, the plain one was begun later."""
    folder = os.path.join(state_dir, FOLDER)
    matches = sorted(filter(None, map(_NAME.fullmatch, names_in(folder))), key=lambda m: (m[1], not m[2]))
    return [(match[1], f"{folder}/{match[0]}") for match in matches]


def parse_line(text: str) -> Gauges | None:
    try:
        return msgspec.convert(parse_leniently(text.encode()), Gauges)
    except ValueError:
        return None


def read_lines(state_dir: str, since: float, until: float, in_progress: str, warn: Warn) -> Iterator[Gauges]:
    """The lines of these days, then the one that the checkpoint holds."""
    paths = [path for day, path in list_days(state_dir) if day_of(since) <= day <= day_of(until)]
    return read_each_once(paths, Gauges, parse_line(in_progress), warn)
