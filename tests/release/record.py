"""Records the samples of the installed release, and its answers on them, in samples/VERSION.

    python -m tests.release.record              # from the top of the tree; needs cc and MariaDB
    python -m tests.release.record --answers    # after adding a question: keep the samples, and ask again

Use a Python in which that release is installed. What has been recorded is never changed to make a test pass.
"""

import argparse
import contextlib
import gzip
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import gpuwho
from tests.release import machine as made_up
from tests.release.machine import LAST_TICK, MIDNIGHT, SAMPLES, Machine, build_library, real_boot_id
from tests.release.questions import DATABASE_TOPICS, TOPICS, Database
from tests.support.conditions import eventually
from tests.support.programs import PASSWORD, running_database
from tests.support.queueing import Queue
from tests.support.server import Server

SETTINGS = """\
[snapshot]
driver_timeout = "30s"
unattributed_limit = "300M"

[privacy]
commands = "full"

[owners]
homes = ["/home", "/data/users"]
subuid_file = "/nonexistent/subuid"
rules = [
  { cgroup = "/system.slice/ollama.service", user = "ollama", owner = "inference" },
  { container = "0123456789ab", command = "python *", mount = "/data/vision/*", owner = "vision" },
]

[queue]
lanes = [2, 1]
aging = "10m"
grace = "2s"
mem_max_by = "sampling"
admin_group = "71000"
budget = "12h"
stall = "30m"
mem_max = "200G"
vram_max = "40G"

[server]
name = "atlas.lab"

[billing]
currency = "EUR"
rate = 0.4
rates = [
  { rate = 0.5, from = 2026-10-01 },
  { rate = 0.9, model = "H100" },
  { rate = 0.75, model = "H100", from = 2026-10-01 },
]

[board]
title = "The lab's GPUs"
planned = [{ name = "delphi", gpus = 8, model = "B200", cores = 112, threads = 224, memory = "2T", note = "on order" }]

[database]
url = "mysql://gpuwho@db.invalid/gpus"
password_file = "/nonexistent/db-password"
"""
RULES = """\
# One rule of each kind.
Xorg
cmd:*--dry-run*  # a comment after a rule
user:eli-bot
uid:121
"""
HISTORY_OF_0_1_2 = Path(__file__).parents[1] / "history/formats/0.1.2"


@contextlib.contextmanager
def new_machine(library, name="atlas"):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Server(Path(folder))) as server:
        server.folder.chmod(0o755)
        with contextlib.closing(Machine(server, library, name)) as machine:
            yield machine


def keep(folder, target):
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("*.lock"), copy_function=shutil.copyfile)


class Resident:
    """A resident collector that ticks when it is told to."""

    def __init__(self, machine):
        self._machine, self.process = machine, None

    def tick(self, now, *processes, **scenario):
        machine, server = self._machine, self._machine.server
        machine.now = now
        machine.show(*processes, **scenario)
        machine.set_clock(now)
        if not self.process:
            paced = server.env | {"MACHINE_PACED": "1"}
            self.process = server.start("collect", "--follow", "--interval", 60, env=paced)
        state = server.state_dir / "state.json"
        eventually(lambda: json.loads(state.read_text(errors="replace"))["last_tick"] == now)
        time.sleep(0.6)  # for the threads that sample PCIe traffic and hear XIDs

    def mark(self, *arguments):
        server = self._machine.server
        server.output("job", *arguments)
        os.utime(server.state_dir / "marks", (self._machine.now + 1,) * 2)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0
        self.process = None


def run_short_jobs(server):
    """One of each kind that the diary knows."""
    turns = "for ms in 120 340 90; do sleep 0.1; gpuwho turn --work-ms $ms --longest-ms 40; done; gpuwho turn"
    server.output("run", "--gpu", 3, "--as", "tune", "--", "sh", "-c", turns)
    server.output("run", "--gpu", 3, "--as", "timing", "--class", "bench", "--", "sleep", 0.7)
    assert server.run("run", "--gpu", 3, "--as", "tune", "--budget", 0.2, "--", "sleep", 60).returncode == 124
    assert server.run("run", "--gpu", 3, "--gpu", 4, "--", "sh", "-c", "sleep 0.3; exit 3").returncode == 3


def record_atlas(machine, samples):
    """0.1.2's history, then a resident collector's. No job runs through the outage."""
    m, server, resident = made_up, machine.server, Resident(machine)
    server.settings.write_text(SETTINGS)
    server.rules.write_text(RULES)
    shutil.copytree(HISTORY_OF_0_1_2, server.state_dir)
    minute = iter(range(MIDNIGHT - 870, LAST_TICK + 1, 60))

    def ticks(count, *processes, **scenario):
        for _ in range(count):
            resident.tick(next(minute), *processes, m.DESKTOP, **scenario)

    ticks(1)
    run_short_jobs(server)
    os.utime(server.state_dir / "marks", (machine.now,) * 2)
    ticks(3, m.SERVICE, m.SECOND_PATH._replace(pid=4001, mem="11G"))
    finished = [
        f"record gpu=0 pid=4001 start_us={(machine.now - 140) * 10**6} time_ms=165000 util=43 max_mem=12G",
        f"record gpu=1 pid=4002 start_us={(machine.now + 10) * 10**6} time_ms=36000 util=50 max_mem=1G",
    ]
    ticks(2, more=finished)
    resident.stop()
    for _ in range(5):
        next(minute)

    ticks(1)
    resident.mark("start", "train-7", "--gpu", 0)
    resident.mark("start", "4242", "--gpu", 1, "--gpu", 2)
    ticks(5, m.TRAINING, m.SLURM_JOB)
    ticks(4, m.TRAINING, m.SLURM_JOB, m.SECOND_PATH, m.NOTEBOOK)
    trouble = {"first_card": "corrected=2 replays=1 power_ms=45000 thermal_ms=9000", "more": ["xid gpu=0 code=31"]}
    ticks(4, m.TRAINING._replace(mem="52G", util=97), m.SLURM_JOB, m.NOTEBOOK, **trouble)
    ticks(1, m.TRAINING, m.NOTEBOOK, **trouble)
    resident.mark("stop", "train-7")
    resident.mark("stop", "4242")
    ticks(4, m.TRAINING, m.NOTEBOOK, m.SERVICE, **trouble)
    run_short_jobs(server)
    resident.mark("start", "still open", "--gpu", 0)
    running = [process for process in m.RUNNING_NOW if process != m.DESKTOP]
    ticks(7, *running, **trouble)

    with contextlib.closing(Queue(server)) as queue:
        lender = queue.running("--gpu", 3, "--as", "sweep", "--vram", "10G")
        ticks(1, *running, **trouble)
        borrower = queue.waiting("--gpu", 3, "--as", "probe", "--class", "interactive", "--budget", 100)
        lender.tell("gpuwho turn")
        borrower.await_start()
        ticks(1, *running, **trouble)
        # Only the served file puts the second of these before the first.
        queue.waiting("--gpu", 3, "--as", "tune")
        ticks(1, *running, **trouble)
        queue.waiting("--gpu", 3, "--as", "fresh", "--vram", "20G")
        queue.waiting("--gpu", 0, "--gpu", 1, "--class", "background")
        ticks(1, *running, **trouble)
        assert machine.now == LAST_TICK, machine.now - LAST_TICK
        server.output("pause")
        keep(server.state_dir, samples / "state/atlas")
        keep_runtime(server.runtime_dir, samples / "run")
    for path in (server.settings, server.rules):
        shutil.copy(path, samples)


def keep_runtime(folder, target):
    fifos = sorted(path.name for path in folder.glob("queue/*") if path.is_fifo())
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("settings.cache", *fifos))
    (target / "fifos").write_text("".join(f"{name}\n" for name in fifos))
    (target / "prompt").write_text((folder / "prompt").read_text().replace(real_boot_id(), made_up.BOOT_ID))


def collect_at(machine, moments, *processes):
    for now in moments:
        machine.set_clock(now)
        machine.show(*processes)
        machine.server.output("collect")


def record_boreas(machine, samples):
    """Single ticks, as from a timer. Its administrator has gzipped September's events."""
    state_dir, m = machine.server.state_dir, made_up
    collect_at(machine, range(MIDNIGHT - 270, MIDNIGHT + 300, 120), m.TRAINING, m.AWKWARD)
    collect_at(machine, range(MIDNIGHT + 330, MIDNIGHT + 700, 120), m.SECOND_PATH._replace(gpus=(1,)))
    collect_at(machine, range(MIDNIGHT + 810, LAST_TICK + 1, 120))
    september = state_dir / "events-2026-09.jsonl"
    september.with_suffix(".jsonl.gz").write_bytes(gzip.compress(september.read_bytes(), mtime=0))
    september.unlink()
    keep(state_dir, samples / "state/boreas")


def record_pruned(machine, samples):
    """Two jobs that run on past a pruned month. One of them has not ended."""
    lasting = made_up.NOTEBOOK._replace(gpus=(0,))
    collect_at(machine, range(MIDNIGHT - 150, MIDNIGHT + 400, 120), made_up.TRAINING, lasting)
    collect_at(machine, [MIDNIGHT + 450], lasting)
    machine.server.output("prune", "--keep", 1, "--yes")
    keep(machine.server.state_dir, samples / "state/pruned")


def record_outage(machine, samples):
    """A job that runs through an outage of the collector."""
    collect_at(machine, [MIDNIGHT + seconds for seconds in (30, 90, 150, 750, 810, 870)], made_up.TRAINING)
    collect_at(machine, [MIDNIGHT + 930])
    keep(machine.server.state_dir, samples / "state/outage")


def new_database(machine, mariadb):
    machine.server.variables["GPUWHO_DB_PASSWORD"] = PASSWORD
    return Database(mariadb, mariadb.new_database())


def record_database(machine, samples, mariadb):
    machine.restore(samples)
    url = new_database(machine, mariadb).url
    for folder in (machine.server.state_dir, machine.server.folder / "boreas"):
        machine.server.output("push", "--db", url, "--state-dir", folder)
    command = ["mariadb-dump", "--no-defaults", f"--socket={mariadb.folder}/socket", "--user=root", "--compact"]
    dump = subprocess.run([*command, url.rpartition("/")[2]], check=True, capture_output=True, text=True).stdout
    # The lines in comments set up the client that made the dump.
    (samples / "database.sql").write_text("".join(line for line in dump.splitlines(True) if not line.startswith("/*")))


def record_answers(library, samples, mariadb):
    (samples / "answers").mkdir(exist_ok=True)
    for name, topic in (TOPICS | DATABASE_TOPICS).items():
        with new_machine(library) as machine:
            database = [new_database(machine, mariadb)] if name in DATABASE_TOPICS else []
            answers = dict(topic(machine, samples, *database))
        lines = [
            f"{json.dumps(question)}: {json.dumps(answer, separators=(',', ':'))}"
            for question, answer in answers.items()
        ]
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        (samples / f"answers/{name}.json").write_text(text.replace(str(machine.server.folder), "FOLDER"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--answers", action="store_true", help="keep the samples, and record only the answers")
    only_answers, samples = parser.parse_args().answers, SAMPLES / gpuwho.__version__
    if samples.exists() != only_answers:
        parser.error(f"{samples} {'does not exist' if only_answers else 'exists already'}")
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder, running_database() as mariadb:
        library = build_library(Path(folder))
        if not only_answers:
            histories = {
                record_atlas: "atlas",
                record_boreas: "boreas",
                record_pruned: "castor",
                record_outage: "castor",
            }
            for record, name in histories.items():
                with new_machine(library, name) as machine:
                    record(machine, samples)
            with new_machine(library) as machine:
                record_database(machine, samples, mariadb)
        record_answers(library, samples, mariadb)


if __name__ == "__main__":
    main()
