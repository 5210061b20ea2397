"""The resident collector's latest snapshot, in the runtime directory. docs/formats.md describes both files."""

import posix
import time

from gpuwho import files, places
from gpuwho.live.runtime.shared_folders import IDLE
from gpuwho.procs.boot import read_boot_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuwho.live.model import Snapshot

SUMMARY_NAME = "prompt"
SUMMARY_VERSION = "1"
# In the order of the line. Shell functions in people's start-up files rely on it: add only at the end.
FIELDS = ("free", "busy", "unknown", "total", "util", "free_gpus")


def _boot_id() -> str:
    return read_boot_id("/proc") or "-"


def summarise(snapshot: "Snapshot") -> dict[str, str]:
    units = [unit for gpu in snapshot.gpus for unit in gpu.units]
    states = [unit.state for unit in units]
    utils = [gpu.util for gpu in snapshot.gpus if gpu.util is not None]
    return {
        **{state: str(states.count(state)) for state in ("free", "busy", "unknown")},
        "total": str(len(states)),
        "util": str(round(sum(utils) / len(utils))) if utils else "-",
        "free_gpus": ",".join([unit.label for unit in units if unit.state == "free"]) or "-",
    }


def redacted(document: "dict[str, Any]", redact: "Callable[[str], str]") -> "dict[str, Any]":
    for gpu in document["gpus"]:
        for process in gpu["procs"] + gpu.get("parked", []):
            process["cmd"] = redact(process["cmd"])
    return document


def is_unreadable(gpu: "dict[str, Any]") -> bool:
    """Whether the driver could not read this card of a snapshot's JSON."""
    return bool(gpu["state"] == "unknown" and gpu["reason"].startswith("cannot be read"))


def publish(snapshot: "Snapshot", life_s: float, redact: "Callable[[str], str]") -> None:
    from gpuwho.jsonline import encode

    folder = places.runtime_dir()
    files.make_folder(folder)
    # Seconds since boot: all shells can read them without a fork, and stepping the clock does not move them.
    expires = int(time.clock_gettime(time.CLOCK_BOOTTIME) + life_s)
    summary = summarise(snapshot)
    line = " ".join([SUMMARY_VERSION, _boot_id(), str(expires), *[summary[field] for field in FIELDS]])
    files.replace(f"{folder}/{SUMMARY_NAME}", f"{line}\n".encode())

    document = {"v": 1, "expires": int(snapshot.t + life_s), **redacted(snapshot.to_dict(), redact)}
    files.replace(f"{folder}/snapshot.json", f"{encode(document)}\n".encode())


def withdraw() -> None:
    for name in (SUMMARY_NAME, "snapshot.json", IDLE):
        files.remove(f"{places.runtime_dir()}/{name}")


def _read(name: str, size_limit: int) -> bytes | None:
    folder = places.runtime_dir()
    try:
        return files.read_trusted(f"{folder}/{name}", size_limit, posix.stat(folder).st_uid)
    except OSError:
        return None


def read_summary() -> dict[str, str] | None:
    """The published summary, if it is current."""
    words = (_read(SUMMARY_NAME, 65536) or b"").decode(errors="replace").split()
    if len(words) < 3 + len(FIELDS) or words[:2] != [SUMMARY_VERSION, _boot_id()]:
        return None
    expires, values = words[2], words[3 : 3 + len(FIELDS)]
    if expires.strip("0123456789") or len(expires) > 20 or "".join(values).strip("0123456789,:-"):
        return None
    return dict(zip(FIELDS, values, strict=True)) if time.clock_gettime(time.CLOCK_BOOTTIME) < int(expires) else None


def read_snapshot() -> "dict[str, Any] | None":
    """The published snapshot as its JSON has it, if it is current."""
    import orjson

    if not read_summary():
        return None
    try:
        document: dict[str, Any] = orjson.loads(_read("snapshot.json", 64 << 20) or b"")
    except ValueError:
        return None
    return document if isinstance(document, dict) and document.get("v") == 1 else None
