"""The ways in which a report can group its rows."""

from collections.abc import Callable
from typing import Any

from gpuwho.history import Line

_INTERPRETERS = ("python", "torchrun", "bash", "sh", "julia", "Rscript", "node")


def _text(who: Line, key: str, default: str | None) -> str | None:
    value = who.get(key)
    return value if value and type(value) is str else default


def owner_of(who: Line) -> str:
    owner = who.get("owner") or who.get("user")
    if owner and type(owner) is str:
        return owner
    uid = who.get("uid")
    return str(uid) if type(uid) is int and uid >= 0 else "unknown"


def command_name(command: str) -> str:
    """The program, and for an interpreter its script or module: `python` alone would say nothing."""
    program, *arguments = [word.rpartition("/")[2] for word in command.split()] or ["unknown"]
    if program.rstrip("0123456789.") not in _INTERPRETERS:
        return program
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word == "-c":
            break
        is_flags_value = before in ("-W", "-X") or (before.startswith("-") and before.endswith("o"))
        if not word.startswith("-") and not is_flags_value and not word.isdigit():
            return f"{program} {word}"
    return program


def _job(who: Line) -> tuple[Any, ...]:
    if job := _text(who, "job", None):
        return job, None, owner_of(who), None
    # Outside Slurm a job is a process. The start time, which no column shows, tells reused pids apart.
    return None, who.get("pid"), owner_of(who), command_name(_text(who, "cmd", "") or ""), who.get("pst")


# The columns that name a row, and the function that gives their values. Days are told apart by period.
GROUPINGS: dict[str, tuple[tuple[str, ...], Callable[[Line], Any]]] = {
    "user": (("user",), owner_of),
    "job": (("job", "pid", "user", "command"), _job),
    "gpu": (("gpu",), lambda who: who.get("gpu")),
    "day": (("day",), lambda _: None),
    "access": (("access",), lambda who: _text(who, "access", "unknown")),
    "command": (("command",), lambda who: command_name(_text(who, "cmd", "") or "")),
}
