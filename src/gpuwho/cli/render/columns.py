"""Lining text up in columns."""

from gpuwho.cli.terminal import DIM, Style
from gpuwho.text import cut, inert, width, without_paths

# A cell's text and its colour.
Cell = tuple[str, str | None]
_LONGEST_COMMAND = 30


def _fitted(text: str, columns: int, side: str) -> str:
    return cut(without_paths(text, columns) if side == "$" else text, columns)


def cells(*texts: str, color: str | None = None) -> list[Cell]:
    return [(text, color) for text in texts]


def heading_row(headings: str, rows: list[list[Cell]]) -> tuple[list[Cell], str]:
    """The row of headings, and the alignment for `lay_out`.

    `|` separates the headings, and one that starts with `>` is aligned to the right. An empty column is left out.
    """
    names = headings.split("|")
    titles = [name.lstrip(">") * any(row[place][0] for row in rows) for place, name in enumerate(names)]
    alignment = "".join([">" if name[:1] == ">" else "$" if name == "command" else "<" for name in names])
    return cells(*titles, color=DIM), alignment


def wrapped_note(note: Cell, style: Style) -> list[str]:
    """Notes are wrapped and never cut, as they hold the reasons. A command in backquotes stays on one line."""
    words, lines = list[str](), [" "]
    for word in inert(note[0]).split(" "):
        if words and words[-1].count("`") % 2 and len(words[-1]) < _LONGEST_COMMAND:
            words[-1] += f" {word}"
        else:
            words.append(word)
    for word in words:
        if style.columns and width(lines[-1]) + 1 + width(word) > style.columns and lines[-1].strip():
            lines.append("   ")
        lines[-1] += f" {word}"
    return [style.paint(line, note[1]) for line in lines]


def painted(style: Style, *pieces: Cell) -> str:
    """One line, cut to the terminal's width. The pieces must be escaped already."""
    line, room = "", style.columns or 0
    for text, color in pieces:
        if room <= 0:
            break
        size = width(text)
        line, room = line + style.paint(text if size <= room else cut(text, room), color), room - size
    return line


def lay_out(rows: list[list[Cell]], alignment: str, style: Style, indent: str = "") -> list[str]:
    """A line for each row, escaped and cut to the terminal's width.

    `alignment` has `<` or `>` for each column, or `$` for a command.
    """
    texts = [[text for text, _ in row] for row in rows]
    whole = "".join(map("".join, texts))
    if not whole.isprintable():
        texts = [list(map(inert, row)) for row in texts]
    sizes = [list(map(len if whole.isascii() else width, row)) for row in texts]
    widths, limit = list(map(max, zip(*sizes, strict=True))), style.columns
    lines = []
    for row, row_texts, row_sizes in zip(rows, texts, sizes, strict=True):
        line, used, gap = "", 0, len(indent)
        for (_, color), text, size, room, side in zip(row, row_texts, row_sizes, widths, alignment, strict=False):
            slack = room - size
            if side == ">":
                gap, slack = gap + slack, 0
            too_long = limit is not None and size > 0 and used + gap + size > limit
            if shown := _fitted(text, (limit or 0) - used - gap, side) if too_long else text:
                line += " " * gap + (style.paint(shown, color) if style.color else shown)
                used, gap = used + gap + size, 0
            if too_long:
                break
            gap += slack + (2 if room else 0)
        lines.append(line)
    return lines
