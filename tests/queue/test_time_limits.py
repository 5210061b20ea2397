"""`--time`: the limit, its warning, the estimates that it allows, and starting ahead of a larger job."""

import time

import pytest

from gpuwho.cli.values import TYPES
from gpuwho.errors import InputError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2h", 7200),
        ("90s", 90),
        ("1:30", 90),
        ("02:00:00", 7200),
        ("1-12", 129_600),
        ("1-0:30", 88_200),
        ("2-0:0:1", 172_801),
    ],
)
def test_spellings(text, seconds):
    assert TYPES["time"][0](text) == seconds


@pytest.mark.parametrize("text", ["60", "1.5", "", "-5", "1:2:3:4", "1-", "2 hours", "1:x"])
def test_spellings_that_are_refused(text):
    with pytest.raises(InputError):
        TYPES["time"][0](text)


def test_the_limit_is_hard_and_the_warning_comes_once_before_it(server, queue):
    queue.configure("grace = 0.2")
    script = "trap 'echo warned' USR1; trap 'echo told' TERM; while :; do sleep 0.05; done"
    result = server.run("run", "--time", "1.5s", "--signal", "usr1@1", "sh", "-c", script)
    assert (result.returncode, result.stdout.split()) == (124, ["warned", "told"])
    assert "reached its time limit of 1.5s" in result.stderr
    assert "needs a longer --time" in server.error("run", "--signal", "USR1", "--time", "1m", "true", code=125)
    assert "is no signal" in server.error("run", "--time", "1h", "--signal", "NOPE", "true", code=125)


def minutes_to_start(queue):
    waiting = [job for job in queue.jobs() if job["state"] == "waiting"]
    assert [job["place"] for job in waiting] == list(range(1, len(waiting) + 1))
    return [job["starts_by"] and round((job["starts_by"] - time.time()) / 600) * 10 for job in waiting]


def test_estimates_reach_as_far_as_the_limits_ahead(server, queue):
    server.play("gpu", "gpu")
    queue.running("--time", "1h"), queue.running("--budget", "1h")
    for flags in (["--time", "3h"], ["--gpus", 2, "--time", "30m"], [], [], []):
        queue.waiting(*flags)
    assert minutes_to_start(queue) == [60, 240, 270, 270, None]
    assert " 4.0h  a GPU" in server.output("status")


def test_no_estimate_passes_over_the_rest_of_a_sweep(queue, desk):
    queue.running("--time", "1h")
    desk.submit("--array", "1-9", "--time", "1h"), desk.submit()
    assert minutes_to_start(queue) == [60, None]


def test_a_short_job_uses_a_card_that_is_kept_for_a_larger_one(server, queue):
    server.play("gpu", "gpu")
    holder, large = queue.running("--time", "1h"), queue.waiting("--gpus", 2)
    too_long, unlimited = queue.waiting("--time", "61m"), queue.waiting()
    short = queue.running("--time", "50m")
    assert minutes_to_start(queue)[0] == 60
    short.finish()
    assert (too_long.keeps_waiting(), unlimited.keeps_waiting()) == (True, True)
    holder.finish()
    large.finish()


def test_one_that_was_already_waiting_is_offered_it(server, queue):
    server.play("gpu", "gpu")
    queue.running("--time", "1h")
    first = queue.running("--time", "30m")
    large, _, short = queue.waiting("--gpus", 2), queue.waiting(), queue.waiting("--time", "5m")
    first.finish()
    short.finish()
    assert large.keeps_waiting()


@pytest.mark.parametrize("is_overdue", [False, True])
def test_none_goes_ahead_where_the_larger_ones_start_is_unknown(server, queue, is_overdue):
    queue.configure("grace = 0.01")
    server.play("gpu", "gpu")
    holder = queue.running(*["--time", "1h"] * is_overdue)
    holder.wrapper.kill()
    with next(server.runtime_dir.glob("leases/*")).open("a") as lease:
        lease.write("since=1\n" * is_overdue)
    queue.waiting("--gpus", 2)
    assert (queue.waiting("--time", "1s").keeps_waiting(), minutes_to_start(queue)) == (True, [None, None])
