"""What to do with arbitrary bytes, for each parser, and some inputs to start from.

Only GpuwhoError may escape. Each target returns what it read, which test_findings.py compares with the right values.
"""

import gzip
import json
import math
import os
from pathlib import Path

from gpuwho import kvlines, sources
from gpuwho.agent.request import Request
from gpuwho.billing.accounts import Accounts
from gpuwho.billing.rates import Prices
from gpuwho.cli import parse_shortcut
from gpuwho.cli.render import job as job_text
from gpuwho.cli.render import report as report_formats
from gpuwho.cli.render import results as results_text
from gpuwho.cli.terminal import Style
from gpuwho.devices import Device
from gpuwho.errors import GpuwhoError
from gpuwho.history.collect.observation import Listing, Observation
from gpuwho.history.collect.recovery import recover
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.query import periods
from gpuwho.history.query.dimensions import DIMENSIONS
from gpuwho.history.query.report import build_report
from gpuwho.history.store.checkpoint import serialise
from gpuwho.history.times import format_moment
from gpuwho.history.windows.summary import summarise_process, summarise_window
from gpuwho.history.windows.window_files import Mark, Marks
from gpuwho.jsonline import encode
from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.model import Process
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.procs.clock import Clock
from gpuwho.procs.owners.cgroups import parse_cgroups
from gpuwho.procs.owners.mounts import hides_pids, host_paths
from gpuwho.procs.table import Record
from gpuwho.queue import job_log, stats, status
from gpuwho.queue.policy import DeviceLanes
from gpuwho.queue.results.records import task_record
from gpuwho.queue.state import QueueState
from gpuwho.queue.submitted.journal import open_journal
from gpuwho.settings import Settings
from gpuwho.settings.schema import parse
from gpuwho.textfile import read_text
from gpuwho.units import parse_rate, parse_seconds, parse_size

NOW = 1_791_000_000.0
REFUSED = "refused"
TESTS = Path(__file__).parents[1]
SAMPLES = TESTS / "history/formats"
PLACES = ("events-2026-09.jsonl", "usage-2026-09.jsonl", "gauges/2026-09-21.jsonl", "state.json", "server.json")
PROCESSES = ((0, "root", "Xorg :0"), (1, "al", "train2"), (2, "bo", "B 1"), (12, "cy", "C 2"), (3, "di", "D 3"))


def or_refused(parser, *arguments):
    try:
        return parser(*arguments)
    except GpuwhoError:
        return REFUSED


def put(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o600)
    return str(path)


def is_valid_json(value):
    def refuse(constant):
        raise AssertionError(constant)

    return json.loads(encode(value), parse_constant=refuse) is not None


def present(_):
    return Mark(Clock(NOW, 0, None, None), {})


def cgroups(data, folder):
    text = data.decode(errors="replace")
    place = parse_cgroups(text)
    assert place.access in ("shell", "slurm", "jupyter", "container", "service", "unknown")
    return place.access, place.uid, place.job, place.container, host_paths(text, text), hides_pids(text, ("/proc",))


def rules(data, folder):
    path, hidden = put(folder / "rules", data), []
    loaded = or_refused(load_rules, (), path)
    for uid, user, command in () if loaded is REFUSED else PROCESSES:
        record = Record(1)
        record.uid, record.user, record.cmd = uid, user, command
        hidden += [command] * loaded.hide(Process(record, 5, False, 0))
    return hidden, or_refused(parse, read_text(path), path)


def sizes(data, folder):
    text = data.decode(errors="surrogateescape")
    values = [or_refused(parser, text) for parser in (parse_size, parse_seconds, parse_rate)]
    assert all(value is REFUSED or 0 <= float(value) < math.inf for value in values)
    return values


def times(data, folder):
    since, _, until = data.decode(errors="surrogateescape").partition("|")
    forms = [
        ("week", since, until or None),
        ("quarter", None, since),
        ("today", None, since),
        ("week", None, None, since),
    ]
    windows = [or_refused(periods.window, NOW, *form) for form in forms]
    for begin, end in [window for window in windows if window is not REFUSED]:
        assert 0 <= begin <= end
        assert format_moment(begin) and format_moment(end)  # noqa: PT018
    return windows


def logs(data, folder):
    for name, content in zip(PLACES, [*data.split(b"\f"), *[b""] * len(PLACES)], strict=False):
        put(folder / name, content)
    state_dir, style, warnings = str(folder), Style(True), []
    with sources.opened([state_dir], NOW, warnings.append) as servers:
        for by in (list(DIMENSIONS)[len(data) % len(DIMENSIONS)], "user"):
            report = build_report(servers, NOW - 40 * 86_400, NOW, NOW, by)
            assert is_valid_json(report.rows)
            assert report_formats.as_text(report, style).replace("\n", "").isprintable()
        bill = Accounts(servers, (0, int(NOW)), Prices(Settings())).bill(0, int(NOW))
    billed = bill.to_document()
    assert is_valid_json(billed)
    checkpoint = recover(state_dir, warnings.append)
    recovered = json.loads(serialise(checkpoint))
    Tick(checkpoint, Observation(NOW, "boot", 5.0, 150.0, True, [Listing(Device(f"GPU-{n}", n)) for n in (0, 1)]))
    serialise(checkpoint)
    found = or_refused(summarise_process, state_dir, 29_533, [], present, warnings.append)
    assert is_valid_json(found)
    assert found is REFUSED or job_text.summary(found, True, style).replace("\n", "").isprintable()
    return {"report": report.rows, "bill": billed, "state": recovered, "process": found, "warnings": warnings}


def tickets(data, folder):
    state = QueueState()
    if job := leases.read_job(put(folder / "a1", data), "a1"):
        (state.holders if job.state in ("held", "claimed") else state.waiters).append(job)
    state.cards = [DeviceLanes(Device("GPU-0", 0), 2, 80 << 30, 40 << 30)]
    verdicts, state.cards = state.verdicts(600), []
    put(folder / "spool/queue-2026-09.0.log", data)
    lines = list(job_log.read_since(str(folder), NOW - 40 * 86_400))
    holds = job_log.holds_in(lines)
    found = {
        "status": status.describe(state, verdicts, holds, NOW, []),
        "notable": stats.notable_jobs(lines),
        "pace": stats.pace_rows(lines),
        "days": stats.day_rows(holds, NOW - 40 * 86_400, NOW),
    }
    assert is_valid_json(found)
    return found


def journals(data, folder):
    put(folder / "5eed0001.journal", data)
    journal = open_journal(os.geteuid(), str(folder), "5eed0001")
    records = [task_record(journal, number, str(folder)) for number in journal.numbers[:50]] if journal else []
    found = [record.to_json("ana") | {"outcome": record.outcome()} for record in records]
    assert is_valid_json(found)
    results_text.listing(records, False, Style(True), "")
    return found


def marks(data, folder):
    for stage in ("open", "2026-09"):
        put(folder / f"marks/{stage}.{os.geteuid()}.0.0", data)
    warnings, summaries = [], []
    for window in Marks(str(folder), warnings.append).windows():
        summaries.append(found := summarise_window(str(folder), window, present, warnings.append))
        assert is_valid_json(found)
        assert job_text.summary(found, True, Style(True)).replace("\n", "").isprintable()
    return {"windows": summaries, "warnings": warnings}


def requests(data, folder):
    request = Request(data, 0)
    options, style = parse_shortcut(request.arguments), Style(False, (request.columns, request.variables.get))
    assert style.columns is None or 0 < style.columns < 1 << 16
    return options and options.command, options and vars(options).get("gpu"), style.columns, style.color


def _history(sample):
    files = [SAMPLES / sample / name for name in PLACES]
    files[1] = next((SAMPLES / sample).glob("usage-*"), files[1])
    return b"\f".join(
        b"" if not f.exists() else gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes()
        for f in files
    )


def seeds(name):
    server = b'{"v":1,"id":"%s","hostname":"a","cores":1,"gpus":[{"uuid":"GPU-0","index":0,"name":"H"}]}' % (b"a" * 32)
    job = Job("a1", 0)
    vars(job).update(label="x", vram=5.0, among=("GPU-0",), gpus=("GPU-0",), since=NOW, budget_s=3.0)
    container = b"0::/user.slice/user-1001.slice/user@1001.service/user.slice/libpod-" + b"a" * 64 + b".scope"
    return {
        "proc": [b"7 (a) b) S 1 " + b"0 " * 17 + b"4242 4096\n", b"Name:\tx\nUid:\t1\t2\n", b"a\0b c\0"],
        "cgroups": [
            container,
            b"9:memory:/slurm/uid_1/job_42/step_0\n0::/system.slice/jupyter-al-singleuser.service",
            b"0::/machine.slice/machine-lxc\\x2d7\\x2dlab.scope/user.slice/user-1000.slice",
            b"2 1 0:5 / /home/a\\040b rw shared:1 - nfs4 nas:/x rw\n3 1 0:6 / /proc ro - proc proc rw,hidepid=2\n",
        ],
        "rules": [
            b"Xorg # a\r\ncmd:*[a-z]?\nuser:b*\nuid:12\n",
            b'[billing]\nrates=[{rate=0.1,from=2026-01-01,model="a"}]',
        ],
        "sizes": [b"1.5 GiB", b"30m", b"0.04", b"512"],
        "times": [b"2026-03-01 14:30:05+03:00|now", b"7d", b"@1790000000", b"2026-03", b"9999-12-31T23:59Z"],
        "logs": [_history(sample) + server for sample in ("0.1.2", "1", "jobs-1")],
        "tickets": [
            *(kvlines.encode(job.entering(state, job.since).to_fields()) for state in ("waiting", "held", "lent")),
            *(path.read_bytes() for path in sorted(TESTS.glob("queue/formats/*/*"))),
        ],
        "requests": [
            b"\0".join([b"installation 1:2:3.4\n", b"rules 0 1:5\n", b"25", b"0", *rest.split(b"|")])
            for rest in (b"0|xterm|||-g|0,3|--json", b"-1||1|=UTC|status")
        ],
        "journals": [path.read_bytes() for path in sorted(TESTS.glob("queue/submitted/formats/*/*.journal"))],
        "marks": [path.read_bytes() for path in sorted(SAMPLES.glob("*/marks/*"))],
    }[name]


TARGETS = {
    target.__name__: target for target in (cgroups, rules, sizes, times, logs, tickets, journals, marks, requests)
}
