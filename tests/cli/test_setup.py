import re
import time
from pathlib import Path

import pytest

from tests.support.conditions import eventually


def test_check_changes_nothing(server):
    server.play("gpu accounting=1", "gpu persistence=0", "gpu mig=1", traced=True)
    result = server.run("setup", "--check")
    assert result.stdout.splitlines() == [
        "GPU 0  accounting enabled (buffer of 4000 processes)",
        "GPU 1  accounting disabled",
        "GPU 2  accounting disabled: not supported (NVML code 3)",
    ]
    assert (result.returncode, "persistence" in result.stderr, server.calls("set_accounting")) == (0, True, 0)


def test_it_turns_the_mode_on_and_says_what_to_run(server):
    server.play("gpu", "gpu", traced=True)
    out = server.output("setup")
    assert (out.count("accounting enabled"), server.calls("set_accounting")) == (2, 2)
    assert "gpuwho collect" in out
    assert server.output("setup", "--quiet") == ""


def test_a_refusal_is_exit_1_and_the_other_gpus_are_still_done(server):
    server.play("gpu", "gpu", "fault call=set_accounting gpu=0 code=4", traced=True)
    assert "GPU 0: permission denied" in server.error("setup", "--quiet")
    assert server.calls("set_accounting") == 2


@pytest.mark.parametrize(
    "lines",
    [
        ["gpu mig=1"],
        ["gpu mig=1 permissive=1"],
        ["gpu", "fault call=accounting gpu=1 code=3"],
        ["gpu", "fault call=set_accounting gpu=1 code=3"],
        ["gpu", "fault call=set_accounting gpu=1 code=13"],
    ],
)
def test_an_unsupported_card_is_said_and_is_no_failure(server, lines):
    server.play("gpu", *lines)
    result = server.run("setup", "--quiet")
    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert "GPU 1 does not support accounting" in result.stderr
    assert "GPU 0  accounting enabled" in server.output("setup")


@pytest.mark.parametrize("command", ["setup", "doctor"])
def test_the_advice_on_persistence_works_on_ubuntu(server, command):
    server.play("gpu persistence=0")
    result = server.run(command)
    assert all(words in result.stdout + result.stderr for words in ("nvidia-smi -pm 1", "--no-persistence-mode"))


def test_only_the_units_collector_turns_accounting_on(server):
    record = f"record pid=5000000 start_us={int(time.time() - 20) * 10**6} time_ms=7000"
    server.play("gpu persistence=0", "gpu mig=1", record, traced=True)
    server.output("collect")
    plain = server.start("collect", "--follow", "--interval", "0.05")
    server.await_looks(3)
    plain.terminate()
    plain.wait()
    assert (server.calls("set_accounting"), server.events()) == (0, [])

    unit = (Path(__file__).parents[2] / "systemd/gpuwho.service").read_text()
    arguments = re.search(r"ExecStart=\S+ (.*) --state-dir", unit)[1].split()
    server.start(*arguments, "--interval", "0.05")
    eventually(lambda: [event["dur_s"] for event in server.events() if event["ev"] == "end"] == [7])
    server.await_looks(3)
    assert server.calls("set_accounting") == 1
