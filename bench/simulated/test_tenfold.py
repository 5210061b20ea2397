"""Each command at its usual input and at ten times that: 8 GPUs, 64 processes, 20 queued jobs, a month of history."""

import time

from bench import histories, measuring
from gpuwho.devices import Device
from gpuwho.history.windows.window_files import Mark, Marks, Window
from gpuwho.procs.clock import Clock
from gpuwho.queue import job_log

COMMANDS = (
    *("--json", "wait -g 8", "prompt", "collect", "doctor --json", "metrics", "status", "stats --days 30"),
    *("run -g 8 -- true", "report --all", "report --all --bill", "events", "prune --keep 0 -n", "board"),
    *("job list", "job show 7", "job show --pid {pid}"),
)


def grow(server, queue, scale):
    now, state_dir = time.time(), server.folder / f"state-{scale}"
    server.variables["GPUWHO_STATE_DIR"] = str(state_dir)
    histories.write_busy_server(state_dir, scale * histories.MONTH_S, now)
    jobs = [server.job() for _ in range(64 * scale)]
    server.play(*["gpu accounting=1"] * 9, *(f"process gpu={n % 8} pid={job.pid} mem=1G" for n, job in enumerate(jobs)))
    server.output("collect", "--log-max-size", 0)
    while len(queue._jobs) < 20 * scale:
        queue.waiting("-g", 0)
    hold = {"ev": "hold", "label": "x", "gpus": ["GPU-0"], "wait_s": 1}
    job_log.append(str(state_dir), [hold | {"t": now - n, "begin": now - n - 1} for n in range(3000 * scale, 0, -1)])
    marks, mark = Marks(str(state_dir), print), Mark(Clock(now - 60, 0, None, None), {})
    for number in range(1000 * scale):
        marks._write(f"2026-01.0.{number}", Window(f"old-{number}", 0, [Device("GPU-0", 0, "")], mark, mark))
    server.output("job", "start", "7")
    return jobs[0].pid


def test_ten_times_the_usual_input(server, queue, bare, figure):
    server.command, spent = bare.gpuwho, {}
    for scale in (1, 10):
        pid = grow(server, queue, scale)
        for command in COMMANDS:
            launch = measuring.launcher(server, bare.gpuwho, *command.format(pid=pid).split())
            spent[command, scale] = min(measuring.timed_ms(launch) for _ in range(3))
    for command in COMMANDS:
        figure(f"{command}: {spent[command, 1]:.0f} ms as usual; at ten times", spent[command, 10], "ms")
