"""The administrator's two rules: a limit for each user, and an order by recent use."""

import time

import pytest

from gpuwho.live.runtime.recent_use import publish_recent_use, read_recent_use
from tests.support import logs
from tests.support.conditions import eventually
from tests.support.submitting import HELD

ANA, BO, CY = 61_001, 61_002, 61_003


def test_a_user_holds_no_more_than_the_limit_and_keeps_nobody_waiting(server, shared_queue, desk):
    shared_queue.configure("max_gpus_per_user = 2")
    server.play(*["gpu"] * 4)
    assert "may hold 2 GPUs at once" in server.error("run", "--gpus", 3, "true", code=125)
    desk.submit("--array", "1-9", script=HELD, uid=ANA)
    desk.await_ran(2)
    eventually(lambda: [row["cause"] for row in desk.waiting()] == ["quota"])
    assert [gpu["state"] for gpu in server.gpus()].count("free") == 2
    shared_queue.running("--gpus", 2, uid=BO).finish()
    assert len(desk.ran()) == 2
    shared_queue.configure("max_gpus_per_user = 3")
    assert len(desk.await_ran(3)) == 3


def test_jobs_that_arrive_together_do_not_pass_the_limit(server, queue):
    queue.configure("max_gpus_per_user = 1")
    server.play(*["gpu"] * 6)
    script = f"mkdir {server.folder}/one && sleep 0.02 && rmdir {server.folder}/one"
    jobs = [queue.submit("-g", index % 6, command=["sh", "-c", script]) for index in range(12)]
    assert [job.wrapper.wait() for job in jobs] == [0] * 12


def test_by_use_the_lightest_user_goes_first(server, shared_queue):
    shared_queue.running()
    publish_recent_use(str(server.runtime_dir), {ANA: 50, BO: 2})
    for uid in (ANA, ANA, BO, BO, CY):
        shared_queue.waiting(uid=uid)

    def order():
        return [job["uid"] for job in shared_queue.jobs()[1:]]

    assert order() == [ANA, BO, CY, ANA, BO]
    shared_queue.configure('order = "use"')
    assert order() == [CY, BO, BO, ANA, ANA]
    (server.runtime_dir / "recent-use").unlink()
    assert order() == [ANA, BO, CY, ANA, BO]


@pytest.mark.parametrize("flags", [[], ["--follow"]])
def test_the_collector_publishes_card_hours_that_halve_each_week(server, queue, flags):
    noon = time.time() // 86400 * 86400 - 43_200
    for pid, (user, days, hours) in enumerate(
        [("root", 0, 4), (str(BO), 14, 8), (str(BO), 7, 2), ("no-account", 1, 9), (str(CY), 70, 9)]
    ):
        logs.append(server.state_dir, *logs.job(int(noon) - days * 86400, hours, pid=pid + 1, user=user))
    server.output("collect")
    assert not (server.runtime_dir / "recent-use").exists()
    queue.configure('order = "use"')
    server.start("collect", *flags)
    hours = eventually(lambda: read_recent_use(str(server.runtime_dir)))
    weight = 0.5 ** ((time.time() - noon) / 604_800)
    assert hours == pytest.approx({0: 4 * weight, BO: 3 * weight}, rel=0.01)
