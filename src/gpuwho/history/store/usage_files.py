"""Reading the usage files."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

from gpuwho.history import Line, Warn
from gpuwho.history.collect.meter import entries_of, minute_identity
from gpuwho.history.store.lines import LineReader, open_if_present
from gpuwho.history.store.months import MonthFile
from gpuwho.history.times import LATEST

_LARGEST_MIB = 1e9
_NUMBERS = (int, float)
_OPTIONAL_NUMBERS = (int, float, type(None))


_shape = itemgetter("v", "ev", "from", "to", "boot", "booted", "id", "first_s", "held_s")


def _repeats_soundly(line: Any, shape: object) -> bool:
    """Most minutes have the stays and seconds of the one before, so only their time and memory need a look."""
    try:
        means, peaks, idles = line["mean_mib"], line["peak_mib"], line["idle_s"]
        sizes = sorted(means + peaks)
        return bool(
            _shape(line) == shape
            and 0 <= line["t"] <= LATEST
            and len(means) == len(peaks) == len(idles) == len(line["id"])
            and 0 <= sizes[0] <= sizes[-1] < _LARGEST_MIB
            and (idles.count(0) == len(idles) or 0 <= min(idles) <= max(idles) <= 61)
        )
    except (AttributeError, LookupError, TypeError):
        return False


def _is_sound(line: Any) -> bool:
    try:
        if line.get("v", 1) != 1 or not 0 <= line["t"] <= LATEST:
            return False
        if line["ev"] == "gap":
            return 0 <= line["since"] <= LATEST and type(line["reason"]) is str and type(line.get("gpu", 0)) is int
        for stay_id, first_s, held_s, mean_mib, peak_mib, idle_s in entries_of(line):
            if not (
                type(stay_id) is str
                and 0 <= first_s <= 60
                and 0 <= held_s <= 61
                and (mean_mib is None or 0 <= mean_mib < _LARGEST_MIB)
                and (peak_mib is None or 0 <= peak_mib < _LARGEST_MIB)
                and (idle_s is None or 0 <= idle_s <= 61)
            ):
                return False
        stamp = type(line.get("booted")) in _OPTIONAL_NUMBERS and type(line.get("boot") or "") is str
        return stamp and type(line["from"]) in _NUMBERS and 0 <= line["to"] <= 60
    except (AttributeError, KeyError, TypeError, ValueError):
        return False


def sound_lines(reader: LineReader) -> Iterator[Line]:
    """Minutes and gaps. Other kinds are skipped, so that the format can grow."""
    shape = None
    for batch in reader.batches():
        for index, line in enumerate(batch):
            if _repeats_soundly(line, shape):
                yield line
                continue
            if type(line) is dict and line.get("ev", "gap") not in ("minute", "gap") and line.get("v", 1) == 1:
                continue
            if _is_sound(line):
                shape = _shape(defaultdict(object, line)) if line["ev"] == "minute" else None
                yield line
            else:
                reader.reject(index, line, "a key of a usage record")


def _identity(line: Line) -> tuple[object, ...]:
    return minute_identity(line) if line["ev"] == "minute" else (line["t"], line["since"], line.get("gpu"))


def read_month(files: Iterable[MonthFile], warn: Warn, progress: Callable[[int], None] | None = None) -> Iterator[Line]:
    """One month's lines, each once: it can have both files, if compressing it was interrupted."""
    seen = set()
    for file in files:
        if reader := open_if_present(file.path, warn, progress=progress):
            with reader:
                for line in sound_lines(reader):
                    if (identity := _identity(line)) not in seen:
                        seen.add(identity)
                        yield line


def by_month(files: list[MonthFile]) -> list[tuple[str, list[MonthFile]]]:
    return [(month, list(group)) for month, group in itertools.groupby(files, lambda file: file.month)]
