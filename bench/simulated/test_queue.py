import itertools
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import time

import pytest

from bench import measuring
from tests.support.conditions import eventually

# Prints the time as its first act and as its last.
STAMP = ["bash", "--norc", "-c", "a=$EPOCHREALTIME; sleep 0.1; echo $a $EPOCHREALTIME >>$0"]


@pytest.fixture(autouse=True)
def in_the_bare_venv(server, bare):
    server.command = bare.gpuwho


def median_gap_ms(log, count):
    eventually(lambda: log.exists() and log.read_text().count("\n") >= count, timeout_s=120)
    spans = [tuple(map(float, line.split())) for line in log.read_text().splitlines()[:count]]
    return statistics.median(after[0] - before[1] for before, after in itertools.pairwise(spans)) * 1e3


def test_hand_over(server, queue, figure):
    holder, log = queue.running(), server.folder / "ours"
    for _ in range(20):
        queue.waiting(command=[*STAMP, log])
    holder.finish()
    figure("one job's last act to the next one's first", median_gap_ms(log, 20), "ms", at_most=5)

    log = server.folder / "shell"
    subprocess.run(["sh", "-c", 'for n in $(seq 20); do "$@"; done', "sh", *STAMP, log], check=True)
    figure("  the same jobs in a shell loop: their own exit and start", median_gap_ms(log, 20), "ms")
    if shutil.which("tsp"):
        log, env = (
            server.folder / "theirs",
            server.env | {"TS_SOCKET": f"{server.folder}/ts", "TMPDIR": str(server.folder)},
        )
        for command in [["sleep", "1"]] + [[*STAMP, log]] * 20:
            subprocess.run(["tsp", *command], env=env, stdout=subprocess.DEVNULL, check=True)
        figure("  task-spooler", median_gap_ms(log, 20), "ms")
        subprocess.run(["tsp", "-K"], env=env, check=True)


def against_python(server, bare, benchmark, figure, arguments, limit):
    peers = {"python": measuring.launcher(server, bare.python, "-c", "pass")}
    ours, theirs = measuring.race(benchmark, measuring.launcher(server, bare.gpuwho, *arguments), peers, rounds=150)
    figure(" ".join(arguments), ours, "ms")
    figure(f"  over python -c pass ({theirs['python']:.1f} ms)", ours / theirs["python"], "x", at_most=limit)


def test_run_on_a_free_card(server, bare, benchmark, figure):
    against_python(server, bare, benchmark, figure, ["run", "--", "true"], 3.5)


def test_status_of_20_jobs(server, queue, bare, benchmark, figure):
    server.play(*["gpu"] * 8)
    for number in range(20):
        (queue.running if number < 8 else queue.waiting)()
    against_python(server, bare, benchmark, figure, ["status"], 1.6)


def test_turn_with_nobody_waiting(server, figure):
    script = "import gpuwho, timeit; print(sorted(timeit.repeat(gpuwho.turn, number=1000, repeat=41))[20] * 1000)"
    figure(
        "gpuwho.turn(), nobody waiting",
        float(server.output("run", "--", sys.executable, "-c", script)),
        "us",
        at_most=50,
    )


def idle_percent(pids):
    time.sleep(6)
    before = sum(map(measuring.cpu_s, pids))
    time.sleep(15)
    return (sum(map(measuring.cpu_s, pids)) - before) / 15 * 100


def test_200_waiters(server, queue, figure):
    holder, log = queue.running(), server.folder / "ours"
    pids = [queue.waiting(command=[*STAMP, log]).wrapper.pid for _ in range(200)]
    figure("200 idle waiters, together", idle_percent(pids), "%", at_most=2)
    figure("  resident, the largest", max(map(measuring.resident_mb, pids)), "MB", at_most=15)
    holder.finish()
    figure("  hand-over", median_gap_ms(log, 20), "ms", at_most=20)


ARRANGEMENTS = {
    "memory is short": (2, ["--vram", "50G"], lambda n: ["--vram", f"{50_000 + n}M"]),
    "cards are gathered": (1, ["-g", 0], lambda n: ["--gpus", 2, "--as", f"own-{n}"]),
    "their card is taken, and another is free": (1, ["-g", 0], lambda n: ["-g", 0]),
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_200_waiters_beside_a_free_lane(server, queue, figure, name):
    lanes, holders_flags, flags = ARRANGEMENTS[name]
    queue.configure(f"lanes = {lanes}")
    server.play("gpu", "gpu")
    for _ in range(lanes):
        queue.running(*holders_flags)
    pids = [queue.waiting(*flags(number)).wrapper.pid for number in range(200)]
    figure(f"200 idle waiters: {name}", idle_percent(pids), "%", at_most=2)


def test_15_stopped_waiters(queue, figure):
    holder, stopped, last = queue.running(), [queue.waiting() for _ in range(15)], queue.waiting()
    for job in stopped:
        job.wrapper.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    holder.finish()
    last.await_start()
    figure("the delay from 15 stopped waiters", time.monotonic() - began, "s", at_most=3)


def cpu_ms_a_job(server, queue, count, own_labels):
    """Over their whole lives: they all arrive, and then all run."""
    holder, before = queue.running(), resource.getrusage(resource.RUSAGE_CHILDREN)
    wrappers = []
    for number in range(count):
        label = ["--as", f"own-{number}"] * own_labels
        wrappers.append(server.start("run", *label, "--", "true", stdout=subprocess.DEVNULL))
        wrappers[-1].stderr.readline()
        wrappers[-1].stderr.close()
    holder.finish()
    assert {wrapper.wait() for wrapper in wrappers} == {0}
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / count * 1e3


@pytest.mark.parametrize("own_labels", [False, True])
def test_1000_waiters(server, queue, figure, own_labels):
    few, many = (cpu_ms_a_job(server, queue, count, own_labels) for count in (125, 1000))
    figure(f"CPU for each of 1,000 waiters{', own labels' * own_labels}", many, "ms")
    figure(f"  over that of 125 ({few:.0f} ms)", many / few, "x", at_most=2)
