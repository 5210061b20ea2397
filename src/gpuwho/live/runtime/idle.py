"""For how long each process has done no work on its card, as the resident collector publishes it."""

import posix
import time

from gpuwho import files, kvlines
from gpuwho.live.model import Gpu
from gpuwho.live.runtime.shared_folders import IDLE

_SIZE_LIMIT = 1 << 20

# A card's id, a pid and its start ticks.
Holder = tuple[str | None, int, int | None]

_latest: tuple[bytes, float, dict[Holder, int]] = (b"", 0.0, {})


def publish_idle(runtime_dir: str, seconds: dict[Holder, float], life_s: float) -> None:
    if not seconds:
        files.remove(f"{runtime_dir}/{IDLE}")
        return
    lines: list[dict[str, object]] = [{"v": 1, "expires": time.clock_gettime(time.CLOCK_BOOTTIME) + life_s}]
    lines += [{"gpu": gpu, "pid": pid, "ticks": ticks, "idle_s": int(s)} for (gpu, pid, ticks), s in seconds.items()]
    files.replace(f"{runtime_dir}/{IDLE}", b"".join(map(kvlines.encode, lines)))


def _read(runtime_dir: str) -> dict[Holder, int]:
    global _latest
    try:
        content = files.read_trusted(f"{runtime_dir}/{IDLE}", _SIZE_LIMIT, posix.stat(runtime_dir).st_uid) or b""
        if content != _latest[0]:
            head, *lines = kvlines.decode(content)
            seconds: dict[Holder, int] = {(n["gpu"], int(n["pid"]), int(n["ticks"])): int(n["idle_s"]) for n in lines}
            _latest = content, float(head["expires"]), seconds
    except (OSError, KeyError, ValueError):
        return {}
    _, expires, seconds = _latest
    return seconds if time.clock_gettime(time.CLOCK_BOOTTIME) < expires else {}


def mark_idle(gpus: list[Gpu], runtime_dir: str) -> None:
    seconds = _read(runtime_dir)
    for gpu in gpus:
        found = [seconds.get((gpu.uuid, process.pid, process.record.start_ticks)) for process in gpu.procs]
        # A card that works while all on it are said to be idle: one has woken since, or the driver names nobody.
        is_credible = gpu.util == 0 or (gpu.util and None in found)
        for process, idle_s in zip(gpu.procs, found, strict=True):
            process.idle_s = idle_s if is_credible else None
