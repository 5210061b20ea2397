"""The queue's status as text."""

from __future__ import annotations

import time

from gpuwho.cli.render.columns import Cell, lay_out
from gpuwho.cli.terminal import BOLD, CYAN, DIM, RED, YELLOW, Style
from gpuwho.text import cut, inert
from gpuwho.units import format_clock, format_size, format_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

# A waiter's reason comes after its command, and must not be pushed off the screen by it.
_COMMAND_COLUMNS = 32


def _running(job: Row) -> list[Cell]:
    over_s, gpus = job["over_budget_s"], ",".join(["?" if index is None else str(index) for index in job["gpus"]])
    return [
        *((job["id"], DIM), (job["user"], CYAN), (job["label"], None), (f"GPU {gpus}", None)),
        (format_clock(job["held_s"]), None),
        (f"{format_span(over_s)} over budget" if over_s else "", RED),
        (job["cmd"], None),
    ]


def _card(gpu: Row) -> list[Cell]:
    trouble = gpu["unknown"] and f"unknown: {gpu['unknown']}"
    return [
        (f"GPU {gpu['index']}", None),
        (f"{gpu['lanes_held']}/{gpu['lanes']} lanes", None),
        ("-" if gpu["util"] is None else f"{gpu['util']}% busy", None),
        (f"{format_size(gpu['mem_used'])}/{format_size(gpu['mem_total'])}", None),
        (f"held {gpu['usage']['busy']:.0%} of the past hour", DIM),
        (trouble or (f"outside the queue: {gpu['outsider']}" if gpu["outsider"] else ""), YELLOW),
    ]


def _waiting(job: Row, narrow: bool) -> list[Cell]:
    return [
        *((job["id"], DIM), (job["class"], None), (job["label"], CYAN), (format_clock(job["waited_s"]), None)),
        (cut(inert(job["cmd"]), _COMMAND_COLUMNS if narrow else None), None),
        (job["why"], YELLOW),
    ]


def _section(title: str, rows: list[list[Cell]], alignment: str, style: Style) -> list[str]:
    return [style.paint(title, BOLD), *lay_out(rows, alignment, style, "  ")] if rows else []


def as_text(status: Row, style: Style) -> str:
    lines = []
    if status["paused"]:
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(status["paused_at"]))
        lines.append(style.paint(inert(f"The queue is paused by {status['paused_by']}, since {since}."), RED))
    if not status["jobs"]:
        lines.append("Nothing is queued.")
    running = [_running(job) for job in status["jobs"] if job["state"] == "running"]
    waiting = [_waiting(job, bool(style.columns)) for job in status["jobs"] if job["state"] == "waiting"]
    lines += _section("Running", running, "<<<<><<", style)
    lines += _section("Cards", list(map(_card, status["gpus"])), "<>>><<", style)
    # The line wraps rather than cut off why a job waits.
    lines += _section("Waiting", waiting, "<<<><<", style.wrapping())
    return "\n".join(lines) + "\n"
