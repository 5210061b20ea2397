import time

from bench import histories, measuring
from gpuwho.history.store import gauge_files

WEEK_S = 7 * 86_400
PARSE = """
import gzip, orjson, sys
for path in sys.argv[1:]:
    for line in gzip.decompress(open(path, "rb").read()).splitlines(): orjson.loads(line)
"""


def test_a_week_in_a_year(server, bare, benchmark, figure):
    now = time.time() // 86_400 * 86_400
    begin = now - 200 * 86_400
    histories.write_busy_server(server.state_dir, 365 * 86_400, now, gauged=(begin, begin + WEEK_S))
    week = [path for _, path in gauge_files.list_days(str(server.state_dir))]
    # The other days are only listed.
    for day in range(365):
        target = server.state_dir / f"{gauge_files.file_name(now - day * 86_400)}.gz"
        if not target.exists():
            target.write_bytes(b"")
    assert server.json("job", "show", "week")["observed"] == 1

    parse = measuring.launcher(server, bare.python, "-c", PARSE, *week)
    ours, theirs = measuring.race(
        benchmark, measuring.launcher(server, bare.gpuwho, "job", "show", "week"), {"orjson": parse}, rounds=7
    )
    figure("job show, a week on 8 GPUs in a year", ours, "ms")
    figure(
        f"  over a bare orjson loop on its files ({theirs['orjson']:.0f} ms)", ours / theirs["orjson"], "x", at_most=4
    )
    figure("  peak memory", measuring.time_and_peak(server, bare.gpuwho, "job", "show", "week")[1], "MB", at_most=100)


def test_a_finished_month_with_gauges(server, figure):
    end = 1_769_904_000  # of January 2026
    histories.write_busy_server(server.state_dir, 31 * 86_400, end, gauged=(end - 31 * 86_400, end))
    server.output("collect")
    size = sum(path.stat().st_size for path in server.state_dir.rglob("*2026-01*"))
    figure("a finished month on disk with gauges, 8 busy GPUs", size / 1e6, "MB", at_most=25)
