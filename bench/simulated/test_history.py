import shutil
import subprocess
import time

import psutil
import pytest

from bench import histories, measuring
from tests.support.conditions import eventually
from tests.support.server import finish

BARE_LOOP = """
import glob, orjson, sys
for path in glob.glob(sys.argv[1] + "/events-*"):
    for line in open(path, "rb"): orjson.loads(line)
"""


def report(server, bare, state_dir, *flags):
    return measuring.launcher(server, bare.gpuwho, "report", "--log-max-size", 0, "--state-dir", state_dir, *flags)


@pytest.mark.parametrize("old_format", [False, True], ids=["ours", "0.1.2"])
def test_400_000_events(server, bare, benchmark, figure, old_format):
    histories.write_events(server.state_dir, 400_000, 20 * 86_400, time.time(), old_format)
    peers = {"loop": measuring.launcher(server, bare.python, "-c", BARE_LOOP, server.state_dir)}
    ours, theirs = measuring.race(benchmark, report(server, bare, server.state_dir, "--all"), peers, rounds=5)
    figure(f"report --all, 400,000 events in {'the format of 0.1.2' if old_format else 'our format'}", ours, "ms")
    figure(f"  over a bare orjson loop ({theirs['loop']:.0f} ms)", ours / theirs["loop"], "x", at_most=4)


def test_a_week_of_five_years(server, bare, benchmark, figure):
    now, long, short = time.time(), server.folder / "long", server.folder / "short"
    histories.write_busy_server(long, 60 * histories.MONTH_S, now)
    histories.write_busy_server(short, 2 * histories.MONTH_S, now)
    ours, theirs = measuring.race(
        benchmark, report(server, bare, long), {"short": report(server, bare, short)}, rounds=7
    )
    figure("report --week, five years of 8 busy GPUs", ours, "ms")
    figure(f"  over the same on two months ({theirs['short']:.0f} ms)", ours / theirs["short"], "x", at_most=1.5)


@pytest.mark.parametrize("each", [1, 4, 8])
def test_a_finished_month_on_disk(server, figure, each):
    histories.write_busy_server(server.state_dir, 31 * 86_400, 1_769_904_000, each)  # January 2026
    server.output("collect")
    size = sum(path.stat().st_size for path in server.state_dir.glob("*-2026-01.*"))
    figure(f"a finished month on disk, 8 busy GPUs x {each} jobs", size / 1e6, "MB", at_most=10)


def test_5_million_events(server, bare, figure):
    seconds = []
    for months in (6, 60):
        shutil.rmtree(server.state_dir, ignore_errors=True)
        histories.write_events(server.state_dir, 5_000_000 * months // 60, months * histories.MONTH_S, time.time())
        spent_s, peak_mb = measuring.time_and_peak(server, bare.gpuwho, "report", "--all", "--log-max-size", "0")
        seconds.append(spent_s)
    figure("report --all, 5 million events over 60 months", seconds[1], "s")
    figure("  time an event, over that for a tenth of them", seconds[1] / seconds[0] / 10, "x")
    figure("  peak memory", peak_mb, "MB", at_most=200)


def test_resident_collector(server, bare, figure):
    lines = [f"process gpu={n % 8} pid={server.job().pid} mem=1G util=50" for n in range(64)]
    server.play(*["gpu util=90"] * 8, *lines)
    share, size_mb = measuring.resident_cost(server.spawn(bare.gpuwho, "collect", "--follow"), seconds=60)
    figure("collect --follow, 8 GPUs x 8 processes", share, "%", at_most=1)
    figure("  resident", size_mb, "MB", at_most=50)


def test_resident_collector_stays_flat(server, bare, figure):
    collector, sizes = server.spawn(bare.gpuwho, "collect", "--follow", "-i", "0.001"), []
    for number in range(3000):
        server.play(*["gpu"] * 8, *(f"process gpu={n % 8} pid={5_000_000 + number + n} mem=1G" for n in range(8)))
        time.sleep(0.005)
        sizes += [psutil.Process(collector.pid).memory_info().rss / 1e6] * (number in (500, 2999))
    figure(f"  growth while it logged {len(server.events())} events", sizes[1] - sizes[0], "MB")


@pytest.fixture
def published(server, bare):
    server.play(*["gpu"] * 8)
    server.spawn(bare.gpuwho, "collect", "--follow", "-i", "60")
    eventually((server.runtime_dir / "prompt").exists)


def test_prompt(server, bare, published, benchmark, figure):
    peers = {"python": measuring.launcher(server, bare.python, "-c", "pass")}
    ours, theirs = measuring.race(benchmark, measuring.launcher(server, bare.gpuwho, "prompt"), peers, rounds=200)
    figure("gpuwho prompt", ours, "ms")
    figure(f"  over python -c pass ({theirs['python']:.1f} ms)", ours / theirs["python"], "x", at_most=1.3)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_function(server, published, figure, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")

    def run(count):
        script = server.output("prompt", "--init", shell) + "gpuwho_prompt_update\n" * count + "echo $GPUWHO_PROMPT"
        began = time.perf_counter()
        assert finish(server.spawn(shell, "-c", script, stdout=subprocess.PIPE)).stdout == b"8/8 free\n"
        return time.perf_counter() - began

    each_ms = (min(run(4001) for _ in range(3)) - min(run(1) for _ in range(3))) / 4
    figure(f"the {shell} function", each_ms, "ms", at_most=0.2)
