"""The time, with the stamps that later show a stepped clock, a reboot or a reloaded driver."""

import time
from typing import NamedTuple

from gpuwho.procs.boot import read_boot_id

# Less than this between two estimates of the boot time is noise, not a stepped clock.
_STEP_THRESHOLD_S = 0.5


def step_between(booted_before: float | None, booted: float | None) -> float:
    """How far the clock was stepped between two estimates of one boot's time. None is an estimate that is missing."""
    step_s = 0.0 if booted_before is None or booted is None else booted - booted_before
    return step_s if abs(step_s) > _STEP_THRESHOLD_S else 0.0


class Clock(NamedTuple):
    now: float
    booted: float
    """The boot time by this clock. It changes only when the clock is stepped."""
    boot: str | None
    driver: str | None
    """Changes when the kernel module is loaded again."""

    def step_to(self, boot: object, booted: float) -> float:
        """How far another reading of the clock was stepped from this one."""
        return step_between(self.booted, booted) if boot == self.boot else 0.0


def read_clock(proc_root: str, driver_stamp: str | None = None) -> Clock:
    while True:
        uptime_s, now = time.clock_gettime(time.CLOCK_BOOTTIME), time.time()
        # Being stopped between the two readings would look like a stepped clock.
        if time.clock_gettime(time.CLOCK_BOOTTIME) - uptime_s < 0.05:
            return Clock(now, now - uptime_s, read_boot_id(proc_root), driver_stamp)
