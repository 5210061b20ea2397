"""The boot's id, and the boot time, from which /proc counts start times."""

import posix
import time

TICKS_PER_S = posix.sysconf("SC_CLK_TCK")


def read_boot_id(proc_root: str) -> str | None:
    for root in (proc_root, "/proc"):
        try:
            with open(f"{root}/sys/kernel/random/boot_id", "rb") as file:
                return file.read(64).decode(errors="replace").strip()
        except OSError:
            continue
    return None


class BootClock:
    def __init__(self, proc_root: str) -> None:
        self._path = f"{proc_root}/stat"
        self._latest = (float("inf"), 0)

    def boot_time(self) -> int:
        """Epoch seconds. Stepping the clock moves the boot time, so /proc/stat is read again after a step."""
        estimate = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        estimate_then, boot_time = self._latest
        if abs(estimate - estimate_then) > 0.5:
            boot_time = self._read() or int(estimate)
            self._latest = estimate, boot_time
        return boot_time

    def _read(self) -> int | None:
        try:
            with open(self._path, "rb") as file:
                return int((b"\n" + file.read()).partition(b"\nbtime ")[2].partition(b"\n")[0])
        except (OSError, ValueError):
            return None
