"""`gpuwho status`."""

from __future__ import annotations

import time

from gpuwho import places
from gpuwho.cli.columns import Cell, lay_out
from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import BOLD, CYAN, DIM, RED, YELLOW, Style, warn, write
from gpuwho.queue import job_log, wakeup
from gpuwho.queue.state import OFFER_LIFE_S, QueueReader, QueueState
from gpuwho.queue.status import RECENT_S, describe
from gpuwho.text import cut, inert
from gpuwho.units import format_clock, format_size, format_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

# A waiter's reason comes after its command, and must not be pushed off the screen by it.
_COMMAND_COLUMNS = 32
_PATIENCE_S = 5.0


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


def _as_text(status: Row, style: Style) -> str:
    lines = []
    if status["paused"]:
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(status["paused_at"]))
        lines.append(style.paint(inert(f"The queue is paused by {status['paused_by']}, since {since}."), RED))
    if not status["jobs"]:
        lines.append("Nothing is queued.")
    running = [_running(job) for job in status["jobs"] if job["state"] == "running"]
    waiting = [_waiting(job, bool(style.columns)) for job in status["jobs"] if job["state"] == "waiting"]
    for title, rows, alignment in (
        ("Running", running, "<<<<><<"),
        ("Cards", list(map(_card, status["gpus"])), "<>>><<"),
    ):
        lines += [style.paint(title, BOLD), *lay_out(rows, alignment, style, "  ")] if rows else []
    style.columns = None  # a reason is worth a wrapped line
    lines += [style.paint("Waiting", BOLD), *lay_out(waiting, "<<<><<", style, "  ")] if waiting else []
    return "\n".join(lines) + "\n"


def _look(reader: QueueReader) -> QueueState:
    state = reader.read_queue()
    for job in list(state.waiters):
        unanswered_s = wakeup.unanswered_for(reader.runtime_dir, job)
        if unanswered_s is None:
            state.waiters.remove(job)
        elif unanswered_s >= OFFER_LIFE_S:
            state.passed_over.add(job.id)
    reader.read_cards(state, min(reader.snapshotter.patience_s(), _PATIENCE_S))
    return state


def main(options: Options) -> int:
    reader, now = QueueReader(snapshotter_for(options)), time.time()
    if options.simulated:
        from gpuwho.demo.queue import staged_state

        state = staged_state(reader, now)
    else:
        state = _look(reader)
    if state.driver_error:
        warn(str(state.driver_error))
    holds = job_log.holds_in(list(job_log.read_since(options.state_dir or places.state_dir(), now - RECENT_S)))
    status = describe(state, state.verdicts(reader.settings.queue_aging_s), holds, now)
    if options.json:
        from gpuwho.jsonline import encode

        write(encode(status) + "\n")
    else:
        write(_as_text(status, Style(options.no_color)))
    return 0
