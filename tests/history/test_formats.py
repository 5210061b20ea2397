"""What each release stored must open in every later one. The samples are never changed, only added to."""

import shutil
from pathlib import Path

import pytest

KEYS = "gpu_hours", "jobs", "avg_util", "peak_mem_mb", "gib_hours", "idle_hours"
EXPECTED = {
    "0.1.2": {"alice": (2.006, 1, 79, 14_540, None, None), "bo": (2, 1, None, None, None, None)},
    "1": {
        "cy": (959, 1, None, None, None, None),
        "alice": (0.125, 1, None, None, 0.55, 0),
        "bo": (0.083, 1, 0, 12_288, 1, 0.083333),
        "unknown": (0.01, 1, 50, 1024, None, None),
    },
}


@pytest.mark.parametrize("version", EXPECTED)
def test_a_stored_history_opens_and_is_carried_on(server, version):
    shutil.copytree(Path(__file__).with_name("formats") / version, server.state_dir)

    def figures():
        return {user: tuple(row[key] for key in KEYS) for user, row in server.rows("--all").items()}

    assert figures() == EXPECTED[version]
    assert len(server.output("collect", "-v").splitlines()) == 1
    assert (figures(), server.run("report", "--all").stderr) == (EXPECTED[version], "")
