"""What `park` and `unpark` add to the time of the driver's own calls."""

import statistics
from functools import partial

from bench import measuring
from gpuwho import devices
from gpuwho.procs.freeze import Freeze
from tests.support.server import start_ticks


def _drivers_own_ms(pid):
    """Out and back, with the caller started and the holding of threads left out."""
    driver, hold = devices.checkpointer(pid, True, lambda: True), Freeze((pid, start_ticks(pid)), lambda: None)
    thread = driver.restore_thread(10)
    out_ms = measuring.timed_ms(partial(driver.lock, 10))
    hold.begin(10)
    hold.spare(thread)
    driver.state(10)
    out_ms += measuring.timed_ms(partial(driver.checkpoint, 300))
    back_ms = measuring.timed_ms(lambda: (driver.restore(300, float("inf")), driver.unlock(10)))
    hold.release()
    driver.close()
    return out_ms, back_ms


def report_overhead(server, gpuwho, pid, what, rounds, figure):
    commands = [measuring.launcher(server, gpuwho, action, "--pid", pid) for action in ("park", "unpark")]
    times = [(*_drivers_own_ms(pid), *map(measuring.timed_ms, commands)) for _ in range(rounds)]
    own_out, own_back, out, back = [statistics.median(column) / 1e3 for column in zip(*times, strict=True)]
    for action, own_s, whole_s in (("park", own_out, out), ("unpark", own_back, back)):
        added = f"{action}, {what}: added to the driver's {own_s:.2f} s"
        figure(added, whole_s - own_s, "s", at_most=round(0.1 * own_s + 0.3, 2))
