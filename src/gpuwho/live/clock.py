"""The time, with what it takes to tell later that the clock was stepped or the counters began again."""

import os
import time
from typing import NamedTuple

from gpuwho.live.boot import read_boot_id

# Less than this between two estimates of the boot time is noise, not a stepped clock.
STEP_THRESHOLD_S = 0.5


class Clock(NamedTuple):
    now: float
    booted: float
    """The boot time by this clock. It changes only when the clock is stepped."""
    boot: str | None
    driver: str | None
    """Changes when the kernel module is loaded again."""

    def step_to(self, boot: object, booted: float) -> float:
        """How far another reading of the clock was stepped from this one."""
        step_s = booted - self.booted
        return step_s if boot == self.boot and abs(step_s) > STEP_THRESHOLD_S else 0.0


def read_driver_stamp() -> str | None:
    try:
        return str(os.stat("/sys/module/nvidia").st_ino)
    except OSError:
        return None


def read_clock(proc_root: str) -> Clock:
    while True:
        uptime_s, now = time.clock_gettime(time.CLOCK_BOOTTIME), time.time()
        # Being stopped between the two readings would look like a stepped clock.
        if time.clock_gettime(time.CLOCK_BOOTTIME) - uptime_s < 0.05:
            return Clock(now, now - uptime_s, read_boot_id(proc_root), read_driver_stamp())
