"""The fuzzers' starting inputs, and each input with which one has found a fault: what must be read from each."""

import json
import os
import re
import time
from datetime import datetime
from pathlib import Path
from unittest.mock import ANY

import pytest

from gpuwho.jsonline import encode
from tests.fuzz.targets import NOW, REFUSED, TARGETS, seeds

CASES = {f"{name}-seed-{number}": seed for name in TARGETS for number, seed in enumerate(seeds(name))}
CASES |= {path.name: path.read_bytes() for path in sorted(Path(__file__).with_name("findings").iterdir())}
EVENTS, USAGE, GAUGES = "events-2026-09.jsonl", "usage-2026-09.jsonl", "gauges/2026-09-21.jsonl"


def utc(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


def windows(moment, quarter, day):
    """From the moment until now; and until the moment from the start of its quarter, and of its day."""
    return [(moment, NOW), (utc(f"{quarter} 00:00"), moment), (utc(f"{day} 00:00"), moment), REFUSED]


def ticket(state, gpus=("GPU-0",)):
    return {"jobs": [(state, "a1", "x", 5, list(gpus), 3.0)], "stopped": [], "turns": [], "days": []}


EXPECTED = {
    # Access, the slice's uid, Slurm job, container, host paths, hidepid.
    "cgroups-seed-0": ("container", 1001, None, "a" * 64, {}, False),
    "cgroups-seed-1": ("slurm", 1, "42", None, {}, False),
    "cgroups-seed-2": ("container", None, None, "lab", {}, False),
    "cgroups-seed-3": ("unknown", None, None, None, {"/home/a b": True, "/proc": False}, True),
    # What the text hides as ignore rules, and what it sets as settings.
    "rules-seed-0": (["Xorg :0", "train2", "B 1", "C 2"], REFUSED),
    "rules-seed-1": ([], {"rates": ({"rate": "0.1", "from": "2026-01-01", "model": "a"},)}),
    # As a size, a duration and a rate.
    "sizes-seed-0": [3 << 29, REFUSED, REFUSED],
    "sizes-seed-1": [30 << 20, 1800, REFUSED],
    "sizes-seed-2": [int(0.04 * (1 << 20)), 0.04, "0.04"],
    "sizes-seed-3": [512 << 20, 512, "512"],
    "times-seed-0": windows(utc("2026-03-01 11:30:05"), "2026-01-01", "2026-03-01"),
    "times-seed-1": windows(NOW - 7 * 86_400, "2026-07-01", "2026-09-26"),
    "times-seed-2": windows(1_790_000_000, "2026-07-01", "2026-09-21"),
    "times-seed-3": [REFUSED, REFUSED, REFUSED, (utc("2026-03-01 00:00"), utc("2026-04-01 00:00"))],
    # Held back to a moment that is in the year 9999 in every time zone.
    "times-seed-4": [REFUSED, *windows(253_402_200_000, "9999-10-01", "9999-12-30")[1:]],
    # The command, its GPUs, the width and whether in colour.
    "requests-seed-0": ("snapshot", [0, 3], 80, True),
    "requests-seed-1": ("status", None, None, False),
    "tickets-seed-0": ticket("waiting", []),
    "tickets-seed-1": ticket("running"),
    "tickets-seed-2": ticket("waiting"),
    "tickets-seed-3": {"jobs": [], "stopped": [("5f0c11aa", 7200, 3600)], "turns": [3], "days": [("2026-09-21", 7200)]},
    "journals-seed-0": {
        "tasks": [("done", 0), ("waiting", None), ("running", None), ("done", 124), *[("waiting", None)] * 2]
    },
    "journals-run-that-is-no-file-name": {"tasks": [("waiting", None)] * 6},
    # The target also files the mark as an open one, which a mark with a stop cannot be.
    "marks-seed-0": {"windows": [("4219", 120, 48_444)], "broken": {f"marks/open.{os.geteuid()}.0.0"}},
    "logs-seed-0": {
        "hours": {"alice": 2.006, "bo": 2.0},
        "billed": {"alice": None, "bo": None},
        "running": [31_877],
        "broken": set(),
    },
    "logs-seed-1": {
        "hours": {"alice": 0.125, "bo": 0.039},
        "gib_hours": {"alice": 0.25, "bo": 0.467},
        "billed": {"alice": 0.25, "bo": 0.467},
        "running": [7],
        "broken": set(),
    },
    "logs-seed-2": {
        "hours": {"bo": 0.033, "carmen": 0.033},
        "process": ("bo", 120, 14_540, {"min": 49, "mean": 53.5, "max": 58}),
        "broken": {"state.json"},
    },
    # bo's start is broken, and its end still names bo. A mean of 1e308 costs that one figure.
    "logs-infinite-mean": {
        "hours": {"bo": 0.033, "unknown": 0.033},
        "process": ("bo", 120, 14_540, {"min": 49, "mean": None, "max": 58}),
        "broken": {f"{EVENTS}:1", f"{GAUGES}:2", "state.json"},
    },
    "logs-minute-held-for-no-time": {
        "hours": {},
        "billed": {},
        "running": [],
        "broken": {"state.json", "server.json", *(f"{file}:{line}" for file in (EVENTS, USAGE) for line in (1, 2, 3))},
    },
    # One whole minute is left in the window. Its 6 GiB were alice's, whose start is broken.
    "logs-negative-size": {
        "gib_hours": {"bo": 0.2, "unknown": 0.1},
        "broken": {f"{EVENTS}:1", f"{EVENTS}:2", f"{USAGE}:3", "state.json"},
    },
    # The end that lasted 2**63 seconds is line 9, and gives nobody any hours.
    "logs-time-out-of-range": {
        "users": {"alice", "bo", "carmen", "unknown"},
        "hours": {},
        "broken": {"state.json", "server.json", *(f"{EVENTS}:{n}" for n in (3, 5, 9))}
        | {f"{USAGE}:{n}" for n in (1, 2, 5)},
    },
}


def named_as_broken(warnings, folder):
    return {re.match(rf"{re.escape(str(folder))}/([\w./-]+(:\d+)?)", warning)[1] for warning in warnings}


def by_user(rows, key):
    return {row["user"]: row[key] and round(row[key], 3) for row in rows}


def logs_digest(read, folder):
    process = json.loads(encode(read["process"]))
    return {
        "users": {row["user"] for row in read["report"]},
        "hours": {user: hours for user, hours in by_user(read["report"], "gpu_hours").items() if hours},
        "gib_hours": {user: used for user, used in by_user(read["report"], "gib_hours").items() if used},
        "billed": by_user(read["bill"]["rows"], "gib_hours"),
        "running": [entry["pid"] for entry in read["state"]["open"]],
        "process": process != REFUSED and tuple(process[key] for key in ("user", "run_s", "max_mem_mb", "sm_util")),
        "broken": named_as_broken(read["warnings"], folder),
    }


def tickets_digest(read, folder):
    keys = "state", "id", "label", "vram", "uuids", "budget_s"
    return {
        "jobs": [tuple(job[key] for key in keys) for job in read["status"]["jobs"]],
        "stopped": [(job["id"], job["run_s"], job["budget_s"]) for job in read["notable"][0]],
        "turns": [row["turns"] for row in read["pace"]],
        "days": [(row["day"], row["held"]) for row in read["days"]],
    }


def marks_digest(read, folder):
    found = [(window["id"], window["run_s"], window["energy_j"]) for window in read["windows"]]
    return {"windows": found, "broken": named_as_broken(read["warnings"], folder)}


def journals_digest(read, folder):
    return {"tasks": [(task["state"], task["exit"]) for task in read]}


DIGESTS = {"journals": journals_digest, "logs": logs_digest, "tickets": tickets_digest, "marks": marks_digest}


@pytest.fixture(autouse=True)
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("case", CASES)
def test_what_is_read_and_what_is_named_as_broken(tmp_path, case):
    target, expected = case.partition("-")[0], EXPECTED[case]
    read = TARGETS[target](CASES[case], tmp_path)
    if target in DIGESTS:
        read = DIGESTS[target](read, tmp_path)
        expected = dict.fromkeys(read, ANY) | expected
    assert read == expected
