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
    if program.rstrip("0123456789.") not in _INTERPRETERS or arguments[:1] == ["-c"]:
        return program
    scripts = [word for word in arguments if word.endswith(".py") and not word.startswith("-")]
    return " ".join([program, *(scripts or [word for word in arguments if not word.startswith("-")])[:1]])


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
