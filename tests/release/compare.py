"""What "later releases only add" means for an answer."""

import json
import math

# Words for people. They may be reworded, but text stays text and null stays null.
PROSE = {"reason", "why", "evidence", "found", "advice", "text", "message", "unknown", "outsider"}
# Lists that may gain items anywhere.
UNORDERED = {"findings", "metrics"}


def differences(released, now, path="", key=None):
    """A line for each thing in `released` that `now` has lost or changed."""
    if isinstance(released, dict) and isinstance(now, dict):
        for name, value in released.items():
            if name in now:
                yield from differences(value, now[name], f"{path}.{name}", name)
            else:
                yield f"{path}.{name} is missing"
    elif isinstance(released, list) and isinstance(now, list):
        yield from _list_differences(released, now, path, key)
    elif not _same(released, now, key):
        yield f"{path} was {json.dumps(released):.200}, and is {json.dumps(now):.200}"


def _list_differences(released, now, path, key):
    if key == "notes":
        if len(now) < len(released) or not all(isinstance(note, str) for note in now):
            yield f"{path} were {released}, and are {now}"
    elif key in UNORDERED:
        for item in released:
            if all(any(differences(item, candidate)) for candidate in now):
                yield f"{path} has nothing like {json.dumps(item)}"
    elif len(released) != len(now):
        yield f"{path} had {len(released)} items, and has {len(now)}: {json.dumps(now):.600}"
    else:
        for number, (before, after) in enumerate(zip(released, now, strict=True)):
            yield from differences(before, after[: len(before)] if key == "csv" else after, f"{path}[{number}]")


def _same(released, now, key):
    if key in PROSE and isinstance(released, str):
        return isinstance(now, str) and bool(now) >= bool(released)
    if {type(released), type(now)} <= {int, float}:
        # Only what adding floats in another order can change.
        return math.isclose(released, now, rel_tol=1e-14, abs_tol=1e-9)
    return type(released) is type(now) and released == now
