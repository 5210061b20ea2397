"""`-l` and `top` on a real card, beside nvidia-smi."""

import re

from tests.support.conditions import eventually
from tests.support.nvidia_smi import smi

QUERY = "--query-gpu=temperature.gpu,power.draw,power.limit,clocks.sm,clocks.mem"


def agrees(look, margins):
    """Whether our figures lie between nvidia-smi's just before and just after."""
    before, ours, after = smi(QUERY)[0], look(), smi(QUERY)[0]
    print(before, ours, after)
    ends = [sorted(map(float, pair)) for pair in zip(before, after, strict=True)]
    return all(low - m <= value <= high + m for value, m, (low, high) in zip(ours, margins, ends, strict=False))


def test_they_agree_with_nvidia_smi_and_tell_an_idle_process_from_a_busy_one(server, cuda_job, screen):
    idle, busy = cuda_job(512), cuda_job(512, duty_percent=50)

    def long():
        gpu = server.gpus("-l")[0]
        return [gpu[key] for key in ("temperature_c", "power_w", "power_limit_w", "sm_clock_mhz", "mem_clock_mhz")]

    def long_loads():
        return {process["pid"]: process["util"] for process in server.gpus("-l")[0]["procs"]}

    def top():
        return list(map(int, re.search(r"(\d+)°C +(\d+)/(\d+)W", screen.await_text("°C")).groups()))

    def top_loads():
        return {int(pid): int(load) for pid, load in re.findall(r" (\d+) +\S+[MG] +(\d+)% ", screen.text())}

    server.variables["TERM"] = "linux"
    server.start("collect", "--follow", "--interval", 1)
    server.start("top", **screen.attach())
    for loads, look in ((long_loads, long), (top_loads, top)):
        eventually(lambda loads=loads: loads().get(idle.pid) == 0 and 45 <= loads()[busy.pid] <= 55, 10)
        assert eventually(lambda look=look: agrees(look, (1, 2, 0, 0, 0)), 5)
    print(server.output("-l"), screen.text(), sep="\n")
