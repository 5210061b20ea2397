"""`gpuwho report --bill`."""

from gpuwho.billing import sources
from gpuwho.billing.bill import COLUMNS, Accounts, Bill, whole_minutes
from gpuwho.billing.rates import Prices
from gpuwho.cli.columns import Cell, lay_out
from gpuwho.cli.options import Options
from gpuwho.cli.progress import Progress
from gpuwho.cli.sourcing import source_names
from gpuwho.cli.terminal import BOLD, CYAN, DIM, Style, warn, write, write_bytes
from gpuwho.errors import InputError
from gpuwho.history import Line
from gpuwho.history.times import format_moment
from gpuwho.jsonline import encode
from gpuwho.settings import load_settings
from gpuwho.text import inert


def _figures(row: Line) -> list[str]:
    return ["" if key not in row else "-" if row[key] is None else f"{row[key]:.2f}" for key in COLUMNS[3:]]


def _as_text(bill: Bill, style: Style) -> str:
    table: list[list[Cell]] = [[(column, BOLD) for column in COLUMNS]]
    for row in bill.rows:
        names: list[Cell] = [(row["user"] + "?" * bool(row["guessed_hours"]), CYAN), (row["server"], None)]
        table.append([*names, *((text, None) for text in (row["access"], *_figures(row)))])
    table.append([(text, BOLD) for text in ("total", "", "", *_figures(bill.totals()))])
    style.wrapping()
    window = f"from {format_moment(bill.since) if bill.since else 'the beginning'} to {format_moment(bill.until)}"
    lines = [*lay_out(table, "<<<>>>>>", style), ""] if bill.rows else ["no GPU use recorded"]
    footer = [f"{window}, at {bill.prices.describe()}", *bill.notes()]
    return "\n".join(lines + [style.paint(inert(line), DIM) for line in footer]) + "\n"


def print_bill(options: Options, since: float, until: float, now: float) -> None:
    if "by" in vars(options):
        raise InputError("a bill has a row for each user, server and access path, and takes no --by")
    edges, prices = whole_minutes(since, until, now), Prices(load_settings(), options.rate)
    with sources.opened(source_names(options), now, Progress().warn) as servers:
        bill = Accounts(servers, edges, prices).bill(*edges, options.user or ())
    if options.json:
        write(encode(bill.to_document()) + "\n")
    elif options.csv:
        write_bytes(bill.to_csv().encode())
        for note in bill.notes():
            warn(note)
    else:
        write(_as_text(bill, Style(options.no_color)))
