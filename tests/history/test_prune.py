import fcntl
import gzip
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

from tests.support.conditions import eventually
from tests.support.logs import append, job, write_state
from tests.support.server import finish

THIS_MONTH = time.strftime("%Y-%m", time.gmtime())


def moment(month, day=10):
    return int(datetime(2020, month, day, tzinfo=timezone.utc).timestamp())


@pytest.fixture(autouse=True)
def four_months(server):
    for begin in (moment(1), moment(2), moment(5), int(time.time())):
        append(server.state_dir, *job(begin, 0))
        append(server.state_dir, {"v": 1, "ev": "gap", "t": begin, "since": begin, "reason": ""}, kind="usage")
    (server.state_dir / "events-2020-05.jsonl.gz").write_bytes(gzip.compress(b""))


def months(server):
    found = {
        kind: sorted({p.name[len(kind) + 1 :][:7] for p in server.state_dir.glob(f"{kind}-*")})
        for kind in ("events", "usage")
    }
    assert found["events"] == found["usage"]
    return found["events"]


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["--keep", "3"], ["2020-02", "2020-05", THIS_MONTH]),
        (["--keep", "0"], [THIS_MONTH]),
        (["--keep", "9"], ["2020-01", "2020-02", "2020-05", THIS_MONTH]),
        (["--older-than", "2020-02-29 23:59"], ["2020-02", "2020-05", THIS_MONTH]),
        (["--older-than", "2020-03-01"], ["2020-05", THIS_MONTH]),
        (["--older-than", "2999-01-01"], [THIS_MONTH]),
        (["--all"], []),
    ],
)
def test_which_months_go(server, flags, left):
    server.output("prune", *flags, "--yes")
    assert months(server) == left


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ([], "--keep"),
        (["--all", "--keep", "1"], "not allowed"),
        (["--older-than", "6m", "-y"], "--keep 6"),
        (["--keep", "-1"], "'-1'"),
    ],
)
def test_what_is_refused(server, flags, named):
    assert named in server.error("prune", *flags)


def test_without_a_terminal_it_needs_yes_and_a_dry_run_never_asks(server):
    result = server.run("prune", "--all")
    assert (result.returncode, "--yes" in result.stderr) == (1, True)
    assert "2020-01" in server.output("prune", "--all", "--dry-run")
    assert len(months(server)) == 4


@pytest.mark.parametrize(("answer", "left"), [("y\n", 1), ("\n", 4), ("\x04", 4)])
def test_it_asks_without_holding_the_lock(server, screen, answer, left):
    prune = server.start("prune", "--keep", "1", **screen.attach())
    screen.await_text("Delete 3 months")
    with (server.state_dir / "collect.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    screen.type(answer)
    assert (finish(prune).returncode, len(months(server))) == (0, left)


def test_it_waits_for_the_lock(server):
    with (server.state_dir / "collect.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        prune = server.start("prune", "--all", "-y")
        eventually(
            lambda: any(
                "->" in line and f" {prune.pid} " in line for line in Path("/proc/locks").read_text().splitlines()
            )
        )
        assert len(months(server)) == 4
    assert (finish(prune).returncode, months(server)) == (0, [])


def test_a_job_that_ran_past_a_pruned_month_keeps_its_owner(server):
    append(server.state_dir, *job(moment(1), 24 * 120, pid=7, user="bo"))
    write_state(server.state_dir, int(time.time()))
    for keep in ("3", "2"):
        server.output("prune", "--keep", keep, "-y")
        assert server.rows("--day", "--until", "2020-05-05")["bo"]["gpu_hours"] == 24
    assert " bo " in server.output("events")
    server.output("prune", "--keep", "1", "-y")
    assert list(server.rows("--all")) == ["alice"]
    assert not (server.state_dir / "carried.jsonl").exists()
