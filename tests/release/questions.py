"""What is asked of the samples: by record.py of the release, and by the tests of every later version.

A topic yields each question with its answer. Only the installed command and the public API may be used here.
"""

import csv
import http.server
import io
import json
import re
import shlex
import threading
from pathlib import Path
from typing import NamedTuple

from tests.release import machine as made_up
from tests.release.machine import LAST_TICK, MIDNIGHT, NOW, real_boot_id
from tests.support.conditions import eventually
from tests.support.programs import Serving

BOTH = "--source state --source boreas"
BILL = "report --bill --all"
ROWS = ("user", "job", "gpu", "day", "access", "command")
FORMS = ("--json", "--csv")


def _table(text):
    return list(csv.reader(io.StringIO(text)))


def _metrics(text):
    """Each sample, with its family's type."""
    types = dict(re.findall(r"(?m)^# TYPE (\S+) (\S+)", text))
    return [
        {"name": name, "type": types.get(name), "labels": dict(re.findall(r'(\w+)="(.*?)"', labels)), "value": float(n)}
        for name, labels, n in re.findall(r"(?m)^(\w+)(.*) (\S+)$", text)
    ]


def answer(machine, command, **variables):
    """The exit code, and what a program would read from stdout."""
    server, words = machine.server, shlex.split(command)
    result = server.run(*words, cwd=server.folder, env=server.env | variables, encoding="utf-8")
    found, text = {"exit": result.returncode}, result.stdout
    if not text:
        return found
    if words[0] == "events" and "--json" in words:
        found["lines"] = [json.loads(line) for line in text.splitlines()]
    elif "--json" in words:
        found["json"] = json.loads(text)
    elif "--csv" in words:
        found["csv"] = _table(text)
    elif words[0] == "metrics":
        found["metrics"] = _metrics(text)
    elif words[0] == "prompt":
        found["stdout"] = text
    return found


def ask(machine, *commands, when=""):
    for command in commands:
        yield f"{when}: {command}" if when else command, answer(machine, command)


def reports(machine, samples):
    machine.restore(samples)
    yield from ask(machine, *(f"report --all --by {by} {form}" for by in ROWS for form in FORMS))
    # The rows of --by gpu are not held for several servers: the release merges their cards by index.
    yield from ask(machine, *(f"report --all --by {by} {BOTH} --json" for by in ("user", "job", "day")))
    windows = ("", "--today", "--in 2026-09", "--since 10m", f"--since @{MIDNIGHT - 100} --until '2026-10-01 00:07Z'")
    yield from ask(machine, *(f"report --json {window}".strip() for window in windows))
    yield from ask(machine, "report --month --by-job --user alice --user dana --json")
    yield "in India: by day", answer(machine, "report --all --by day --json", TZ="IST-5:30")
    yield from ask(machine, "report --all --state-dir pruned --json", "report --all --state-dir outage --json")
    # Now only carried.jsonl knows of the job that has not ended.
    (machine.server.folder / "pruned/state.json").unlink()
    yield from ask(machine, "report --all --state-dir pruned --json", when="without state.json")


def bills(machine, samples):
    machine.restore(samples)
    yield from ask(machine, *(f"{BILL} {sources}{form}" for sources in ("", f"{BOTH} ") for form in FORMS))
    flags = ("--in 2026-09", "--quarter", "--day --user alice", "--day --rate 1.25", "--since 7m --until 2m")
    yield from ask(machine, *(f"report --bill {more} {BOTH} --json" for more in flags))
    yield "in India", answer(machine, f"{BILL} {BOTH} --json", TZ="IST-5:30")
    yield from ask(machine, "report --bill --today --state-dir pruned --json")

    # The release leaves the outage out of a job's hours, which is a fault. Only what was measured is held.
    bill, measured = machine.server.json(*BILL.split(), "--state-dir", machine.server.folder / "outage"), {}
    measured["rows"] = [
        {key: row[key] for key in ("user", "avg_vram_gib", "peak_vram_gib", "gib_hours", "charge")}
        for row in bill["rows"]
    ]
    yield "through an outage", measured | {"total": {key: bill["total"][key] for key in ("gib_hours", "charge")}}


def jobs(machine, samples):
    machine.restore(samples)
    yield from ask(machine, "events --json", "events --since 11m --json", "job list --json")
    subjects = ("train-7", "4242", "'still open'", "--pid 4101", "--pid 4102", "--pid 4002", "--pid 30412")
    yield from ask(machine, *(f"job show {subject} --json" for subject in subjects))
    yield from ask(machine, "events --state-dir pruned --json")


def _queue_state(machine):
    found = answer(machine, "status --json")
    for job in found["json"]["jobs"]:
        # The release gives the wrapper's pid for a command that has not started, which is a fault.
        if job["pid"] in (None, job["wrapper_pid"]):
            job["pid"] = None
        job |= {key: machine.recorded_pids.get(job[key], job[key]) for key in ("pid", "wrapper_pid")}
    return found


def queue(machine, samples):
    machine.restore(samples)
    yield from ask(machine, "stats --json", "stats --pace --json", when="diary")
    machine.restore_queue()
    yield "paused: status --json", _queue_state(machine)
    yield from ask(machine, "stats --days 1 --json", "--json --gpu 3")
    yield "paused: metrics", {"metrics": [m for m in answer(machine, "metrics")["metrics"] if "queue" in m["name"]]}
    yield from ask(machine, "run --gpu 4 --timeout 0.2 -- true", "resume", when="paused")
    yield "status --json", _queue_state(machine)
    yield from ask(machine, "run --gpu 3 --timeout 0.2 -- true")


def live(machine, samples):
    machine.restore(samples)
    fields = "prompt --format '{free} {busy} {unknown} {total} {util} {free_gpus} {{}}'"
    yield from ask(machine, "--json", "--json --gpu 4 --no-ignore", "--json --gpu 1 --min-mem 1G", "prompt", fields)
    yield from ask(machine, "--json --gpu 1 --ignore user:carmen")
    machine.restore_published()
    doctor = answer(machine, "doctor --json")
    for finding in doctor["json"]["findings"]:
        if finding["check"] == "disk":  # the real one
            del finding["level"], finding["advice"]
    yield "doctor --json", doctor
    # With the cards empty, these figures can come only from the published files.
    machine.show()
    yield from ask(machine, "prompt", fields, "metrics", when="published")
    machine.set_clock(NOW + 3600)
    yield from ask(machine, fields, when="stale")
    machine.show(first_card="unlisted=2G", more=["fault gpu=1 code=15"])
    yield from ask(machine, "--json --gpu 0 --gpu 1", when="unknown")


def carrying_on(machine, samples):
    """The next ticks after the sample's last: a job ends, another begins, and a window is closed."""
    server = machine.server
    machine.restore(samples)
    for now in (LAST_TICK + 60, LAST_TICK + 120):
        machine.set_clock(now)
        machine.show(*[p for p in made_up.RUNNING_NOW if p != made_up.NOTEBOOK], made_up.SECOND_PATH._replace(pid=4200))
        result = server.run("collect")
        yield f"collect at {now}", {"exit": result.returncode, "stderr": result.stderr}
    events = answer(machine, f"events --since @{LAST_TICK + 1} --json")
    for event in events["lines"]:
        if event["pid"] == 4200:  # how a new job's id is made up is not promised
            event["id"] = type(event["id"]).__name__
    yield "new events", events
    yield from ask(machine, "report --all --json", f"{BILL} --json", "job stop 'still open'", "job list --json")
    identity = json.loads((server.state_dir / "server.json").read_text())
    yield "server.json", identity | dict.fromkeys(("cores", "threads", "memory_bytes"), "the real machine's")

    # Shell functions and other programs read these two files themselves.
    server.start("collect", "--follow", "--interval", 60)
    prompt, snapshot = server.runtime_dir / "prompt", server.runtime_dir / "snapshot.json"
    eventually(lambda: prompt.exists() and snapshot.exists())
    yield "prompt", {"csv": [prompt.read_text().replace(real_boot_id(), "BOOT_ID").split()]}
    yield "snapshot.json", json.loads(snapshot.read_text())


def routes(machine, samples):
    machine.restore(samples)
    folder = machine.server.folder
    serving = Serving(machine.server, "--source", folder / "state", "--source", folder / "boreas")
    queries = ("", "?in=2026-09", f"?since=@{MIDNIGHT}&until=@{MIDNIGHT + 600}")
    readers = {f"/api/bill{query}": ("json", json.loads) for query in queries}
    readers["/api/bill.csv?range=month"] = "csv", _table
    readers["/metrics"] = "types", lambda text: {sample["name"]: sample["type"] for sample in _metrics(text)}
    for path, (form, read) in readers.items():
        status, text = serving.get(path)
        yield path, {"status": status, form: read(text)}
    for path in ("/", "/api/bill?range=never", "/nothing"):
        yield path, {"status": serving.get(path)[0]}


def notices(machine, samples):
    machine.restore(samples)
    posts = {}

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts[self.path] = self.headers, self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        result = answer(machine, f"wait --any --webhook {url}/hook --ntfy {url}/topic")
        receiver.shutdown()
    yield "wait", result
    yield "webhook", {"type": posts["/hook"][0]["Content-Type"], "json": json.loads(posts["/hook"][1])}
    yield "ntfy", {"title": posts["/topic"][0]["Title"], "message": posts["/topic"][1]}


def exit_codes(machine, samples):
    machine.restore(samples)
    yield from ask(machine, "--version", "--no-such-flag", "--gpu 9", "wait --gpu 4", "wait --gpu 0 --timeout 0.1")
    yield from ask(machine, "report --since never", "job show nothing", "job start train-7", "job stop train-7")
    yield from ask(machine, "cancel nothing", "turn", "setup --check", "prune --all", "prune --all --dry-run")
    commands = ("true", "sh -c 'exit 7'", "sh -c 'kill $$'", "./gpuwho.toml", "./nothing")
    yield from ask(machine, *(f"run -- {command}" for command in commands))
    yield from ask(machine, "run --budget 0.05 -- sleep 60", "run --no-such-flag -- true", "run --gpus 9 -- true")
    machine.show(more=["fault call=init code=9"])
    yield from ask(machine, "--json", "prompt", "doctor", "collect", when="no driver")


def flags(machine, samples):
    """From the help: each command's flags, whether they take a value, and their choices."""
    commands = [""]
    for command in commands:
        text = machine.server.output(*command.split(), "--help", env=machine.server.env | {"COLUMNS": "200"})
        found = {}
        for spellings in re.findall(r"(?m)^  (-\S+(?: \S+)*)", text):
            value = re.sub(r"^(-\S+( \S+)?, )*-\S+ ?", "", spellings)
            takes = "nothing" if not value else "an optional value" if value[0] == "[" else "a value"
            choices = dict.fromkeys(re.findall(r"\w+", value) if value[:1] == "{" else (), True)
            for flag in re.findall(r"(?:^|, )(-[-\w]+)", spellings):
                found[flag] = {"takes": takes} | ({"choices": choices} if choices else {})
        yield f"{command} --help".strip(), found
        commands.extend(_commands_below(samples, command, text))


def _commands_below(samples, command, help_text):
    """Those that the release had, however a later help lists them."""
    recorded = samples / "answers/flags.json"
    if not recorded.exists():
        return [f"{command} {name}".strip() for name in re.findall(r"(?m)^    ([a-z]+)(?:  |$)", help_text)]
    return [] if command else [key.removesuffix(" --help") for key in json.loads(recorded.read_text())][1:]


def api(machine, samples):
    machine.restore(samples)
    machine.restore_queue()
    yield from json.loads(machine.server.python(Path(__file__).with_name("api_probe.py").read_text())).items()


class Database(NamedTuple):
    mariadb: object
    url: str

    def load(self, samples):
        for statement in (samples / "database.sql").read_text(encoding="utf-8").split(";\n")[:-1]:
            self.mariadb.ask(statement)

    def select(self, query):
        return [[cell if cell is None else str(cell) for cell in row] for row in self.mariadb.ask(query)]


_NAMED = "JOIN servers USING (server_id) JOIN users USING (user_id)"
_PER_CARD = f"{_NAMED} JOIN gpus USING (server_id, gpu_id) GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"
_SPAN = "hostname, uuid, username, access, COUNT(*), MIN(`timestamp`), MAX(`timestamp`), MAX(peak_bytes)"
_ROLLED_UP = f"{_SPAN}, SUM(active_ms), SUM(metered_ms), SUM(guessed_ms), SUM(byte_minutes)"
QUERIES = {
    "users": "SELECT username FROM users ORDER BY 1",
    "servers": "SELECT hostname, identity, gpu_model, gpu_count, cores, threads, memory_bytes, observed_until "
    "FROM servers ORDER BY 1",
    "gpus": "SELECT hostname, uuid, gpu_index, model, mem_total_bytes, present FROM gpus "
    "JOIN servers USING (server_id) ORDER BY 1, 2",
    "gpu_user_history": f"SELECT {_SPAN}, SUM(vram_bytes), SUM(active_seconds), SUM(metered_seconds), "
    f"SUM(guessed_seconds), COUNT(access_split) FROM gpu_user_history {_PER_CARD}",
    "gpu_user_hours": f"SELECT {_ROLLED_UP} FROM gpu_user_hours {_PER_CARD}",
    "gpu_user_quarter_hours": f"SELECT {_ROLLED_UP} FROM gpu_user_quarter_hours {_PER_CARD}",
    "unmetered_use": f"SELECT hostname, since, until, gpu_index, pid, username, access FROM unmetered_use {_NAMED} "
    "ORDER BY 1, 2",
    "gaps": "SELECT hostname, since, until, gpu_index, reason > '' FROM gaps JOIN servers USING (server_id) "
    "ORDER BY 1, 2",
}


def _push_both(machine, database):
    for folder in ("state", "boreas"):
        yield f"push {folder}", answer(machine, f"push --db {database.url} --state-dir {folder}")


def _tables(database):
    for table, query in QUERIES.items():
        yield table, database.select(query)
    split = "SELECT access_split FROM gpu_user_history WHERE access = 'mixed' ORDER BY `timestamp` LIMIT 1"
    yield "access_split", json.loads(database.select(split)[0][0])


def dump(machine, samples, database):
    """The release's database is read as it is, pushed to again, and then given new minutes."""
    machine.restore(samples)
    database.load(samples)
    source = f"--source {database.url}"
    for more in ("--all --json", "--all --csv", "--in 2026-09 --csv", "--since 7m --until 2m --json"):
        yield more, answer(machine, f"report --bill {more} {source}")
    yield from _push_both(machine, database)
    yield "pushed again: --all --json", answer(machine, f"{BILL} --json {source}")
    yield from _tables(database)
    machine.set_clock(LAST_TICK + 120)
    machine.show(*made_up.RUNNING_NOW)
    yield from ask(machine, "collect")
    yield "push the new minutes", answer(machine, f"push --db {database.url}")
    yield "new minutes: --all --csv", answer(machine, f"{BILL} --csv {source}")


def first_push(machine, samples, database):
    """People's own SQL must find the same rows in a database that a later version made."""
    machine.restore(samples)
    yield from _push_both(machine, database)
    yield from _tables(database)


TOPICS = {
    topic.__name__: topic
    for topic in (reports, bills, jobs, queue, live, carrying_on, routes, notices, exit_codes, flags, api)
}
DATABASE_TOPICS = {topic.__name__: topic for topic in (dump, first_push)}
