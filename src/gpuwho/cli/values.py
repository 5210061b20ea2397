"""The types of value that flags take."""

from collections.abc import Callable
from functools import partial

from gpuwho.errors import InputError
from gpuwho.units import is_digits, parse_gpus, parse_rate, parse_seconds, parse_size


def _interval(text: str) -> float:
    if (seconds := parse_seconds(text)) < 0.001:
        raise InputError(f"{text!r} is too short: the least is 0.001 seconds")
    return seconds


def _count(text: str, least: int = 0, most: int | None = None, most_name: str = "the most") -> int:
    if not is_digits(text):
        raise InputError(f"{text!r} is not a whole number")
    if int(text) < least:
        raise InputError(f"it must be at least {least}")
    if most is not None and int(text) > most:
        raise InputError(f"{most_name} is {most}")
    return int(text)


def _milliseconds(text: str) -> float:
    if not is_digits(text.replace(".", "", 1)):
        raise InputError(f"{text!r} is not a number of milliseconds")
    return float(text)


def _path(text: str) -> str:
    if not text:
        raise InputError("the path is empty")
    return text


# Each type's parser, and its placeholder in the help.
TYPES: dict[str, tuple[Callable[[str], object], str]] = {
    "size": (parse_size, "SIZE"),
    "seconds": (parse_seconds, "S"),
    "interval": (_interval, "S"),
    "milliseconds": (_milliseconds, "N"),
    "rate": (parse_rate, "R"),
    "gpu": (parse_gpus, "N"),
    "count": (_count, "N"),
    "positive": (partial(_count, least=1), "N"),
    "port": (partial(_count, most=65535, most_name="the highest port"), "N"),
    "days": (partial(_count, least=1, most=3660), "N"),
    "file": (_path, "FILE"),
    "dir": (_path, "DIR"),
    "source": (_path, "DIR|URL"),
    "rule": (str, "RULE"),
}
