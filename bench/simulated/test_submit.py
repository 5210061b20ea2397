import shutil
import statistics
import subprocess
import time

import pytest

from bench import measuring
from bench.simulated.test_queue import STAMP, idle_percent, median_gap_ms
from tests.support.conditions import eventually


@pytest.fixture(autouse=True)
def in_the_bare_venv(server, bare):
    server.command = bare.gpuwho


def timed_s(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def test_10000_tasks_that_wait(server, queue, desk, bare, figure):
    server.play(*["gpu"] * 8)
    for _ in range(8):
        queue.running()
    spent_s = timed_s(lambda: desk.submit("--array", "1-10000"))
    figure("submit of 10,000 tasks", spent_s, "s", at_most=1)
    figure("  resident while they wait, in all", sum(map(measuring.resident_mb, server.detached())), "MB", at_most=60)
    figure("  idle", idle_percent(server.detached()), "%")

    def over_python():
        peers = {"python": measuring.launcher(server, bare.python, "-c", "pass")}
        status = measuring.launcher(server, bare.gpuwho, "status")
        return statistics.median(timed_s(status) / timed_s(peers["python"]) for _ in range(150))

    with_sweep = over_python()
    server.output("cancel", desk.waiting()[0]["id"])
    for _ in range(12):
        queue.waiting()
    figure("  status, over that of 20 jobs", with_sweep / over_python(), "x", at_most=1)


def test_1000_tasks_beside_task_spooler(server, desk, figure):
    server.play(*["gpu"] * 8)
    env = server.env | {"TS_SOCKET": f"{server.folder}/ts", "TMPDIR": str(server.folder), "TS_SLOTS": "8"}

    def ours():
        assert desk.wait(server.output("submit", "--array", "1-1000", "true").strip()) == 0

    def theirs():
        script = "for n in $(seq 1000); do tsp true; done; tsp -w; tsp -K"
        subprocess.run(["sh", "-ec", script], env=env, stdout=subprocess.DEVNULL, check=True)

    if not shutil.which("tsp"):
        pytest.skip("needs task-spooler")
    rounds = [(timed_s(ours), timed_s(theirs)) for _ in range(3)]
    ours_s, theirs_s = map(statistics.median, zip(*rounds, strict=True))
    figure("1,000 tasks of true on 8 GPUs", ours_s, "s")
    figure(f"  over task-spooler with 8 slots ({theirs_s:.1f} s)", ours_s / theirs_s, "x", at_most=3)


def test_hand_over_within_a_sweep(server, figure):
    log = server.folder / "stamps"
    server.output("submit", "--array", "1-21", *STAMP, log)
    figure("one task's last act to the next one's first", median_gap_ms(log, 21), "ms")
    eventually(lambda: not server.detached())
