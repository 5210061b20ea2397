"""Kills a real collector 1,000 times in mid-tick while jobs come and go. Exits 1 unless the history is whole."""

import collections
import contextlib
import itertools
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.support.fake_proc import FakeProc
from tests.support.server import Server

KILLS = 1000


def whole_lines(paths):
    for path in sorted(paths):
        for text in path.read_text().splitlines():
            with contextlib.suppress(ValueError):
                yield json.loads(text)


def kill_repeatedly(server, proc):
    """Returns how long each job was listed, by pid. A job leaves only once its start is in the log."""
    luck, listed, lives, pids, kills = random.Random(1), {}, {}, itertools.count(100), 0
    while kills < KILLS:
        started = {event["pid"] for event in whole_lines(server.state_dir.glob("events-*"))}
        for pid in [pid for pid in listed if pid in started and luck.random() < 0.2]:
            lives[pid] = time.time() - listed.pop(pid)
        proc.add(pid := next(pids), argv=[b"job%d" % pid])
        listed[pid] = time.time()
        server.play("gpu", "gpu", *(f"process gpu={pid % 2} pid={pid} mem=1G util=50" for pid in listed), traced=True)
        server.trace.unlink(missing_ok=True)
        if luck.random() < 0.02:
            (server.state_dir / "state.json").unlink(missing_ok=True)

        collector = server.start("collect", *["--follow", "-i", "0.001"] * (luck.random() < 0.7))
        while not server.calls("accounting_mode") and collector.poll() is None:
            pass
        # From the driver's last answer to the end of the writes takes a few milliseconds.
        time.sleep(luck.uniform(0, 0.006))
        collector.kill()
        stderr = collector.communicate()[1]
        assert not stderr, stderr
        kills += collector.returncode == -9
    server.play("gpu", "gpu", *(f"process gpu={pid % 2} pid={pid} mem=1G" for pid in listed))
    server.output("collect")
    server.play("gpu", "gpu")
    server.output("collect")
    return lives | {pid: time.time() - since for pid, since in listed.items()}


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Server(Path(folder))) as server:
        proc = FakeProc(server.folder / "proc")
        server.variables["GPUWHO_PROC_ROOT"] = str(proc.root)
        lives = kill_repeatedly(server, proc)
        lines = collections.Counter((e["pid"], e["ev"]) for e in whole_lines(server.state_dir.glob("events-*")))
        rows = {row["pid"]: row for row in server.json("report", "--by", "job")["rows"]}
    faults = [
        f"job {pid}, listed for {life_s:.1f} s: {lines[pid, 'start']} starts, {lines[pid, 'end']} ends, {rows.get(pid)}"
        for pid, life_s in lives.items()
        if (lines[pid, "start"], lines[pid, "end"], rows.get(pid, {}).get("jobs")) != (1, 1, 1)
        # A start that the state never got is known only to the second.
        or (rows[pid]["gib_hours"] or 0) * 3600 > life_s + 1
    ]
    print(*faults, f"{KILLS} kills, {len(lives)} jobs, {len(rows)} reported, {len(faults)} faults", sep="\n")
    return bool(faults) or len(rows) != len(lives)


if __name__ == "__main__":
    sys.exit(main())
