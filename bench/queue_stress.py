"""Grants to 30 uids, with random kills, stops and hang-ups. Exits 1 if a lane was granted twice or a job got stuck.

Needs root. GRANTS is how many; RELEASE names an earlier release's `gpuwho`, whose jobs then share the queue.
"""

import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from gpuwho.queue.state import QueueReader
from gpuwho.settings import Settings
from tests.support.queueing import as_user, install_for_everyone
from tests.support.server import Server

GRANTS, RELEASE = int(os.environ.get("GRANTS", "100000")), os.environ.get("RELEASE")
UIDS, GPUS, TURNING_LIMIT = range(61_000, 61_030), 4, 8
BURST_EVERY_S, PATIENCE_S = 2.5, 60

# A job locks a file for each of its GPUs while it works. The kernel, not the queue, is the judge.
# It logs a letter: g for a first grant, r for a lane that it got back after a loan, and T for one granted twice.
WORK = """
IFS=,; set -- $CUDA_VISIBLE_DEVICES
exec 8<$0/$1 9<$0/${2:-none}
flock -n 8 && { [ -z "$2" ] || flock -n 9; } || printf T >>$0/log
printf g >>$0/log
exec sleep 0.01
"""
CLOSE = "exec 20>&-\n"
TURNS = """
import fcntl, gpuwho, os, sys, time
log = os.open(f"{sys.argv[1]}/log", os.O_WRONLY | os.O_APPEND)
cards = [os.open(f"{sys.argv[1]}/{name}", os.O_RDONLY) for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
os.write(log, b"g")
for _ in range(100):
    try:
        for card in cards:
            fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.write(log, b"T")
    time.sleep(0.001)
    for card in cards:
        fcntl.flock(card, fcntl.LOCK_UN)
    os.write(log, b"r" * gpuwho.turn())
"""


def leaving(script, loading_s):
    """A launcher that exits while its worker is still loading."""
    return f"(sleep {loading_s}\n{script}) &"


class Stress:
    def __init__(self, server, locks, python):
        self.server, self.log, self.luck = server, locks / "log", random.Random(1)
        self.wrappers, self.stopped, self.counts = {}, {}, Counter()
        self.longest_pause_s = self.longest_job_s = 0.0
        scripts = {"plain": (WORK, 30), "closes": (CLOSE + WORK, 25), "leaves": (leaving(WORK, 0.03), 8)}
        scripts["leaves late"] = leaving(WORK, 0.3), 2
        # The release can follow only the processes that keep the ticket open.
        if not RELEASE:
            scripts["closes, leaves"] = CLOSE + leaving(WORK, 0.03), 8
            scripts["closes, leaves late"] = CLOSE + leaving(WORK, 0.3), 2
        self.kinds = {name: (["bash", "-c", script, locks], weight) for name, (script, weight) in scripts.items()}
        self.kinds["turns"] = [python, "-S", "-c", TURNS, locks], 25

    def submit(self, uid, may_turn):
        luck, is_old = self.luck, RELEASE and uid % 3 == 0
        (kind,) = luck.choices(list(self.kinds), [weight for _, weight in self.kinds.values()])
        # Jobs that take turns last long, and would soon be the only ones.
        kind = "plain" if is_old or (kind == "turns" and not may_turn) else kind
        flags = "--gpus", luck.choice("1112"), "--class", luck.choice(["interactive", *["normal"] * 5])
        words = RELEASE if is_old else self.server.command, "run", *flags, "--", *self.kinds[kind][0]
        keywords = {"stderr": subprocess.DEVNULL, "env": self.server.env, "start_new_session": True}
        self.wrappers[uid] = subprocess.Popen(words, **keywords | ({} if is_old else as_user(uid))), time.monotonic()
        self.counts["jobs of the release" if is_old else f"jobs: {kind}"] += 1
        return kind

    def turning(self):
        """How many jobs of that kind are alive."""
        reader = QueueReader(SimpleNamespace(settings=Settings()), runtime_dir=str(self.server.runtime_dir))
        reader.drop_the_dead(state := reader.read_waiters(reader.read_holders([])))
        return sum("import fcntl" in job.cmd for job in state.holders + state.waiters)

    def victim(self):
        """A pidfd for one of this run's wrappers. Half are holders, whose moments are the critical ones."""
        pids = [wrapper.pid for wrapper, _ in self.wrappers.values()]
        with contextlib.suppress(OSError, IndexError):
            if self.luck.random() < 0.5:
                lease = self.luck.choice(list(self.server.runtime_dir.glob("leases/*"))).read_text()
                pids = re.findall(r"\bpid=(\d+)", lease)[-1:]
            pidfd = os.pidfd_open(pid := int(self.luck.choice(pids)))
            if os.stat(f"/proc/{pid}").st_uid in UIDS:
                return pidfd
            os.close(pidfd)
        return None

    def send(self, pidfd, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, number)
            self.counts[signal.Signals(number).name] += 1

    def misbehave(self, now):
        (number,) = self.luck.choices([signal.SIGKILL, signal.SIGHUP, signal.SIGSTOP, None], [6, 2, 3, 89])
        if number and (pidfd := self.victim()):
            self.send(pidfd, number)
            self.stopped[pidfd] = now + (number == signal.SIGSTOP) * (4 if self.luck.random() < 0.02 else 0.05)

    def run(self):
        granted, granted_at, burst_due = 0, time.monotonic(), 0.0
        while granted < GRANTS or self.wrappers:
            now, size = time.monotonic(), self.log.stat().st_size
            granted, granted_at = size, granted_at if size == granted else now
            self.longest_pause_s = max(self.longest_pause_s, now - granted_at)
            assert now - granted_at < PATIENCE_S, f"the queue is stuck:\n{self.server.output('status')}"
            for uid, (wrapper, began) in list(self.wrappers.items()):
                self.longest_job_s = max(self.longest_job_s, now - began)
                assert now - began < 5 * PATIENCE_S, f"{uid} is stuck:\n{self.server.output('status')}"
                if wrapper.poll() is not None:
                    assert self.wrappers.pop(uid)[0].returncode in (0, -signal.SIGKILL, -signal.SIGHUP, 129)
            # In bursts, between which the jobs that take turns have the cards to themselves.
            if granted < GRANTS and now >= burst_due:
                burst_due, room = now + BURST_EVERY_S, TURNING_LIMIT - self.turning()
                for uid in self.luck.sample(idle := sorted(set(UIDS) - self.wrappers.keys()), len(idle)):
                    room -= self.submit(uid, may_turn=room > 0) == "turns"
            if granted < GRANTS and self.wrappers:
                self.misbehave(now)
            for pidfd in [pidfd for pidfd, until in self.stopped.items() if until <= now]:
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(pidfd, signal.SIGCONT)
                del self.stopped[pidfd]
                os.close(pidfd)
            time.sleep(0.02)
        for pidfd in self.stopped:
            self.send(pidfd, signal.SIGCONT)
        # Jobs whose wrappers were killed are still to finish.
        while self.server.json("status")["jobs"]:
            assert time.monotonic() - granted_at < PATIENCE_S, f"a job is stuck:\n{self.server.output('status')}"


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Server(folder := Path(name))) as server:
        (folder / "prefix").mkdir()
        prefix, locks = install_for_everyone(folder / "prefix"), folder / "locks"
        folder.chmod(0o755)
        locks.mkdir()
        for lock in ("none", "log", *(f"GPU-{index}" for index in range(GPUS))):
            (locks / lock).touch()
            (locks / lock).chmod(0o666)
        site = next(prefix.glob("lib/*/site-packages"))
        python = (prefix / "bin/gpuwho-python").read_text().partition("\n")[0].removeprefix("#!")
        subprocess.run([python, "-m", "compileall", "-q", site], check=True)
        server.command = str(prefix / "bin/gpuwho")
        server.variables["LD_LIBRARY_PATH"] = str(site / "gpuwho/demo")
        server.play(*(f"gpu uuid=GPU-{index}" for index in range(GPUS)))
        server.output("collect")
        stress, began = Stress(server, locks, python), time.monotonic()
        stress.kinds["turns"][0][:0] = ["env", f"PYTHONPATH={site}"]
        try:
            stress.run()
        finally:
            for wrapper, _ in stress.wrappers.values():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(wrapper.pid, signal.SIGKILL)
        log = Counter((locks / "log").read_text())
    print(f"{log['g'] + log['r']} grants in {time.monotonic() - began:.0f} s, {log['r']} of them after a loan")
    print(f"{log['T']} of a lane that was held; {dict(sorted(stress.counts.items()))}")
    print(f"longest pause {stress.longest_pause_s:.1f} s; longest wait and run {stress.longest_job_s:.0f} s")
    return bool(log["T"])


if __name__ == "__main__":
    sys.exit(main())
