"""`top` beside nvitop, the same for a real driver and a simulated one."""

import os
import select
import statistics
import time

from bench import measuring
from tests.support.screen import Screen


def _start(server, command, last_word):
    """The process, its screen, and the milliseconds until a frame has that word."""
    screen, began, seen = Screen(200, 50), time.perf_counter(), b""
    process = server.spawn(*command, env=server.env | {"TERM": "linux"}, **screen.attach())
    while last_word not in seen:
        assert select.select([screen.master], [], [], 20)[0], seen
        seen += os.read(screen.master, 1 << 16)
    return process, screen, (time.perf_counter() - began) * 1e3


def _watch(running, seconds):
    """Each one's CPU seconds so far, after reading what they draw for that long."""
    deadline = time.monotonic() + seconds
    while (left_s := deadline - time.monotonic()) > 0:
        for master in select.select([screen.master for _, screen, _ in running], [], [], left_s)[0]:
            os.read(master, 1 << 16)
    return [measuring.cpu_s(process.pid) for process, _, _ in running]


def compare(server, bare, figure, program, seconds):
    """Both run at once, at a frame a second. `program` is on the card."""
    commands = [bare.gpuwho, "top"], [bare.python, "-m", "nvitop", "--interval", "1"]
    first_frames = []
    for _ in range(5):
        process, screen, spent_ms = _start(server, commands[0], program)
        first_frames.append(spent_ms)
        process.kill()
        screen.close()
    figure("top, first frame with the processes", statistics.median(first_frames), "ms", at_most=150)
    running = [_start(server, command, program) for command in commands]
    figure("  nvitop", running[1][2], "ms")
    before, early_mb = _watch(running, 2), measuring.resident_mb(running[0][0].pid)
    ours, theirs = (100 * (b - a) / seconds for a, b in zip(before, _watch(running, seconds), strict=True))
    figure("top at 200 x 50, of a core", ours, "%")
    figure("  nvitop", theirs, "%")
    figure("  over nvitop", ours / theirs, "x", at_most=1 / 3)
    ours_mb, theirs_mb = (measuring.resident_mb(process.pid) for process, _, _ in running)
    figure(f"top, resident ({early_mb:.1f} MB {seconds} s earlier)", ours_mb, "MB", at_most=50)
    figure("  nvitop", theirs_mb, "MB")
    for process, screen, _ in running:
        process.kill()
        screen.close()
