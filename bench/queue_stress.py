"""10,000 grants to 30 uids, with random kills and stops. Exits 1 if a lane was ever granted twice. Needs root."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.queueing import as_user, install_for_everyone
from tests.support.server import Server

GRANTS, USERS, GPUS = int(os.environ.get("GRANTS", "10000")), 30, 4

# Each job locks a file for each of its GPUs for as long as it lives. The kernel, not the queue, is the judge.
JOB = """
IFS=,; set -- $CUDA_VISIBLE_DEVICES
exec 8<$0/$1 9<$0/${2:-none}
flock -n 8 && { [ -z "$2" ] || flock -n 9; } || echo TWICE >>$0/log
echo granted >>$0/log
exec sleep 0.02
"""


def stress(server, locks):
    luck, wrappers, stopped = random.Random(1), {}, {}
    counts = {"kills": 0, "stops": 0}
    progress = (0, time.monotonic())
    longest_stall_s = 0.0
    while (size := (locks / "log").stat().st_size) < GRANTS * len("granted\n"):
        now = time.monotonic()
        progress = progress if size == progress[0] else (size, now)
        longest_stall_s = max(longest_stall_s, now - progress[1])
        assert longest_stall_s < 60, "the queue is stuck"
        for uid in range(61_000, 61_000 + USERS):
            if uid in wrappers and wrappers[uid].poll() is not None:
                assert wrappers.pop(uid).returncode in (0, -9)
            if uid not in wrappers:
                flags = "--gpus", luck.choice("1112"), "--class", luck.choice(["interactive", "normal", "normal"])
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                command = "sh", "-c", JOB, locks
                wrappers[uid] = server.start("run", *flags, "--", *command, **quiet, **as_user(uid))
        victim = luck.choice(list(wrappers.values()))
        if luck.random() < 0.1:
            victim.kill()
            counts["kills"] += 1
        elif luck.random() < 0.03:
            victim.send_signal(signal.SIGSTOP)
            stopped[victim] = now + (4 if luck.random() < 0.03 else 0.05)
            counts["stops"] += 1
        for wrapper in [wrapper for wrapper, until in stopped.items() if until < now]:
            wrapper.send_signal(signal.SIGCONT)
            del stopped[wrapper]
        time.sleep(0.01)
    return counts | {"longest pause in grants, s": round(longest_stall_s, 1)}


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Server(folder := Path(name))) as server:
        (folder / "prefix").mkdir()
        prefix, locks = install_for_everyone(folder / "prefix"), folder / "locks"
        folder.chmod(0o755)
        locks.mkdir()
        for lock in ("none", "log", *(f"GPU-{index}" for index in range(GPUS))):
            (locks / lock).touch()
            (locks / lock).chmod(0o666)
        server.command = str(prefix / "bin/gpuwho")
        server.variables["LD_LIBRARY_PATH"] = str(next(prefix.glob("lib/*/site-packages/gpuwho/demo")))
        server.play(*(f"gpu uuid=GPU-{index}" for index in range(GPUS)))
        server.output("collect")
        counts = stress(server, locks)
        log = (locks / "log").read_text()
    print(f"{log.count('granted')} grants, {log.count('TWICE')} of a lane that was held, {counts}")
    return "TWICE" in log


if __name__ == "__main__":
    sys.exit(main())
