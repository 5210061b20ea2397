import os
import time

import pytest

from tests.support.fake_proc import BOOT_TIME


@pytest.fixture(autouse=True)
def two_cards(server, proc):
    age_ticks = (int(time.time()) - BOOT_TIME - 11 * 3600) * 100
    proc.add(30412, uid=0, ticks=age_ticks, argv=[b"python", b"finetune.py", "--name=学習学習学習学習".encode() * 9])
    server.play(
        'gpu name="NVIDIA GeForce RTX 4090" total=24G util=88',
        'gpu name="Tesla T4" total=15G',
        "process pid=30412 mem=14540M",
        "process pid=77 mem=812M",
    )


def test_columns_line_up(server):
    lines = server.output().splitlines()
    assert lines[0] == "GPU 0  RTX 4090  15.0/24.0 GiB   88%  busy"
    assert lines[1].startswith("  root     30412  14.2G  11:0")
    assert lines[1].endswith("  python finetune.py " + "--name=学習学習学習学習" * 9)
    assert lines[2:] == [
        "  unknown     77   812M         -",
        "GPU 1  T4         0.0/15.0 GiB    0%  free",
        "  (idle)",
    ]


def test_json_is_one_compact_line_with_the_keys_of_the_c_tool(server):
    line, snapshot = server.output("--json"), server.json()
    assert line.count("\n") == 1
    assert '": ' not in line
    gpu = snapshot["gpus"][0]
    assert gpu.keys() >= {"index", "name", "mem_used", "mem_total", "util", "procs"}
    assert gpu["name"] == "NVIDIA GeForce RTX 4090"
    process = gpu["procs"][0]
    assert process.keys() >= {"pid", "uid", "user", "mem", "start", "uptime_s", "cmd"}
    assert process["start"] + process["uptime_s"] == snapshot["t"]


def test_gpu_selects_each_card_once(server):
    assert [gpu["index"] for gpu in server.gpus("-g", 1, "--gpu=0", "-g1")] == [0, 1]
    assert [gpu["index"] for gpu in server.gpus("-g", 1)] == [1]


@pytest.mark.parametrize("columns", [20, 61, 80])
def test_nothing_wraps_on_a_terminal(server, screen, columns):
    screen.resize(columns, 24)
    server.run(**screen.attach())
    lines = screen.await_text("(idle)").split("\n")
    assert len(lines) == 5
    assert lines[1].endswith("…")


@pytest.mark.parametrize(
    ("flags", "variables", "colored"),
    [([], {}, True), (["--no-color"], {}, False), ([], {"NO_COLOR": "1"}, False), ([], {"TERM": "dumb"}, False)],
)
def test_colour(server, screen, flags, variables, colored):
    server.variables |= variables
    server.run(*flags, **screen.attach())
    screen.await_text("(idle)")
    assert (b"\x1b[32mfree" in screen.raw, b"\x1b" in screen.raw) == (colored, colored)


def test_an_ascii_locale_is_no_error(server):
    server.variables |= {"PYTHONIOENCODING": "ascii"}
    assert "--name=????" in server.output()


@pytest.mark.parametrize("arguments", [[], ["--json"], ["--help"], ["--watch", "0.01"]])
def test_a_closed_pipe_is_a_quiet_exit_and_a_full_disk_an_error(server, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    result = server.run(*arguments, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")
    with open("/dev/full", "w") as full:
        assert "No space left" in server.error(*arguments, stdout=full)


@pytest.mark.parametrize("arguments", [[], ["--json"]])
def test_the_hot_forms_import_nothing_heavy(server, arguments):
    server.settings.write_text("[snapshot]\ndriver_timeout = 20\n")
    server.run()
    server.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    ours = server.run(*arguments).stderr
    imported = {line.rpartition("|")[2].strip() for line in ours.splitlines()}
    assert "gpuwho._native" in imported
    assert not imported & {
        "os",
        "re",
        "argparse",
        "json",
        "orjson",
        "typing",
        "enum",
        "tomllib",
        "tomli",
        "collections",
    }
