"""Notifications of jobs, to loopback servers."""

import json

import pytest

from tests.support.conditions import eventually
from tests.support.programs import free_port


def events(receiver):
    return [json.loads(body) for _, _, body in receiver.posts]


@pytest.mark.parametrize(
    ("flags", "code", "expected"),
    [
        ([], 0, ["job_ended"]),
        ([], 3, ["job_failed"]),
        (["--notify-on", "fail"], 0, []),
        (["--notify-on", "FAIL"], 3, ["job_failed"]),
        (["--notify-on", "start,end", "--notify-on", "fail"], 3, ["job_started", "job_failed"]),
    ],
)
@pytest.mark.parametrize("command", [["run"], ["submit"], ["submit", "--array", "1-6"]], ids=" ".join)
def test_each_occasion_is_told_once(server, receiver, command, flags, code, expected):
    server.play("gpu", "gpu", "gpu")
    server.run(*command, "--webhook", f"{receiver.url}/200", *flags, "sh", "-c", f"exit {code}")
    eventually(lambda: not server.detached())
    assert [event["event"] for event in events(receiver)] == expected
    for last in events(receiver)[-1:]:
        tasks = 6 if "--array" in command else 1
        assert (last["exit"], last["tasks"], last["failed"]) == (code, tasks, tasks * bool(code))
        assert f"exit {code}" in last["text"]


def test_ntfy_and_apprise(server, receiver):
    apprise_url = receiver.url.replace("http", "json") + "/201"
    job_id = server.output(
        "submit", "--name", "fit", "--ntfy", f"{receiver.url}/200", "--notify", apprise_url, "false"
    ).strip()
    eventually(lambda: len(receiver.posts) == 2)
    (_, _, plain), (_, _, document) = receiver.posts
    assert plain.decode() == json.loads(document)["message"]
    assert f"job {job_id} (fit) ended with exit 1" in plain.decode()


def test_a_failed_delivery_changes_no_result(server, receiver, desk):
    flags = (
        "--webhook",
        f"{receiver.url}/500",
        "--notify",
        f"json://127.0.0.1:{free_port()}/secret",
        "--notify-on",
        "start,end",
    )
    result = server.run("run", *flags, "true")
    assert (result.returncode, result.stderr.count("answered 500"), result.stderr.count("could not deliver")) == (
        0,
        2,
        2,
    )
    assert "secret" not in result.stderr
    job_id = desk.submit(*flags)
    assert desk.wait(job_id) == 0
    eventually(lambda: server.output("logs", job_id).count("answered 500") == 2)


def test_wait_tells_of_a_job_that_was_submitted_without(server, receiver, desk):
    server.output("wait", "--job", job_id := desk.submit(), "--webhook", f"{receiver.url}/200")
    assert [(event["event"], event["id"]) for event in events(receiver)] == [("job_ended", job_id)]
