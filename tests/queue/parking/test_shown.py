"""What `status`, the snapshot, summaries and `stats` say of a parking."""

import json
import os
import re
import time

import pytest

from gpuwho.cli.render.snapshot import render
from gpuwho.cli.render.status import as_text
from gpuwho.cli.terminal import Style
from gpuwho.live.hosts import schema
from gpuwho.live.model import Snapshot
from gpuwho.settings import salvage_settings
from tests.support.agents import answered, own_agent
from tests.support.conditions import eventually
from tests.support.parking import finish, is_well, kill
from tests.support.queueing import as_user
from tests.support.server import GPUWHO
from tests.web.test_monitoring import metrics

NARROW = Style(True, (80, lambda _: None))


def entry(queue, job):
    return next(each for each in queue.jobs() if each["pid"] == job.pid)


def said(server, *command):
    """As another host's reply is shown in 80 columns, and then unwrapped."""
    line = server.output(*command, "--json").encode()
    if command:
        lines = as_text(schema.parse_reply(line, schema.STATUS), NARROW).splitlines()
    else:
        lines = render(Snapshot.from_dict(schema.parse_reply(line, schema.SNAPSHOT)), NARROW, salvage_settings()[0])
    assert all(len(line) <= 80 and line.count("`") % 2 == 0 for line in lines)
    return " ".join(" ".join(lines).split())


def test_status_follows_a_preempted_job_out_and_back(server, queue, lot):
    job, is_leaving = lot.run("--preemptible", "--time", "1h"), lot.hang("cu_moving_out")
    waiter = queue.waiting()
    is_leaving()
    leaving, waiting = queue.jobs()
    expected = {"step": "parking", "pid": job.pid, "by": None, "for": waiter.id, "attended": True, "trouble": None}
    assert leaving["parking"].items() >= expected.items()
    assert (leaving["state"], leaving["preemptible"], 0 <= leaving["parking"]["progress"] <= 1) == (
        "running",
        True,
        True,
    )
    assert (waiting["cause"], waiting["starts_by"], waiting["parking"]) == ("parking", None, None)
    assert f"{job.id} is being parked by the queue for job {waiter.id}: " in said(server, "status")

    moving = metrics(server.output("metrics"))
    assert (
        moving[f"user_parked_jobs parking {leaving['user']}"],
        0 <= moving[f"user_parking_progress_ratio parking {leaving['user']}"] <= 1,
    ) == (1, True)

    lot.heal("cu_moving_out")
    waiter.await_start()
    status, text = server.json("status"), said(server, "status")
    parked = status["jobs"][1]
    assert (parked["state"], parked["place"], parked["why"], status["waiting"]) == (
        "parked",
        1,
        "every lane is held",
        1,
    )
    assert (parked["parking"]["progress"], parked["parking"]["bytes"] >= 500 << 20) == (None, True)
    assert ("It comes back by itself" in text, "lent" in text) == (True, False)

    is_returning = lot.hang("cu_restore")
    waiter.finish()
    is_returning()
    returning = entry(queue, job)
    assert (returning["parking"]["step"], returning["held_s"]) == ("returning", leaving["held_s"])
    lot.heal("cu_restore")
    lot.await_back(job)
    back = entry(queue, job)
    assert (back["parking"], back["parkings"], back["parked_s"] >= returning["parked_s"] > 0) == (None, 1, True)


def test_whoever_returns_to_a_frozen_notebook_is_told_how_to_get_it_back(server, shared_queue, lot):
    notebook, owner = lot.outsider(uid=61_001), as_user(61_001)
    server.output("park", "--pid", notebook.pid)
    (gpu,), status = server.gpus(), server.json("status")
    (parked,), (job,) = gpu["parked"], status["jobs"]
    assert (gpu["state"], gpu["procs"], gpu["leases"], status["waiting"]) == ("free", [], [], 0)
    assert parked.items() >= {"id": job["id"], "pid": notebook.pid, "user": "61001", "by": "root"}.items()
    assert (job["state"], job["place"], job["cause"], job["wrapper_pid"]) == ("parked", None, None, None)
    for text in (server.output(**owner), said(server), said(server, "status")):
        assert "was parked by root" in text
        assert f"`gpuwho unpark {job['id']}` brings it back" in text
        assert ("wrapper" in text, "lent" in text) == (False, False)
    assert [len(server.gpus("-u", user)[0]["parked"]) for user in (61_001, 61_002)] == [1, 0]
    figures = metrics(server.output("metrics", executable=GPUWHO))
    assert (figures["user_parked_bytes parked 61001"], figures["queue_jobs normal waiting"]) == (parked["bytes"], 0)

    kill(lot.standby(notebook), lot.parker(notebook))
    eventually(lambda: not server.gpus()[0]["parked"][0]["attended"])
    for text in (said(server), said(server, "status")):
        assert f"Its parker is dead: `gpuwho unpark {job['id']}` finishes the move" in text
    server.output("unpark", job["id"], **owner)
    assert (server.gpus()[0]["parked"], is_well(notebook)) == ([], True)


def test_the_agent_knows_of_it_too(server, lot):
    job = lot.run()
    server.output("park", job.id)
    own_agent(server)
    assert json.loads(answered(server, "--json").stdout)["gpus"][0]["parked"] == server.gpus()[0]["parked"] != []


def test_a_refusal_and_a_lost_restore_are_shown(server, queue, lot):
    job = lot.run(mib=100, words=["managed"])
    server.error("park", job.id)
    assert "managed memory" in entry(queue, job)["refusal"]
    assert f"{job.id} could not be parked: " in said(server, "status")
    finish(job)
    notebook = lot.outsider()
    server.output("park", "--pid", notebook.pid)
    lot.add("fault call=cu_restore code=2")
    server.error("unpark", "--pid", notebook.pid)
    (failed,) = queue.jobs()
    assert (failed["state"], failed["parking"]["step"], "no second try" in failed["parking"]["trouble"]) == (
        "parked",
        "failed",
        True,
    )
    for text in (said(server), said(server, "status")):
        assert (f"Only `gpuwho cancel {failed['id']}` is left" in text, "unpark" in text) == (True, False)


def test_a_job_that_will_be_parked_promises_no_start(server, queue, lot):
    queue.configure("min_run_factor = 100_000")
    job = lot.run("--preemptible", "--time", "1h")
    queue.submit().finish()
    lot.await_back(job)
    queue.waiting("--class", "background")
    assert queue.jobs()[1]["starts_by"]
    queue.waiting("--time", "1m")
    assert [each["starts_by"] for each in queue.jobs()] == [None] * 3


def test_a_forged_parking_stays_text_and_spoils_no_reply(server, queue, lot):
    job = lot.run()
    server.output("park", job.id)
    with (server.runtime_dir / f"leases/{job.id}").open("a") as lease:
        lease.write("park_trouble=\x1b[2J\tpark_began=9e17\tpark_bytes=9e17\tpark_by=9e17\tpark_pid=9e17\n")
    for text in (said(server), said(server, "status"), server.output("job", "show", job.id), server.output("stats")):
        assert ("\x1b" in text, "arked" in text) == (False, True)
    assert "2J" in said(server)


def hold_lines(server):
    lines = [line for path in server.state_dir.glob("spool/queue-*") for line in path.read_text().splitlines()]
    return [dict(pair.split("=", 1) for pair in line.split("\t")) for line in lines if "ev=hold" in line]


@pytest.mark.parametrize(("kind", "parkings"), [("run", 1), ("submit", 1), ("lease", 2)])
def test_results_and_stats_count_parkings_and_no_hold_includes_one(server, queue, lot, kind, parkings):
    began = time.time()
    if kind == "submit":
        os.mkfifo(fifo := server.folder / "input")
        server.output("submit", "--", "sh", "-c", 'exec "$@" 0<>$0', fifo, *lot.command(500))
        eventually(lot.listed)
    else:
        job = lot.run() if kind == "run" else lot.outsider(words=["lease"])
    job_id, off_s = queue.jobs()[0]["id"], 0
    for count in range(1, parkings + 1):
        server.output("park", job_id)
        left, shown = time.time(), server.json("job", "show", job_id)
        assert (shown["state"], shown["parkings"], server.json("stats")["parked"][0]["parkings"]) == (
            "parked",
            count,
            count,
        )
        off_s += time.time() - left
        server.output("unpark", job_id)
    fifo.write_text("os._exit(0)\n") if kind == "submit" else finish(job)
    eventually(lambda: len(hold_lines(server)) >= 2 and server.json("status", "--done")["jobs"] and not queue.jobs())

    (done,), stats = (
        server.json("status", "--done")["jobs"],
        eventually(lambda: (s := server.json("stats"))["parked"] and s),
    )
    assert (done["parkings"], off_s < done["parked_s"] < done["run_s"] < time.time() - began) == (parkings, True)
    (row,) = stats["parked"]
    assert (row["jobs"], row["parkings"], row["parked_s"]) == (1, parkings, pytest.approx(done["parked_s"], abs=0.1))
    assert sum(day["held"] for day in stats["days"]) == pytest.approx(done["run_s"] - done["parked_s"], abs=0.15)
    assert f"parked {parkings} time" in server.output("job", "show", job_id)
    assert f"({parkings}x)" in server.output("status", "--done")
    assert "parked-for" in server.output("stats")


def test_top_parks_and_unparks_and_gives_a_refusals_reason(server, shared_queue, lot, screen):
    notebook, managed = lot.outsider(100, uid=61_001), lot.outsider(100, ["managed"])
    server.variables |= {"TERM": "linux", "NCURSES_NO_UTF8_ACS": "1"}
    top = server.start("top", "-i", 0.05, **screen.attach())
    screen.await_text("x stop  p park")

    def ask(search, question, answer):
        screen.type("\x1b")
        eventually(lambda: ", with " not in screen.text())
        screen.type(f"/{search}\njp")
        screen.await_text(question)
        screen.type(answer)

    screen.await_text(str(managed.pid))
    ask(managed.pid, f"Park pid {managed.pid}", "y")
    eventually(lambda: "such as managed memory" in " ".join(screen.text().split()))
    is_leaving = lot.hang("cu_moving_out")
    ask(notebook.pid, f"Park pid {notebook.pid} of 61001", "y")
    is_leaving()
    eventually(lambda: re.search(r"parking \d+%", screen.text()))
    screen.type("?")
    screen.await_text("or unpark it")
    screen.type("q")
    lot.heal("cu_moving_out")
    eventually(lambda: "brings it back" in " ".join(screen.text().split()))
    assert os.stat(f"/proc/{top.pid}").st_uid == 0
    screen.type("\x1b")
    screen.await_text("1 parked")
    ask(lot.lease(notebook)["id"], "Unpark job", "y")
    managed.wrapper.kill()
    assert is_well(notebook)
