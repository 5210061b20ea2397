"""What `status`, the snapshot, summaries and `stats` say of a parking."""

import time

from tests.support.conditions import eventually
from tests.support.parking import CARD, finish, kill


def entry(queue, job):
    return next(each for each in queue.jobs() if each["pid"] == job.pid)


def said(server, *arguments):
    """In 80 columns, and unwrapped."""
    lines = server.output(*arguments, env=server.env | {"COLUMNS": "80"}).splitlines()
    return " ".join(" ".join(lines).split())


def test_status_follows_a_preempted_job_out_and_back(server, queue, lot):
    job, is_leaving = lot.run("--preemptible", "--time", "1h"), lot.hang("cu_moving_out")
    waiter = queue.waiting()
    is_leaving()
    leaving, waiting = queue.jobs()
    expected = {"step": "parking", "pid": job.pid, "by": None, "for": waiter.id, "kept": True, "trouble": None}
    assert leaving["parking"].items() >= expected.items()
    assert (leaving["state"], leaving["preemptible"], 0 <= leaving["parking"]["progress"] <= 1) == (
        "running",
        True,
        True,
    )
    assert (waiting["cause"], waiting["starts_by"], waiting["parking"]) == ("parking", None, None)
    assert f"{job.id} is being parked by the queue for job {waiter.id}: " in said(server, "status")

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
