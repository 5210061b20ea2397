import json
import os
import signal
import socket

import pytest

from gpuwho import GpuwhoError
from gpuwho.live import notify
from tests.support.server import finish, holds

HOST = os.uname().nodename
FREE = f"GPU 0 (H100 80GB HBM3) is free on {HOST} -- 79.2G available"


def test_messages(server):
    assert server.output("wait") == f"{FREE}\n"
    server.play("gpu", "gpu", "gpu", holds(server.job(), gpu=2))
    assert server.output("wait", "--any") == f"{FREE}\n"
    assert server.output("wait", "-g", 0, "-g", 1) == f"all 2 selected GPUs are free on {HOST}\n"
    assert "GPU 2 is busy" in server.error("wait", "-t", "0.05", code=2)


def test_it_wakes_when_the_holders_exit_not_when_the_interval_ends(server):
    jobs = [server.job() for _ in range(12)]
    server.play("gpu", *map(holds, jobs), traced=True)
    waiter = server.start("wait", "-i", "1h")
    server.await_watching(waiter)
    for job in jobs[:-1]:
        job.kill()
        job.wait()
    server.await_looks()
    assert waiter.poll() is None
    jobs[-1].kill()
    assert finish(waiter).stdout == f"{FREE}\n"


def test_a_driver_that_lags_behind_an_exit_is_asked_again_soon_but_not_in_a_spin(server):
    job = server.job()
    server.play("gpu", f"process pid={job.pid} mem=1G", traced=True)
    waiter = server.start("wait", "-i", "1h")
    server.await_watching(waiter)
    job.kill()
    server.await_looks(6)
    server.play("gpu", traced=True)
    assert finish(waiter).returncode == 0
    assert server.calls("count") < 20


def test_it_polls_for_a_process_that_lets_go_and_lives_on(server):
    server.play("gpu", holds(server.job()))
    waiter = server.start("wait", "-i", "0.01")
    server.await_watching(waiter)
    server.play("gpu")
    assert finish(waiter).returncode == 0


@pytest.mark.parametrize(
    "scenario",
    [
        ["gpu", "process pid=5000000 mem=1G"],
        ["gpu unlisted=7G"],
        ["gpu mig=1"],
        ["gpu", "fault call=handle code=15"],
        ["gpu", "fault call=compute code=4"],
        ["gpu", "fault call=compute hang=1"],
        ["gpu", "fault call=init hang=1"],
    ],
)
def test_it_times_out_whatever_the_interval_and_never_takes_unknown_for_free(server, scenario):
    server.settings.write_text('[snapshot]\ndriver_timeout = "1h"\n')
    server.play(*scenario)
    result = server.run("wait", "--any", "-i", "1h", "-t", "0.3")
    assert (result.returncode, result.stdout) == (2, "")
    assert "timed out" in result.stderr


def test_a_driver_that_goes_away_is_waited_for(server):
    server.play("gpu", holds(server.job()))
    waiter = server.start("wait", "-i", "0.01")
    server.await_watching(waiter)
    server.play("gpu", "fault code=9")
    assert "still waiting" in waiter.stderr.readline()
    server.play("gpu")
    assert waiter.stdout.readline() == f"{FREE}\n"


def test_rules_apply_and_mem_free_is_a_further_condition(server):
    server.play("gpu total=24G reserved=0", holds(server.job(), mem="4G"))
    assert "20.0G available" in server.output("wait", "--ignore", "sleep", "--mem-free", "20G")
    assert "only 20.0G" in server.error("wait", "--ignore", "sleep", "--mem-free", "21G", "-t", "0.01", code=2)
    assert "busy" in server.error("wait", "--mem-free", "1G", "-t", "0.01", code=2)
    assert "24.0G in all" in server.start("wait", "--mem-free", "25G").stderr.readline()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("fault", ["", "fault call=compute hang=1"])
def test_a_signal_is_exit_1(server, stop, fault):
    server.play("gpu", holds(server.job()), traced=True)
    waiter = server.start("wait", "-i", "0.01")
    server.await_watching(waiter)
    server.play("gpu unlisted=9G", fault, traced=True)
    waiter.send_signal(stop)
    result = finish(waiter)
    assert (result.returncode, result.stderr) == (1, "gpuwho: interrupted\n")


def test_both_are_notified_and_stdout_stays_clean(server, receiver):
    with_login = receiver.url.replace("//", "//me:s%40fe@")
    assert server.output("wait", "--ntfy", f"{with_login}/200", "--webhook", f"{receiver.url}/204") == f"{FREE}\n"
    (_, ntfy_headers, ntfy_body), (_, hook_headers, hook_body) = receiver.posts
    assert (ntfy_headers["Title"], ntfy_headers["Authorization"], ntfy_body) == (
        "gpuwho",
        "Basic bWU6c0BmZQ==",
        FREE.encode(),
    )
    assert hook_headers["Content-Type"] == "application/json"
    words = dict.fromkeys(["message", "text", "content"], FREE)
    assert json.loads(hook_body) == {"event": "gpu_free", "host": HOST, "gpu": 0, **words}


@pytest.mark.parametrize("status", [302, 403, 500])
def test_a_failed_delivery_is_exit_1_and_the_other_is_still_tried(server, receiver, status):
    result = server.run("wait", "--ntfy", f"{receiver.url}/{status}/secret", "--webhook", f"{receiver.url}/200")
    assert (result.returncode, len(receiver.posts)) == (1, 2)
    assert f"answered {status}" in result.stderr
    assert "secret" not in result.stderr


def test_a_lost_stdout_does_not_cost_the_notice(server, receiver):
    with open("/dev/full", "w") as full:
        server.error("wait", "--webhook", f"{receiver.url}/200", stdout=full)
    assert len(receiver.posts) == 1


def test_a_time_out_notifies_nobody(server, receiver):
    server.play("gpu unlisted=9G")
    server.error("wait", "-t", "0.01", "--webhook", f"{receiver.url}/200", code=2)
    assert receiver.posts == []


def test_a_refused_connection_is_named(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = server.run("wait", "--webhook", f"http://127.0.0.1:{unheard.getsockname()[1]}/")
    assert (result.returncode, "Connection refused" in result.stderr) == (1, True)


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(notify, "DELIVERY_TIMEOUT_S", 0.1)
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(GpuwhoError, match="no answer within"):
        notify.Webhook(f"http://127.0.0.1:{silent.getsockname()[1]}/").announce("free", {})


def test_a_bare_topic_means_ntfy_sh():
    assert notify.Ntfy("my-lab_1").url == "https://ntfy.sh/my-lab_1"


@pytest.mark.parametrize(
    "flags",
    [["--webhook", "file:///dev/null"], ["--webhook", "nonsense"], ["--webhook", "http://[::1"], ["--ntfy", ""]],
)
def test_a_bad_destination_is_refused_before_the_wait(server, flags):
    server.play("gpu unlisted=9G")
    assert flags[0] in server.error("wait", *flags)


def test_it_keeps_to_its_card_when_the_indices_shift(server):
    job = server.job()
    server.play("gpu uuid=GPU-a", "gpu uuid=GPU-b", "gpu uuid=GPU-c", holds(job, gpu=1), traced=True)
    waiter = server.start("wait", "-g", 1, "-i", "0.02")
    server.await_looks()
    server.play("gpu uuid=GPU-b", "gpu uuid=GPU-c", holds(job, gpu=0), traced=True)
    server.await_looks(3)
    server.play("gpu uuid=GPU-a", "gpu uuid=GPU-c", traced=True)
    server.await_looks(3)
    server.play("gpu uuid=GPU-b", "gpu uuid=GPU-c")
    result = finish(waiter)
    assert (result.stdout[:6], "no longer lists" in result.stderr) == ("GPU 0 ", True)
