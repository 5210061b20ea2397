"""List the processes that hold a GPU and do no work, and the cost.

Only the resident collector can know, and a process whose utilization is unknown is never called idle.
"""

from decimal import Decimal

from gpuwho.alerts.idle_holds import IdleHold, idle_holds, unknowns
from gpuwho.billing.rates import Prices
from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, json_flag
from gpuwho.cli.render.columns import Cell, cells, heading_row, lay_out
from gpuwho.cli.terminal import CYAN, DIM, YELLOW, Style, warn, write
from gpuwho.history import Line
from gpuwho.jsonline import encode
from gpuwho.live.model import Snapshot
from gpuwho.live.runtime.heartbeat import collector_status
from gpuwho.text import inert
from gpuwho.units import format_size, format_span

_NO_COLLECTOR = "cannot tell what is idle: no resident collector is running (`gpuwho collect --follow`)"


class Options(GlobalOptions):
    least: float | None = flag("--for", "idle for at least this long (default: 30m)", type="seconds")
    gpu: list[int | str] | None = gpu_flag("only on this GPU")
    user: list[str] | None = flag("-u --user", "only this owner's; repeatable", action="extend", type="users")
    json: bool = json_flag()


def _entry(hold: IdleHold) -> Line:
    card = {"gpu": hold.gpu["index"], "uuid": hold.gpu["uuid"], "model": hold.gpu["name"]}
    return card | hold.process | {"cost": None if hold.cost is None else float(hold.cost)}


def _row(hold: IdleHold) -> list[Cell]:
    process = hold.process
    return [
        (process["owner"] + "?" * process["guess"], CYAN),
        (str(hold.gpu["index"]), None),
        (str(process["pid"]), DIM),
        (format_size(process["mem"]), None),
        (format_span(process["idle_s"]), YELLOW),
        *cells("-" if hold.cost is None else f"{hold.cost:f}", process["cmd"]),
    ]


def _lines(holds: list[IdleHold], least_s: float, prices: Prices, style: Style) -> list[str]:
    if not holds:
        return [f"no process is known to have been idle for {format_span(least_s)}"]
    rows = list(map(_row, holds))
    headings, alignment = heading_row("owner|>GPU|>pid|>memory|>idle|>cost|command", rows)
    lines = lay_out([headings, *rows], alignment, style)
    if priced := [hold for hold in holds if hold.cost is not None]:
        size = format_size(sum(hold.process["mem"] or 0 for hold in priced))
        cost = inert(prices.money(sum((hold.cost for hold in priced if hold.cost), Decimal("0.00"))))
        at_least = "at least " * (len(priced) < len(holds))
        lines.append(f"{at_least}{size} is held idle, which has cost {at_least}{cost} so far")
    return lines


def _document(snapshot: Snapshot, users: list[str] | None) -> Line:
    if users:
        snapshot.keep_users(users)
    return snapshot.to_dict()


def main(options: Options) -> None:
    snapshotter, status = options.snapshotter().with_details(), collector_status()
    snapshot = _document(snapshotter.snapshot(options.gpu), options.user)
    least_s = snapshotter.settings.idle_after_s if options.least is None else options.least
    prices, is_watched = Prices(snapshotter.settings), status.is_up or options.simulated
    holds, unknown = idle_holds(snapshot, least_s, prices), len(list(unknowns(snapshot, status.cards)))
    if options.json:
        head = {"t": snapshot["t"], "for_s": least_s, "collector": is_watched, "currency": prices.currency or None}
        write(encode(head | {"procs": list(map(_entry, holds)), "unknown": unknown}) + "\n")
        if not is_watched:
            warn(_NO_COLLECTOR)
    elif not (is_watched or holds):
        write(f"{_NO_COLLECTOR}\n")
    else:
        lines = _lines(holds, least_s, prices, Style(options.no_color))
        note = f"(the utilization of {unknown} process{'es' * (unknown > 1)} is unknown)"
        write("\n".join(lines + [note] * bool(unknown)) + "\n")
