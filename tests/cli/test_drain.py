"""`drain` and `undrain`: who may, and that a drained card stays out of use."""

import os
import shutil
import time

import pytest

import gpuwho
from gpuwho import places
from gpuwho.live.runtime import shared_folders
from gpuwho.queue.pause import read_pause, write_pause
from tests.support import logs
from tests.support.queueing import as_user
from tests.support.server import finish, holds

ANA, BO, CY, ADMINS = 61_001, 61_002, 61_003, 61_500
CARDS = ("gpu uuid=GPU-a", "gpu uuid=GPU-b")
DRAIN = "v=1\tgpu=GPU-a\tstate=drained\n"


@pytest.fixture
def folder(server):
    server.play(*CARDS)
    return server.state_dir / "drains"


def drained(server, *flags):
    return [gpu["uuid"] for gpu in server.gpus(*flags) if gpu["drained"]]


def test_a_drained_card_is_busy_and_says_why_until_it_is_undrained(server, folder):
    server.play(*CARDS, "gpu", holds(server.job(), 1))
    assert server.output("drain", "0,GPU-b", "--reason", "fan swap").count("is drained") == 2
    idle, used, other = server.gpus()
    assert (idle["state"], used["state"], other["state"]) == ("busy", "busy", "free")
    assert (idle["reason"], used["reason"]) == (f"drained {idle['drained']}", "1 process")
    assert server.output().count(": fan swap)") == 2
    server.output("collect")
    assert [event["gpu"] for event in server.events()] == [1]

    waiter = server.start("wait", "-g", 0, "-i", "0.02")
    assert waiter.stderr.readline() == f"gpuwho: GPU 0 is {idle['reason']}; still waiting\n"
    assert server.output("undrain", 0, 1, 2).splitlines() == [
        "GPU 0 is no longer drained",
        "GPU 1 is no longer drained",
        "GPU 2 was neither drained nor failing",
    ]
    assert (finish(waiter).returncode, drained(server), list(folder.iterdir())) == (0, [], [])


def test_it_survives_a_reboot_a_prune_and_a_new_index(server, folder):
    logs.append(server.state_dir, *logs.job(logs.T0, 1))
    server.output("drain", 1)
    server.output("prune", "--all", "--yes")
    shutil.rmtree(server.runtime_dir)
    server.play(*reversed(CARDS))
    assert [gpu["state"] for gpu in server.gpus()] == ["busy", "free"]


def test_a_card_that_is_lost_or_gone(server, folder):
    server.output("drain", 1)
    server.play(*CARDS, "fault gpu=1 call=handle code=15")
    assert "GPU 1 gives no UUID, so it cannot be drained" in server.error("drain", "0,1")
    assert "no UUID" in server.error("undrain", 1)
    assert drained(server) == []
    server.play(CARDS[0])
    assert "gpuwho undrain GPU-b" in server.run("doctor").stdout
    assert "no GPU 1" in server.error("undrain", 1)
    assert (server.output("undrain", "GPU-b"), list(folder.iterdir())) == ("GPU-b is no longer drained\n", [])


def test_undrain_by_uuid_needs_no_driver(server, folder):
    server.output("drain", 0)
    server.play("fault call=init code=9")
    assert "not loaded" in server.error("undrain", 0)
    assert server.output("undrain", "GPU-a") == "GPU-a is no longer drained\n"


def test_the_reason_is_limited_and_inert(server, folder):
    assert "at most 200" in server.error("drain", 0, "--reason", "x" * 201)
    server.output("drain", 0, "--reason", "a\x1b[2J\tstate=undrained\nb")
    assert server.gpus()[0]["drained"].endswith(": a\\x1b[2J\\tstate=undrained\\nb")
    server.output("drain", 0)
    assert (":" in server.gpus()[0]["drained"], len(list(folder.iterdir()))) == (False, 1)


def test_it_needs_root_or_the_group_and_the_newest_order_stands(server, shared_queue, folder):
    assert "only root (or a group" in server.error("drain", 0, **as_user(ANA, [ADMINS]))
    shared_queue.configure(f'admin_group = "{ADMINS}"')
    server.output("drain", 0)
    for command in ("drain", "undrain"):
        assert f"only root and the group {ADMINS}" in server.error(command, 0, **as_user(ANA))
    assert server.json(**as_user(ANA))["gpus"][0]["drained"] == "by root"

    # As if the clock had since been stepped back by a day.
    os.utime(next(folder.iterdir()), (time.time() + 86_400,) * 2)
    for command, uid, expected in (("undrain", BO, None), ("drain", CY, f"by {CY}"), ("undrain", BO, None)):
        server.output(command, 0, **as_user(uid, [ADMINS]))
        assert server.json(**as_user(ANA))["gpus"][0]["drained"] == expected
    server.output("undrain", 0)
    assert list(folder.iterdir()) == []
    for command in ("drain", "undrain"):
        server.output(command, 0, **as_user(BO, [ADMINS]))
    assert list(folder.iterdir()) == []


def test_a_resume_stands_after_the_clock_was_stepped_back(server, shared_queue):
    shared_queue.configure(f'admin_group = "{ADMINS}"')
    write_pause(str(server.runtime_dir), True, None, time.time_ns() + 10**14)
    server.output("resume", **as_user(BO, [ADMINS]))
    assert read_pause(str(server.runtime_dir), os.listdir(server.runtime_dir / "queue"), str(ADMINS)) is None


def test_forged_orders_do_nothing(server, shared_queue, folder):
    shared_queue.configure(f'admin_group = "{ADMINS}"')
    server.output("drain", 1)
    for name in ("linked", "hard"):
        (server.folder / name).write_text(DRAIN)
    (folder / "GPU-a.link").symlink_to(server.folder / "linked")
    os.link(server.folder / "hard", folder / "GPU-a.hard")
    os.mkfifo(folder / "GPU-a.fifo")
    (folder / "GPU-a.folder").mkdir()
    (folder / "GPU-a.huge").write_text(DRAIN + "x" * 20_000)
    (folder / "GPU-a.junk").write_bytes(b"\xff\0=\n")
    (folder / "GPU-a.open").write_text(DRAIN)
    (folder / "GPU-a.open").chmod(0o666)
    for name, text in (("GPU-a.theirs", DRAIN), ("GPU-b.theirs", "v=1\tgpu=GPU-b\tstate=undrained\n")):
        (folder / name).write_text(text)
        os.chown(folder / name, ANA, ANA)
    assert drained(server) == ["GPU-b"]


def test_a_flood_frees_nothing_and_does_not_stop_the_collector(server, folder):
    server.output("drain", 0)
    server.play(*CARDS, holds(server.job(), 1))
    for number in range(4096):
        (folder / str(number)).touch()
    assert [(gpu["state"], "over 4096 files" in gpu["drained"]) for gpu in server.gpus()] == [
        ("unknown", True),
        ("busy", True),
    ]
    server.output("collect")
    assert len(server.events()) == 1
    assert "over 4096 files" in server.run("doctor").stdout


def test_a_missing_or_closed_folder_means_no_drains(server, shared_queue, folder):
    folder.rmdir()
    assert "once as root" in server.error("drain", 0, **as_user(ANA))
    assert server.json(**as_user(ANA))["gpus"][0]["state"] == "free"
    server.state_dir.chmod(0o700)
    assert server.json(**as_user(ANA))["gpus"][0]["state"] == "free"


def test_a_private_state_directory_adds_drains_and_ends_none(server, folder):
    private = ["--state-dir", server.folder / "private"]
    server.output("drain", 0)
    server.output("drain", 1, *private)
    assert (drained(server), drained(server, *private)) == (["GPU-a"], ["GPU-a", "GPU-b"])
    assert "still drained in another state directory" in server.error("undrain", 0, *private)


def test_the_shared_drains_go_with_the_shared_runtime_directory(server, folder, in_process, monkeypatch):
    server.output("drain", 0)
    monkeypatch.setattr(places, "SHARED_STATE_DIR", str(server.state_dir))
    monkeypatch.setenv("GPUWHO_STATE_DIR", str(server.folder / "private"))
    assert gpuwho.snapshot(0).gpus[0].state == "free"
    monkeypatch.setattr(places, "SHARED_RUNTIME_DIR", str(server.runtime_dir))
    monkeypatch.delenv("GPUWHO_RUNTIME_DIR")
    assert gpuwho.snapshot(0).gpus[0].state == "busy"


def test_a_process_that_has_seen_no_drains_sees_the_next_at_once(server, folder, in_process, monkeypatch):
    monkeypatch.setattr(shared_folders, "_SETTLED_S", 0.0)
    server.output("undrain", 0)
    assert gpuwho.snapshot(0).gpus[0].state == gpuwho.snapshot(0).gpus[0].state == "free"
    server.output("drain", 0)
    assert gpuwho.snapshot(0).gpus[0].state == "busy"


def test_doctor_names_the_orders_that_a_change_of_the_group_has_voided(server, shared_queue):
    shared_queue.configure(f'admin_group = "{ADMINS}"')
    server.output("drain", 0, **as_user(BO, [ADMINS]))
    assert "does not count" not in server.run("doctor").stdout
    shared_queue.configure('admin_group = "61999"')
    assert f"an order of uid {BO}" in server.run("doctor").stdout


@pytest.mark.parametrize("mistake", ["budget = 12h", 'admin_grup = "x"'])
def test_a_mistake_in_the_settings_hides_no_order_and_stops_none(server, shared_queue, folder, mistake):
    shared_queue.configure(f'admin_group = "{ADMINS}"', "lanes = [1, 0]")
    server.output("status")
    for words in (["drain", 0], ["pause"]):
        server.output(*words, **as_user(BO, [ADMINS]))
    shared_queue.configure(mistake)
    status = server.json("status", **as_user(ANA))
    assert (status["paused"], status["gpus"][0]["drained"], status["gpus"][1]["lanes"]) == (True, f"by {BO}", 0)
    for words in (["undrain", 0], ["resume"]):
        server.output(*words)
    status = server.json("status")
    assert (status["paused"], status["gpus"][0]["drained"]) == (False, None)
