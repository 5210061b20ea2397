"""A parking in words. `parking` is what live/parked.py describes."""

from gpuwho.cli.render.columns import Cell
from gpuwho.cli.terminal import RED, YELLOW
from gpuwho.units import format_size, format_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]


def step_of(parking: "Row") -> str:
    """Such as "parking 40%"."""
    return str(parking["step"]) + ("" if parking["progress"] is None else f" {parking['progress']:.0%}")


def _what_happened(parking: "Row", now: float) -> str:
    """As the end of "job X …"."""
    size, by = format_size(parking["bytes"]), parking["by"] or "the queue"
    by += f" for job {parking['for']}" if parking.get("for") and not parking["by"] else ""
    moved = size if parking["progress"] is None else f"{parking['progress']:.0%} of {size}"
    if parking["step"] == "parking":
        return f"is being parked by {by}: {moved}"
    if parking["step"] == "returning":
        return f"is coming back to its GPU: {moved}"
    return f"was parked by {by} {format_span(max(now - parking['since'], 0))} ago, with {size} in host memory"


def _what_next(job_id: str, parking: "Row") -> Cell:
    """A sentence, or nothing for a move that is going well."""
    if parking["step"] == "failed":
        return f"It cannot come back: {parking['trouble']}. Only `gpuwho cancel {job_id}` is left.", RED
    if not parking["attended"]:
        trouble = f" ({parking['trouble']})" * bool(parking["trouble"])
        return f"Its parker is dead{trouble}: `gpuwho unpark {job_id}` finishes the move and brings it back.", RED
    if parking["trouble"]:
        return f"It stays frozen while the driver is asked again: {parking['trouble']}.", RED
    if parking["step"] != "parked":
        return "", YELLOW
    if parking["wants_back"]:
        return "It comes back by itself, in its turn.", YELLOW
    return f"`gpuwho unpark {job_id}` brings it back.", YELLOW


def note(subject: str, job_id: str, parking: "Row", now: float) -> Cell:
    advice, color = _what_next(job_id, parking)
    return f"{subject} {_what_happened(parking, now)}. {advice}".rstrip(), color
