"""The queue's status as text."""

import time

from gpuwho.cli.render.columns import Cell, cells, heading_row, lay_out, wrapped_note
from gpuwho.cli.terminal import BOLD, CYAN, DIM, RED, YELLOW, Style
from gpuwho.text import cut, inert
from gpuwho.units import format_clock, format_size, format_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

# What a waiter's row says of each cause. The whole reason follows the table, once.
_WAITS_FOR = {
    "starting": "starting",
    "lanes": "a GPU",
    "order": "its turn",
    "gathering": "more GPUs",
    "memory": "memory",
    "outsider": "an outsider",
    "withheld": "the admin",
    "unknown": "the driver",
    "partitioned": "a whole GPU",
    "profile": "a slice",
    "paused": "a resume",
    "passed_over": "itself",
    "quota": "own jobs",
    "after": "a job",
    "at_once": "own tasks",
    "stranded": "a rerun",
    "trouble": "a repair",
    "parking": "a parking",
}
_NOTES_FOR_A_CAUSE = 3
_NAME_COLUMNS_AT_80 = 10


def _names(job: "Row", style: Style) -> list[Cell]:
    room = style.columns and _NAME_COLUMNS_AT_80 + max(style.columns - 80, 0) // 4
    label = job["name"] or ("" if job["label"] == job["user"] else job["label"])
    return [(job["id"], DIM), (cut(inert(job["user"]), room), CYAN), (cut(inert(label), room), None)]


def gpus_of(job: "Row", most: int | None = None) -> str:
    return job.get("slice") or ",".join(["?" if index is None else str(index) for index in job["gpus"][:most]])


def _running(job: "Row", style: Style) -> list[Cell]:
    clock = format_clock(job["held_s"]), RED if job["over_budget_s"] else None
    return [
        *_names(job, style),
        (gpus_of(job), None),
        clock,
        *cells(format_span(job["time_s"]) if job["time_s"] else "", job["cmd"]),
    ]


def _parked(job: "Row", style: Style) -> list[Cell]:
    return [*_names(job, style), *cells(gpus_of(job), str(job["parking"]["pid"]), job["cmd"])]


def _parking_note(job: "Row", now: int) -> Cell:
    from gpuwho.cli.render.parking import note

    return note(job["id"], job["id"], job["parking"], now)


def _running_notes(job: "Row", now: int) -> list[Cell]:
    notes: list[Cell] = []
    if job["parking"]:
        notes.append(_parking_note(job, now))
    elif job["refusal"]:
        notes.append((f"{job['id']} could not be parked: {job['refusal']}.", YELLOW))
    elif job["parkable_at"]:
        span = format_span(job["parkable_at"] - now)
        notes.append((f"{job['id']} has just come back, and is not parked again for {span}.", DIM))
    if job["over_budget_s"]:
        notes.append((f"{job['id']} is {format_span(job['over_budget_s'])} over budget.", RED))
    if not (job["supervised"] or job["adopted"] or job["parking"]):
        notes.append((f"{job['id']} has no limits any more: its wrapper was killed.", YELLOW))
    if job["stopping"] and job["supervised"]:
        notes.append((f"{job['id']} is being stopped.", YELLOW))
    elif (survivors := job["survivors"]) is not None:
        named = ", ".join([f"{each['name']} (pid {each['pid']})" for each in survivors[:3]]) or "a process"
        more = f" and {len(survivors) - 3} more" * (len(survivors) > 3)
        cure = f"`gpuwho cancel {job['id']}` frees its GPUs"
        notes.append((f"{job['id']}: its command has ended, but left {named}{more} running. {cure}.", YELLOW))
    return notes


def _units(gpu: "Row") -> "list[Row]":
    """A card's slices, or else the card."""
    return [each | {"index": f"{gpu['index']}:{each['slot']}"} for each in gpu.get("slices") or ()] or [gpu]


def _card(gpu: "Row") -> list[Cell]:
    lanes = gpu["lanes"]
    return [
        (f"GPU {gpu['index']} {gpu.get('profile') or ''}".rstrip(), None),
        (f"{gpu['lanes_held']} of {lanes}", None),
        ("-" if gpu["util"] is None else f"{gpu['util']}%", None),
        (f"{format_size(gpu['mem_used'])}/{format_size(gpu['mem_total'])}", None),
        (f"{min(gpu['usage']['busy'] / (lanes or 1), 1):.0%} taken", DIM),
    ]


def _card_notes(gpu: "Row") -> list[Cell]:
    facts = [
        ("is failing: {}", gpu["failing"], RED),
        ("is drained {}", gpu["drained"], YELLOW),
        ("is unknown: {}", gpu["unknown"], YELLOW),
        ("is in use outside the queue, by {}", gpu["outsider"], YELLOW),
        ("is kept for job {}", gpu["kept_for"], None),
    ]
    return [(f"GPU {gpu['index']} {words.format(fact)}.", color) for words, fact, color in facts if fact]


def is_in_line(job: "Row") -> bool:
    return job["cause"] is not None


def waits_for(job: "Row") -> str:
    """A later version on another host may know more causes."""
    is_lent = job["uuids"] and job["cause"] != "starting" and not job["parking"]
    return "lent its GPU" if is_lent else _WAITS_FOR.get(job["cause"], str(job["cause"]))


def needs_of(job: "Row") -> str:
    if job["parking"]:
        return f"GPU {gpus_of(job)}"
    count, size = job["gpu_count"], job["vram"] and format_size(job["vram"]).replace(".0", "")
    needs = f"{count}x{size}" if count > 1 and size else f"{count} GPUs" if count > 1 else size or ""
    if (named := job.get("among_slices") or job["among"]) and not needs:
        needs = f"GPU {','.join(['?' if index is None else str(index) for index in named[:3]])}"
        needs += "…" * (len(named) > 3)
    return job.get("profile") or needs


def _waiting(job: "Row", now: int, style: Style) -> list[Cell]:
    job_class = "" if job["class"] == "normal" else job["class"]
    starts = format_span(max(job["starts_by"] - now, 1)) if job["starts_by"] and job["cause"] != "starting" else ""
    return [
        (str(job["place"] or "-"), DIM),
        *_names(job, style),
        (str(job["tasks"]) if job["id"] == job["sweep"] else "", None),
        *cells(
            job_class if (style.columns or 100) >= 100 else "", needs_of(job), format_span(job["waited_s"] or 0), starts
        ),
        (waits_for(job), YELLOW),
        (job["cmd"], None),
    ]


def _waiting_notes(jobs: "list[Row]") -> list[Cell]:
    reasons: dict[str, dict[str, None]] = {}
    for job in jobs:
        reasons.setdefault(waits_for(job), {})[job["why"]] = None
    notes = [f"{short}: {why}." for short, whys in reasons.items() for why in list(whys)[:_NOTES_FOR_A_CAUSE]]
    notes += ["A lane is room for one job on a GPU."] * any(" lane" in note for note in notes)
    notes += ["within: by when it will have started, if no other job comes before it."] * any(
        job["starts_by"] and job["cause"] != "starting" for job in jobs
    )
    if len({job["class"] for job in jobs}) > 1:
        notes.append("Jobs go by --class first, so one that came later can be ahead.")
    return cells(*notes, color=DIM)


def _section(title: str, headings: str, rows: list[list[Cell]], notes: list[Cell], style: Style) -> list[str]:
    if not rows:
        return []
    heading, alignment = heading_row(headings, rows)
    table = lay_out([heading, *rows], alignment, style, "  ")
    return [style.paint(title, BOLD), *table, *[line for note in notes for line in wrapped_note(note, style)]]


def as_text(status: "Row", style: Style, only_own: bool = False) -> str:
    lines = []
    if status["paused"]:
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(status["paused_at"]))
        lines.append(style.paint(inert(f"The queue is paused by {status['paused_by']}, since {since}."), RED))
    if not status["jobs"]:
        lines.append("Nothing of yours is queued." if only_own else "Nothing is queued.")
    running = [job for job in status["jobs"] if job["state"] == "running"]
    parked = [job for job in status["jobs"] if job["state"] == "parked" and job["parking"]]
    waiting, now = list(filter(is_in_line, status["jobs"])), status["t"]
    gpus = [unit for gpu in status["gpus"] for unit in _units(gpu)]
    rows = [_running(job, style) for job in running]
    notes = [note for job in running for note in _running_notes(job, now)]
    lines += _section("Running", "id|user|label|GPUs|>time|>limit|command", rows, notes, style)
    rows, notes = [_parked(job, style) for job in parked], [_parking_note(job, now) for job in parked]
    lines += _section("Parked", "id|user|label|GPU|>pid|command", rows, notes, style)
    rows, notes = list(map(_card, gpus)), [note for gpu in gpus for note in _card_notes(gpu)]
    lines += _section("Cards", "|>jobs|>load|>memory|>past hour", rows, notes, style)
    rows = [_waiting(job, now, style) for job in waiting]
    headings = ">#|id|user|label|>tasks|class|>needs|>waited|>within|waits for|command"
    lines += _section(f"Waiting: {len(waiting)}, the next first", headings, rows, _waiting_notes(waiting), style)
    return "\n".join(lines) + "\n"
