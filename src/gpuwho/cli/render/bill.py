"""A bill as text."""

from gpuwho.billing.bill import COLUMNS, Bill
from gpuwho.cli.render.columns import cells, lay_out
from gpuwho.cli.terminal import BOLD, CYAN, DIM, Style
from gpuwho.history import Line
from gpuwho.history.times import format_moment
from gpuwho.text import inert


def _figures(row: Line) -> list[str]:
    return ["" if key not in row else "-" if row[key] is None else f"{row[key]:.2f}" for key in COLUMNS[3:]]


def as_text(bill: Bill, style: Style) -> str:
    table = [cells(*COLUMNS, color=BOLD)]
    for row in bill.rows:
        user = row["user"] + "?" * bool(row["guessed_hours"])
        table.append([(user, CYAN), *cells(row["server"], row["access"], *_figures(row))])
    table.append(cells("total", "", "", *_figures(bill.totals()), color=BOLD))
    style.wrapping()
    window = f"from {format_moment(bill.since) if bill.since else 'the beginning'} to {format_moment(bill.until)}"
    lines = [*lay_out(table, "<<<>>>>>", style), ""] if bill.rows else ["no GPU use recorded"]
    footer = [f"{window}, at {bill.prices.describe()}", *bill.notes()]
    return "\n".join(lines + [style.paint(inert(line), DIM) for line in footer]) + "\n"
