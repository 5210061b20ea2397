"""Summaries as files, through the real command: who makes them, when they are believed, and when they go."""

import gzip
import os
import re
import shutil
import stat
import sys
import zlib
from pathlib import Path

import psutil
import pytest

from gpuwho import __version__
from gpuwho.history.query.amounts import GIB_HOUR
from tests.support import logs
from tests.support.conditions import eventually, needs_root
from tests.support.labs import Lab, use
from tests.support.queueing import as_user
from tests.support.server import finish

MARCH, DAY = 1_740_787_200, 86_400  # 2025
MONTHS = ["2025-03", "2025-04"]
ANA, BO = 61_001, 61_002


class History:
    """Two months, in each of which alice ran three jobs of an hour."""

    def __init__(self, server):
        self.server, self.path, self.folder = server, server.state_dir, server.state_dir / "summaries"
        self.events, self.usage = self.path / "events-2025-03.jsonl", self.path / "usage-2025-03.jsonl"
        self.summary = self.folder / "2025-03.msgpack"
        lab = Lab(self.path, now=MARCH + DAY)
        for pid in range(6):
            lab.now += 30 * DAY * (pid == 3)
            lab.run(3600, [use(pid, pst=int(lab.now))]).run(120)

    def months(self):
        return sorted(path.stem for path in self.folder.glob("*.msgpack"))

    def hours(self, *flags, **keywords):
        return {user: row["gpu_hours"] for user, row in self.rows(*flags, **keywords).items()}

    def rows(self, *flags, **keywords):
        return {row["user"]: row for row in self.server.json("report", "--all", *flags, **keywords)["users"]}

    def rewrite(self, old, new):
        """Changes March's summary, and leaves it well-formed."""
        content = self.summary.read_bytes()[4:].replace(old, new)
        self.summary.write_bytes(zlib.crc32(content).to_bytes(4, "big") + content)

    def mark(self, **keywords):
        """Has summaries made, and renames alice in March's, so that a report shows whether it believes that one."""
        assert self.hours(**keywords) == {"alice": 6}
        self.rewrite(b"alice", b"MARKD")
        assert self.is_believed(**keywords)

    def is_believed(self, **keywords):
        return "MARKD" in self.rows(**keywords)

    def give_to(self, uid):
        for path in [self.path, *self.path.rglob("*")]:
            os.chown(path, uid, uid)


@pytest.fixture
def history(server):
    return History(server)


@pytest.fixture
def shared_history(history, server, public_install):
    """With a gpuwho that any uid can run."""
    server.command = str(public_install / "bin/gpuwho")
    return history


def test_a_report_leaves_those_of_its_window_and_they_are_safe_to_delete(history, server):
    server.output("report", "--all", "--by", "job")
    assert history.months() == []
    ask = "report", "--in", "2025-04", "--bill", "--csv"
    first = server.output(*ask)
    made = (history.folder / "2025-04.msgpack").stat().st_mtime_ns
    assert (server.output(*ask), history.months()) == (first, ["2025-04"])
    assert (history.folder / "2025-04.msgpack").stat().st_mtime_ns == made
    shutil.rmtree(history.folder)
    assert (server.output(*ask), history.months()) == (first, ["2025-04"])


def test_a_bill_that_cuts_a_month_uses_the_sums_of_its_days(history, server):
    def gib_hours():
        return server.json("report", "--bill", "--since", "2025-03-02", "--until", "2025-03-03")["total"]["gib_hours"]

    assert gib_hours() == 30
    history.rewrite(*((figure * GIB_HOUR).to_bytes(8, "big") for figure in (30, 31)))
    assert gib_hours() == 31


def test_lines_that_are_appended_count_beside_the_summary(history):
    history.mark()
    logs.append(history.path, *logs.job(MARCH + 9 * DAY, 2, pid=77, user="bo"))
    assert history.hours() == {"alice": 3, "MARKD": 3, "bo": 2}


@pytest.mark.parametrize("log", ["events-2025-03", "events-2025-04", "usage-2025-03"])
def test_a_summed_line_that_is_repeated_later_counts_once(history, log):
    before = history.rows()
    history.mark()
    summed = history.events if log.startswith("events") else history.usage
    with (history.path / f"{log}.jsonl").open("a") as file:
        file.write(summed.read_text().splitlines(keepends=True)[3])
    assert history.rows() == before


def edit_in_place(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(path.read_bytes().replace(b"alice", b"carol").replace(b"[10240]", b"[20480]"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def compress(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def replace(path):
    os.replace(shutil.copy2(path, f"{path}.copy"), path)


def shorten(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("change", [edit_in_place, compress, replace, shorten, os.unlink])
@pytest.mark.parametrize("kind", ["events", "usage"])
def test_a_log_that_changes_is_summed_again(history, kind, change):
    history.mark()
    change(getattr(history, kind))
    rows = history.rows()
    assert b"MARKD" not in history.summary.read_bytes()
    shutil.rmtree(history.folder)
    history.folder.touch()  # which keeps summaries from being made
    assert rows == history.rows()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda history: shorten(history.summary),
        lambda history: os.truncate(history.summary, 0),
        lambda history: history.summary.write_bytes(history.summary.read_bytes().replace(b"MARKD", b"MARKE")),
        lambda history: history.rewrite(__version__.encode(), b"9" * len(__version__)),
        lambda history: history.rewrite(b"whole", b"other"),
        lambda history: shutil.copy(history.folder / "2025-04.msgpack", history.summary),
        lambda history: history.summary.chmod(0o666),
        lambda history: (history.summary.unlink(), os.mkfifo(history.summary)),
    ],
    ids=["truncated", "empty", "damaged", "version", "layout", "another month's", "writable by all", "FIFO"],
)
def test_a_spoiled_summary_is_replaced_in_silence(history, server, spoil):
    history.mark()
    spoil(history)
    result = server.run("report", "--all")
    assert (result.returncode, result.stderr, "MARK" in result.stdout) == (0, "", False)
    history.mark()


def test_they_are_pruned_with_their_logs(history, server):
    history.mark()
    (history.folder / "2025-03.msgpack.new").touch()
    server.output("prune", "--keep", 1, "--yes")
    assert (os.listdir(history.folder), history.hours()) == (["2025-04.msgpack"], {"alice": 3})
    server.output("prune", "--all", "--yes")
    assert history.months() == []


def test_a_summary_is_no_more_readable_than_its_logs(history):
    def modes():
        history.hours(umask=0o077)
        return [stat.S_IMODE(path.stat().st_mode) for path in (history.folder, *sorted(history.folder.iterdir()))]

    assert modes() == [0o755, 0o644, 0o644]
    history.usage.chmod(0o640)
    assert modes() == [0o755, 0o600, 0o644]


def test_nothing_is_written_or_deleted_through_a_link(history, server):
    (elsewhere := server.folder / "elsewhere").mkdir()
    (elsewhere / "2020-01.msgpack").touch()
    history.folder.symlink_to(elsewhere)
    assert history.hours() == {"alice": 6}
    server.output("prune", "--all", "--yes")
    assert os.listdir(elsewhere) == ["2020-01.msgpack"]


def test_users_believe_roots_and_leave_none_in_its_directory(shared_history):
    history = shared_history
    history.path.chmod(0o777)
    assert (history.hours(**as_user(ANA)), history.folder.exists()) == ({"alice": 6}, False)
    history.mark()
    assert history.is_believed(**as_user(ANA))


def test_a_users_are_believed_by_that_user_alone(shared_history, server):
    history = shared_history
    history.give_to(ANA)
    assert (history.hours(), history.folder.exists()) == ({"alice": 6}, False)
    history.mark(**as_user(ANA))
    assert [history.is_believed(**keywords) for keywords in ({}, as_user(BO), as_user(ANA))] == [False, False, True]
    # In root's copy of the directory, the summary is root's file.
    shutil.copytree(history.path, server.folder / "copy")
    assert history.hours("--state-dir", server.folder / "copy") == {"alice": 6}


@pytest.mark.parametrize("closed", ["path", "folder"])
def test_a_read_only_directory_is_read_in_full(shared_history, closed):
    history = shared_history
    getattr(history, closed).mkdir(exist_ok=True)
    history.give_to(ANA)
    getattr(history, closed).chmod(0o555)
    assert (history.hours(**as_user(ANA)), history.months()) == ({"alice": 6}, [])


def test_a_single_tick_makes_them_once_an_hour_and_drops_orphans(history, server):
    history.folder.mkdir()
    (history.folder / "2024-01.msgpack").touch()
    assert server.run("collect").stderr == ""
    assert history.months()[:2] == MONTHS
    history.rewrite(b"alice", b"MARKD")
    assert history.is_believed()


def test_a_single_tick_holds_no_lock_meanwhile(history, server):
    job = server.job()
    script = f"""
import subprocess, sys
from gpuwho.cli import main
from gpuwho.history.collect import summariser
def tick_again(*_):
    with open({str(server.scenario)!r}, "a") as scenario:
        scenario.write("process gpu=0 pid={job.pid} mem=1G")
    subprocess.run([{server.command!r}, "collect", "-v"])
summariser._keep, sys.argv[1:] = tick_again, ["collect"]
main()"""
    assert f'"pid":{job.pid}' in server.python(script).replace(" ", "")


@pytest.mark.parametrize("confined", [False, pytest.param(True, marks=needs_root)])
def test_the_resident_has_a_child_make_them(history, server, confined):
    unit = (Path(__file__).parents[3] / "systemd/gpuwho.service").read_text()
    allowed = re.search("CapabilityBoundingSet=(.*)", unit)[1].lower().replace("cap_", "+").split()
    confine = ["setpriv", "--no-new-privs", "--bounding-set", ",".join(["-all", *allowed])] * confined
    collector = server.spawn(*confine, server.command, "collect", "--follow", "-i", "0.02", stderr=-1, text=True)
    eventually(lambda: history.months()[:2] == MONTHS)
    eventually(lambda: not psutil.Process(collector.pid).children())
    collector.terminate()
    assert finish(collector).stderr == ""
    history.rewrite(b"alice", b"MARKD")
    assert history.is_believed()


def test_the_resident_ticks_on_beside_a_slow_child_and_ends_it_when_stopped(history, server):
    server.play("gpu", traced=True)
    script = """
from gpuwho.cli import main
from gpuwho.history.collect import summariser
summariser._PROGRAM = "import time; time.sleep(100)"
main()"""
    collector = server.spawn(sys.executable, "-c", script, "collect", "--follow", "-i", "0.02")
    (child,) = eventually(psutil.Process(collector.pid).children)
    server.await_looks(3)
    assert psutil.Process(collector.pid).children() == [child]
    collector.terminate()
    assert finish(collector).returncode == 0
    assert not child.is_running()
