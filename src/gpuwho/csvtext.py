"""Writes CSV, quoting any cell that a spreadsheet would run as a formula."""

import csv
import io
from collections.abc import Iterable

from gpuwho.text import inert

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")  # noqa: RUF001


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet begins a new cell after each one.
    pieces = inert(value).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(_FORMULA_SIGNS) else piece for piece in pieces)


def encode(rows: Iterable[Iterable[object]]) -> str:
    """A line for each row."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()
