"""The kinds of value that flags take, as argparse wants them."""

from __future__ import annotations

from argparse import ArgumentTypeError

from gpuwho.errors import InputError
from gpuwho.units import is_digits, parse_rate, parse_seconds, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Value = TypeVar("Value")


def _checked(parse: Callable[[str], Value], text: str) -> Value:
    try:
        return parse(text)
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


def size(text: str) -> int:
    return _checked(parse_size, text)


def seconds(text: str) -> float:
    return _checked(parse_seconds, text)


def rate(text: str) -> str:
    return _checked(parse_rate, text)


def port(text: str) -> int:
    if count(text) > 65535:
        raise ArgumentTypeError("the highest port is 65535")
    return int(text)


def interval(text: str) -> float:
    value = seconds(text)
    if value < 0.001:
        raise ArgumentTypeError(f"{text!r} is too short: the least is 0.001 seconds")
    return value


def gpu_index(text: str) -> int:
    if not is_digits(text):
        raise ArgumentTypeError(f"{text!r} is not a GPU index: write 0, 1, 2 and so on, one to each flag")
    return int(text)


def count(text: str) -> int:
    if not is_digits(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive_count(text: str) -> int:
    if not count(text):
        raise ArgumentTypeError("it must be at least 1")
    return int(text)


def days(text: str) -> int:
    if positive_count(text) > 3660:
        raise ArgumentTypeError("the most is 3660")
    return int(text)


def milliseconds(text: str) -> float:
    if not is_digits(text.replace(".", "", 1)):
        raise ArgumentTypeError(f"{text!r} is not a number of milliseconds")
    return float(text)


def path(text: str) -> str:
    if not text:
        raise ArgumentTypeError("the path is empty")
    return text
