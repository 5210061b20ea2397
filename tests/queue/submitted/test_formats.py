"""Submissions as each version stored them."""

import os
import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize("sample", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name)
def test_a_sweep_that_was_left_half_done_carries_on(server, desk, sample):
    server.settings.write_text('queue.keep = "3650d"')
    server.output("run", "--", "true")
    folder = shutil.copytree(sample, server.state_dir / f"spool/submitted.{os.geteuid()}.0a1b2c3d")
    (request,) = folder.glob("*.request")
    request.write_text(request.read_text().replace("@RAN@", str(desk.folder / "ran")))
    assert [(row["id"], row["cause"], row["tasks"]) for row in desk.waiting()] == [("5eed0001", "stranded", 3)]
    server.output("rerun", "--waiting")
    assert (desk.wait("grid"), desk.ran()) == (1, ["5x", "6x", "2x"])
    tasks = server.json("job", "show", "grid")["tasks"]
    assert [task["exit"] for task in tasks] == [0, 0, None, 124, 0, 0]
    assert (tasks[0]["run_s"], tasks[1]["attempts"]) == (60, 2)
