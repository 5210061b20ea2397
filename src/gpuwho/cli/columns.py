"""Lining text up in columns."""

from gpuwho.cli.terminal import Style
from gpuwho.text import cut, inert, width

# A cell's text and its colour.
Cell = tuple[str, str | None]


def lay_out(rows: list[list[Cell]], alignment: str, style: Style, indent: str = "") -> list[str]:
    """A line for each row, inert and no wider than the terminal. `alignment` has `<` or `>` for each column."""
    texts = [[inert(text) for text, _ in row] for row in rows]
    widths = [max([width(text) for text in column]) for column in zip(*texts, strict=True)]
    lines = []
    for row, row_texts in zip(rows, texts, strict=True):
        line, used, gap = "", 0, len(indent)
        for text, (_, color), column_width, side in zip(row_texts, row, widths, alignment, strict=False):
            slack = column_width - width(text)
            if side == ">":
                gap, slack = gap + slack, 0
            shown = cut(text, None if style.columns is None else style.columns - used - gap)
            if shown:
                line += " " * gap + style.paint(shown, color)
                used, gap = used + gap + width(shown), 0
            if shown != text:
                break
            gap += slack + (2 if column_width else 0)
        lines.append(line)
    return lines
