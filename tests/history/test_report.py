import csv
import gzip
import io
import json
import os
import subprocess
import time

import pytest

from gpuwho.history.query.dimensions import command_name
from tests.support.logs import DAY, HOUR, T0, append, end, job, start, write_state

OCTOBER = 1_790_812_800


def figures(server, *arguments, keys=("gpu_hours", "jobs")):
    return {user: tuple(row[key] for key in keys) for user, row in server.rows(*(arguments or ["--all"])).items()}


def test_the_table_and_json_of_0_1_2_come_first(server):
    append(
        server.state_dir,
        *job(T0, 30, avg_util=80, max_mem_mb=14_540),
        *job(T0, 7.5, 2, gpu=1, avg_util=75, max_mem_mb=9),
    )
    append(server.state_dir, *job(T0, 0.2, 3, "bo"), *job(T0, 0.2, 4, "al"))
    assert server.output("report", "--all").splitlines() == [
        "user   gpu-hours  avg-util  peak-mem  jobs  card-hours  GiB-hours  idle-hours",
        "alice       37.5       79%     14.2G     2        37.5          -           -",
        "al           0.2         -         -     1         0.2          -           -",
        "bo           0.2         -         -     1         0.2          -           -",
    ]
    report = server.json("report", "--since", f"@{T0}", "--until", f"@{T0 + HOUR}")
    assert (report["from"], report["to"], report["files"]) == (T0, T0 + HOUR, 1)
    wanted = {"user": "alice", "gpu_hours": 2, "avg_util": 77.5, "peak_mem_mb": 14_540, "jobs": 2, "gib_hours": None}
    assert report["users"][0].items() >= wanted.items()


def test_four_processes_on_one_card_are_one_card_hour(server):
    append(server.state_dir, *(line for pid in range(4) for line in job(T0, 1, pid)))
    assert figures(server, keys=("gpu_hours", "card_hours")) == {"alice": (4, 1)}
    append(
        server.state_dir,
        *job(T0 + 3 * HOUR, 1, 5),
        *job(T0 - HOUR, 1.5, 6),
        *job(T0, 1, 7, gpu=1),
        *job(T0 + HOUR, 0.5, 8),
    )
    assert figures(server, keys=("card_hours",)) == {"alice": (4.5,)}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        pytest.param([end(T0, dur_s=HOUR)], {"unknown": (1, 1)}, id="an end without a start"),
        pytest.param([start(T0 + HOUR), start(T0), end(T0 + 2 * HOUR)], {"alice": (2, 1)}, id="the earliest start"),
        pytest.param([start(T0), end(T0 + HOUR), end(T0 + 2 * HOUR, dur_s=9)], {"alice": (1, 1)}, id="the first end"),
        pytest.param([start(T0), end(T0 + HOUR)] * 2, {"alice": (1, 1)}, id="all of it twice"),
        pytest.param([end(T0 + HOUR), start(T0)], {"alice": (1, 1)}, id="out of order"),
        pytest.param(
            [start(T0), end(T0 + HOUR), start(T0 + 2 * HOUR), end(T0 + HOUR), end(T0 + 3 * HOUR)],
            {"alice": (2, 2)},
            id="a second stay",
        ),
        pytest.param([start(T0), end(T0 + HOUR) | {"end": None}], {"alice": (1, 1)}, id="an end with only its t"),
        pytest.param([start(T0), start(T0, gpu=1), end(T0), end(T0, gpu=1)], {"alice": (0, 2)}, id="seen once, twice"),
        pytest.param(
            [start(T0, new=[1]), {"v": 1, "ev": "new", "t": T0}, end(T0 + HOUR)], {"alice": (1, 1)}, id="additions"
        ),
    ],
)
def test_joining(server, events, expected):
    append(server.state_dir, *events)
    assert figures(server) == expected
    assert server.run("report", "--all").stderr == ""


def test_a_start_with_no_end_runs_until_now_or_the_last_evidence(server):
    now = int(time.time())
    running = start(now - 10 * HOUR)
    append(server.state_dir, running)
    assert figures(server)["alice"][0] == pytest.approx(10, abs=0.03)
    write_state(server.state_dir, now - 30, running)
    assert figures(server)["alice"][0] == pytest.approx(10, abs=0.03)
    write_state(server.state_dir, now - 8 * HOUR, running)
    assert figures(server) == {"alice": (2, 1)}
    write_state(server.state_dir, now)
    assert figures(server) == {"alice": (0, 1)}


@pytest.mark.parametrize("with_state", [True, False])
def test_a_job_keeps_its_owner_and_metrics_across_months_whatever_the_window(server, with_state):
    append(server.state_dir, *job(T0, 100 * 24, avg_util=50, max_mem_mb=7))
    if with_state:
        write_state(server.state_dir, T0 + 101 * DAY)
    for day in (1, 20, 99):
        window = "--day", "--until", f"@{T0 + day * DAY}"
        assert figures(server, *window, keys=("gpu_hours", "avg_util", "peak_mem_mb")) == {"alice": (24, 50, 7)}


def test_old_months_are_not_read_for_a_recent_window(server):
    now = int(time.time())
    running = start(now - 400 * DAY)
    append(server.state_dir, running)
    write_state(server.state_dir, now, running)
    (server.state_dir / "events-2001-01.jsonl").write_text("broken\n")
    assert server.run("report").stderr == ""
    assert figures(server, "--week") == {"alice": (168, 1)}


@pytest.mark.parametrize(
    "resave",
    [
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="BOM"),
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(lambda text: b"# a note\n" + text.replace(b"\n", b"\n\n  \n"), id="blank lines"),
        pytest.param(lambda text: text.replace(b"a.py", b"\xff\xfe.py"), id="invalid UTF-8"),
        pytest.param(lambda text: text.rstrip(), id="no last newline"),
        pytest.param(lambda text: text.replace(b"\n", b"\n\0\0\0\0", 1), id="NULs of a crash"),
        pytest.param(gzip.compress, id="gzip"),
    ],
)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_log_reads_the_same_however_it_was_saved(server, resave, suffix):
    append(server.state_dir, *job(T0, 2))
    (log,) = server.state_dir.iterdir()
    content = resave(log.read_bytes())
    log.unlink()
    log.with_name(log.name + suffix).write_bytes(content)
    assert (figures(server), server.run("report", "--all").stderr) == ({"alice": (2, 1)}, "")


@pytest.mark.parametrize(
    "line",
    [
        '{"v":1,"ev":"sta',
        "[1]",
        "null",
        "{}",
        json.dumps(start(T0, pid="7")),
        json.dumps(start(T0, pid=[7])),
        json.dumps(start(10**18)),
        json.dumps(end(T0, pid=9, dur_s="long")),
        json.dumps(end(T0, pid=9, dur_s="")),
        pytest.param("[" * 5000, id="deep"),
        pytest.param("x" * (9 << 20), id="long"),
    ],
)
def test_a_broken_line_is_named_and_skipped(server, line):
    first, last = job(T0, 2)
    log = server.state_dir / "events-2026-09.jsonl"
    server.state_dir.mkdir()
    log.write_text(f"{json.dumps(first)}\n{line}\n{json.dumps(last)}\n")
    result = server.run("report", "--all", "--json")
    assert [(row["user"], row["gpu_hours"]) for row in json.loads(result.stdout)["users"]] == [("alice", 2)]
    assert result.stderr.startswith(f"gpuwho: {log}:2: ")
    assert result.stderr.count("\n") == 1


def test_an_endless_line_is_skipped_in_bounded_memory(server):
    append(server.state_dir, *job(T0, 2))
    (server.state_dir / "events-2026-08.jsonl.gz").write_bytes(gzip.compress(b"x" * (1 << 20)) * 600)
    report = server.start("report", "--all")
    assert "longer than the limit" in report.stderr.read()
    assert os.wait4(report.pid, 0)[2].ru_maxrss < 400 * 1024


def test_a_truncated_archive_is_used_as_far_as_it_goes(server):
    append(server.state_dir, *(line for pid in range(3000) for line in job(T0, 1, pid)))
    (log,) = server.state_dir.iterdir()
    packed = gzip.compress(log.read_bytes())
    log.unlink()
    log.with_suffix(".jsonl.gz").write_bytes(packed[: len(packed) // 2])
    assert 1000 < figures(server)["alice"][1] < 2000
    assert "truncated" in server.run("report", "--all").stderr


def test_a_newer_version_is_skipped_with_one_warning(server):
    append(server.state_dir, *job(T0, 2), start(T0, 2, v=2), start(T0, 3, v=2), {"v": 2, "t": OCTOBER})
    assert figures(server) == {"alice": (2, 1)}
    assert server.run("report", "--all").stderr.count("\n") == 1


def test_groupings_and_the_user_filter(server):
    slurm = {"access": "slurm", "job": "42", "cmd": "/usr/bin/python3 -u /x/train.py --lr 1"}
    append(server.state_dir, start(T0, **slurm), end(T0 + 12 * HOUR), start(T0, gpu=1, **slurm), end(T0 + HOUR, gpu=1))
    append(server.state_dir, *job(T0, 2, pid=9, user="bo"))

    def hours(by, *more):
        return [(row[by], row["gpu_hours"]) for row in server.json("report", "--all", "--by", by, *more)["rows"]]

    assert hours("gpu") == [(0, 14), (1, 1)]
    assert hours("job") == [("42", 13), (None, 2)]
    assert hours("access") == [("slurm", 13), ("unknown", 2)]
    assert hours("command") == [("python3 train.py", 13), ("python a.py", 2)]
    assert hours("day") == [("2026-09-21", 12.778), ("2026-09-22", 2.222)]
    assert hours("gpu", "--user", "bo") == [(0, 2)]
    assert server.output("report", "--all", "--by-job") == server.output("report", "--all", "--by", "job")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python -W ignore -m vllm.serve --config conf.py", "python vllm.serve"),
        ("bash -euo pipefail run.sh", "bash run.sh"),
        ("torchrun --nproc-per-node 4 train.py", "torchrun train.py"),
        ("python -c print(1)", "python"),
        ("/opt/bin/ollama serve", "ollama"),
    ],
)
def test_a_command_is_named_by_its_script(command, name):
    assert command_name(command) == name


def test_a_day_on_which_the_clocks_change_has_25_hours(server):
    server.variables["TZ"] = "CET-1CEST,M3.5.0,M10.5.0/3"
    append(server.state_dir, *job(OCTOBER, 30 * 24))
    rows = server.json("report", "--by", "day", "--since", "2026-10-24", "--until", "2026-10-27")["rows"]
    assert [(row["day"], row["gpu_hours"]) for row in rows] == [
        ("2026-10-24", 24),
        ("2026-10-25", 25),
        ("2026-10-26", 24),
    ]


def test_a_guessed_owner_is_marked(server):
    append(server.state_dir, start(T0, user="root", owner="bo", guess=True), end(T0 + HOUR))
    append(server.state_dir, start(T0, 2, guess=False), end(T0 + HOUR, 2))
    assert figures(server, keys=("guessed_hours",)) == {"bo": (1,), "alice": (0,)}
    assert "bo?" in server.output("report", "--all")
    assert "bo?" in server.output("events")


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", " =x", "\t=x", "\r=x", 'a;=1,"b"\n\x1b[2J'])
def test_a_name_stays_text(server, name):
    append(server.state_dir, *job(T0, 1, user=name))
    text = server.output("report", "--all", "--csv")
    header, row = csv.reader(io.StringIO(text))
    assert dict(zip(header, row, strict=True)).items() >= {"gpu_hours": "1", "gib_hours": ""}.items()
    assert not any(piece.lstrip().startswith(tuple("=+-@")) for piece in row[0].split(";"))
    assert (text + server.output("report", "--all") + server.output("events")).replace("\n", "").isprintable()


def test_a_terminal_gets_bars(server, screen):
    append(server.state_dir, *job(T0, 2), *job(T0, 1, 2, "bo"))
    screen.resize(120, 24)
    server.run("report", "--all", **screen.attach())
    assert [line.count("█") for line in screen.await_text("from the beginning").split("\n")[:3]] == [0, 30, 15]


def test_a_long_report_shows_progress_on_a_terminal_only(server, screen):
    append(server.state_dir, *job(T0, 2))
    script = """
import sys
from gpuwho.cli import main, progress
progress._FIRST_SHOWN_AFTER_S, sys.argv[1:] = 0, ["report", "--all"]
main()
"""
    server.python(script, **screen.attach())
    assert "reading" not in screen.await_text("alice")
    assert b"reading history" in screen.raw
    assert "reading" not in server.python(script, stderr=subprocess.STDOUT)


def test_a_large_log_gets_one_warning(server):
    append(server.state_dir, *job(T0, 2))
    append(server.state_dir, *[{"v": 1, "ev": "later", "t": T0}] * 99, kind="usage")
    (warning,) = server.run("report", "--log-max-size", "0.1K").stderr.splitlines()
    assert "over the" in warning
    assert "gpuwho prune" in warning
    assert (
        server.run("report", "--log-max-size", "0").stderr == server.run("report", "--log-max-size", "1K").stderr == ""
    )


def test_reading_needs_no_driver_but_does_need_the_directory(server):
    server.variables["LD_LIBRARY_PATH"] = ""
    server.variables["STATE_DIRECTORY"] = str(server.folder)
    for command in (["report"], ["events"], ["prune", "--all"]):
        assert "does not exist" in server.error(*command)
    server.state_dir.mkdir()
    assert "no GPU use" in server.output("report")
    assert "after its end" in server.error("report", "--since", "1d", "--until", "2d")
