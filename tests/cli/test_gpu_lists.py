"""Wherever GPUs are named, a list or a UUID will do."""

import json
import sys

import pytest

import gpuwho
from gpuwho.cli import parse_shortcut
from gpuwho.cli.parser import parse_arguments
from tests.support.server import holds

CARDS = ("gpu uuid=GPU-aa1", "gpu uuid=GPU-aa10", "gpu uuid=GPU-bb2")


@pytest.fixture(autouse=True)
def three_cards(server):
    server.play(*CARDS)


@pytest.mark.parametrize(
    ("text", "indices"),
    [("0,1", [0, 1]), (" 2 , 0, ", [0, 2]), ("1,1,", [1]), ("gpu-B", [2]), ("GPU-aa1", [0]), ("GPU-bb2,1", [1, 2])],
)
def test_every_command_reads_a_list_alike(server, in_process, text, indices):
    assert [gpu["index"] for gpu in server.gpus("-g", text)] == indices
    assert [gpu.index for gpu in gpuwho.snapshot(text).gpus] == [gpu.index for gpu in gpuwho.wait(text)] == indices
    server.output("job", "start", "j", "-g", text)
    assert server.json("job", "list")["jobs"][0]["gpus"] == indices
    granted = server.output("run", "-g", text, "printenv", "CUDA_VISIBLE_DEVICES").strip().split(",")
    assert granted == [CARDS[index].partition("=")[2] for index in indices]


def test_lists_and_repeats_add_up_on_either_side_of_the_command(server):
    assert server.output("-g", "0,1", "wait", "-g", "GPU-b").startswith("all 3 selected")
    arguments = ["-g", "2,0", "--gpu", "1"]
    assert parse_shortcut(arguments).gpu == parse_arguments(arguments).gpu == [2, 0, 1]


def test_a_list_keeps_the_launchers_one_early_survey(server):
    server.play(*CARDS, traced=True)
    assert (len(server.gpus("-g", "0,2")), server.calls("count")) == (2, 1)


@pytest.mark.parametrize("text", ["", ",", "x", "-1", "0-3", "0,,1", "0;1", "1.0", "٣", "GPU-aa", "0,7", "\x1b[2J"])
def test_a_mistake_is_named(server, in_process, text):
    named = "no GPU 7" if text == "0,7" else repr(text)
    for command in ([], ["wait"], ["job", "start", "j"]):
        assert named in server.error(*command, "-g", text)
    assert named in server.error("run", "-g", text, "true", code=125)
    with pytest.raises(gpuwho.InputError):
        gpuwho.snapshot(text)


def test_a_queued_job_opens_a_window_over_its_own_cards(server):
    script = """if True:
        import gpuwho, os
        with gpuwho.job("mine", gpus=os.environ["CUDA_VISIBLE_DEVICES"]) as window:
            print([gpu["index"] for gpu in window.summary()["gpus"]])"""
    assert json.loads(server.output("run", "-g", "0,2", "--", sys.executable, "-c", script)) == [0, 2]


def test_a_pid_is_found_by_the_uuid_that_its_card_had(server):
    job = server.job()
    server.play(*CARDS, holds(job, 1), holds(job, 2))
    server.output("collect")
    server.play(CARDS[2])
    server.output("collect")
    for text, indices in (("1,2", [1, 2]), ("GPU-b", [2]), ("GPU-b,GPU-elsewhere", [2])):
        assert [gpu["index"] for gpu in server.json("job", "show", "--pid", job.pid, "-g", text)["gpus"]] == indices
    assert "'x'" in server.error("job", "show", "--pid", job.pid, "-g", "x")
