"""Marking windows, with no collector."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.compiling import driver_with
from tests.support.queueing import as_user
from tests.support.server import finish

UUID = "GPU-51300000-0000-4000-8000-00000000000{}".format


def window(server, before, after, *flags):
    server.play(*before)
    server.output("job", "start", "j", *flags)
    server.play(*after)
    server.output("job", "stop", "j")
    return server.json("job", "show", "j")


def ids(server, *flags, **keywords):
    return [(job["uid"], job["id"], job["state"]) for job in server.json("job", "list", *flags, **keywords)["jobs"]]


def test_counters_are_right_with_no_collector_and_shown_with_no_driver(server):
    before = ["gpu energy_mj=5000000 corrected=7 replays=2 power_ms=100", "gpu energy_mj=1000"]
    after = ["gpu energy_mj=5250500 corrected=9 replays=3 power_ms=160 thermal_ms=40", "gpu energy_mj=3000"]
    found = window(server, before, after)
    assert (found["energy_j"], [card["energy_j"] for card in found["gpus"]]) == (252.5, [250.5, 2])
    assert (found["ecc_corrected"], found["ecc_uncorrected"], found["pcie_replays"]) == (2, 0, 1)
    assert (found["slowdown_s"]["power"], found["slowdown_s"]["thermal"], found["partial"]) == (0.06, 0.04, [])
    assert [card["health"]["verdict"] for card in found["gpus"]] == ["warning", "healthy"]
    for key in ("max_mem_mb", "power_w", "xids", "shared_with"):
        assert (found[key], found["unavailable"][key]) == (None, "not sampled")
    assert (found["pids"], found["observed"], found["resolution_s"]) == (None, 0, None)

    del server.variables["LD_LIBRARY_PATH"]
    result = server.run("job", "show", "j", "--json")
    assert (json.loads(result.stdout), result.stderr) == (found, "")
    text = server.output("job", "show", "j", "--verbose")
    assert all(words in text for words in ("- (not sampled)", "GPU 0 was throttled: by power", UUID(1)))


def test_an_open_window_is_summarised_up_to_now(server):
    server.output("job", "start", "j")
    server.play("gpu energy_mj=9000")
    found = server.json("job", "show", "j")
    assert (found["state"], found["end"], found["energy_j"]) == ("open", None, 9)


def test_what_is_unavailable_is_null_with_its_reason(server):
    faults = ["gpu energy_mj=na", "fault call=ecc code=4", "fault call=pcie_replays code=999"]
    found = window(server, faults, faults)
    assert (found["energy_j"], found["ecc_corrected"], found["health"]["verdict"]) == (None, None, "unknown")
    assert [found["unavailable"][key] for key in ("energy_j", "ecc_corrected", "pcie_replays")] == [
        *("unsupported", "denied", "failed")
    ]
    assert "corrected - (denied)" in server.output("job", "show", "j")


@pytest.mark.parametrize("missing", ["nvmlDeviceGetFieldValues", "nvmlDeviceGetViolationStatus"])
def test_slowdown_comes_from_whichever_call_the_driver_has(server, tmp_path, missing):
    server.variables["LD_LIBRARY_PATH"] = driver_with(tmp_path / "old", hidden=[missing])
    assert window(server, ["gpu"], ["gpu sync_boost_ms=50"])["slowdown_s"]["sync_boost"] == 0.05


@pytest.mark.parametrize(
    ("before", "after", "key", "value"),
    [
        ("energy_mj=900000000", "energy_mj=20000", "energy_j", 20),
        ("energy_mj=900000000000", "energy_mj=800000000000", "energy_j", 0),
        ("energy_mj=5", f"energy_mj={1 << 62}", "energy_j", 0),
        (f"replays={(1 << 32) - 2}", "replays=3", "pcie_replays", 3),
        ("energy_mj=9000 corrected=1", "energy_mj=10 corrected=4", "ecc_corrected", 3),
    ],
)
def test_a_counter_that_was_reset_or_wrapped_is_partial_and_never_huge(server, before, after, key, value):
    found = window(server, [f"gpu {before}"], [f"gpu {after}"])
    assert (found[key], key in found["partial"]) == (value, True)
    assert "(partial)" in server.output("job", "show", "j")


def test_a_reboot_makes_even_a_counter_that_rose_partial(server, proc):
    server.output("job", "start", "j")
    proc.boot(1_790_000_900, "boot-2")
    server.play("gpu energy_mj=7000")
    server.output("job", "stop", "j")
    found = server.json("job", "show", "j")
    assert (found["energy_j"], "energy_j" in found["partial"]) == (7, True)
    assert "the machine restarted" in found["health"]["incidents"][0]["text"]


@pytest.mark.parametrize(
    ("fault", "energy_j", "verdict"),
    [("fault gpu=1 code=15", 4, "failing"), ("fault call=init code=9", None, "unknown")],
)
def test_a_window_closes_though_a_card_or_the_driver_is_gone(server, fault, energy_j, verdict):
    found = window(server, ["gpu", "gpu"], ["gpu energy_mj=4000", "gpu energy_mj=1", fault])
    assert (found["state"], found["energy_j"], found["health"]["verdict"]) == ("closed", energy_j, verdict)
    assert ("energy_j" in found["partial"], found["gpus"][1]["energy_j"]) == (energy_j is not None, None)


def test_cards_are_known_by_uuid(server):
    a, b = "gpu uuid=GPU-a energy_mj={}", "gpu uuid=GPU-b energy_mj={}"
    found = window(server, [a.format(0), b.format(50)], [b.format(50), a.format(8000)], "--gpu", "0")
    assert [(card["uuid"], card["energy_j"]) for card in found["gpus"]] == [("GPU-a", 8)]


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        ({}, [], [0, 1, 2]),
        ({}, ["-g", "2", "--gpu", UUID(0), "-g", "2"], [0, 2]),
        ({"CUDA_VISIBLE_DEVICES": f"{UUID(2)},{UUID(1)}"}, [], [1, 2]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [], [0, 1, 2]),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [], [1]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-513"}, [], [0, 1, 2]),
        ({"CUDA_VISIBLE_DEVICES": UUID(2)}, ["-g", "0"], [0]),
    ],
)
def test_which_cards_it_covers(server, variables, flags, expected):
    server.play("gpu", "gpu", "gpu")
    server.variables |= {"CUDA_VISIBLE_DEVICES": "", "CUDA_DEVICE_ORDER": ""} | variables
    result = server.run("job", "start", "j", *flags)
    assert server.json("job", "list")["jobs"][0]["gpus"] == expected
    assert ("ambiguous" in result.stderr) == (bool(variables) and len(expected) == 3)


def test_mistakes_change_nothing(server):
    server.output("job", "start", "j")
    server.output("job", "stop", "j")

    def stored():
        return {path.name: path.read_bytes() for path in (server.state_dir / "marks").iterdir()}

    before = stored()
    for words, complaint in {
        ("start", "j"): "exists already",
        ("stop", "j"): "stopped already",
        ("stop", "k"): "no job 'k'",
        ("show", "k"): "no job 'k'",
        ("remove", "k"): "no job 'k'",
        ("start", "x" * 65): "1 to 64",
        ("start", ""): "1 to 64",
        ("start", "a\nb"): "printable",
        ("start", "k", "-g", "7"): "no GPU 7",
        ("start", "k", "-g", "GPU-none"): "no GPU",
        ("start", "k", "--user", "no such"): "no user",
        ("show", "--pid", "1"): "pid 1",
        ("show", "j", "--pid", "1"): "not allowed",
        ("show",): "required",
        ("remove",): "required",
        (): "required",
    }.items():
        assert complaint in server.error("job", *words)
    assert stored() == before
    server.output("job", "remove", "j")
    server.output("job", "start", "j")


def test_an_id_is_never_a_path(server):
    odd = ["../../escape", "/", ".", "help", "-x", "é" * 64, "a b=c,d", "\\n"]
    for job_id in odd:
        server.output("job", "start", "--", job_id)
        server.output("job", "stop", "--", job_id)
        assert json.loads(server.output("job", "show", "--json", "--", job_id))["id"] == job_id
    assert [job_id for _, job_id, _ in ids(server)] == odd
    assert server.output("job", "remove", "--all") == "removed 8 jobs\n"
    assert list((server.state_dir / "marks").iterdir()) == []


@pytest.mark.parametrize("action", ["start", "stop"])
def test_of_several_at_once_one_succeeds(server, action):
    server.output("job", "start", "j" if action == "stop" else "other")
    racers = [server.start("job", action, "j") for _ in range(6)]
    assert sorted(finish(racer).returncode for racer in racers) == [0, 1, 1, 1, 1, 1]
    assert [job_id for _, job_id, _ in ids(server)].count("j") == 1


def test_ids_are_per_user_and_root_can_address_anyones(server, shared_queue):
    ana, bo = as_user(61_001), as_user(61_002)
    server.output("job", "start", "train", **ana)
    assert "no job" in server.error("job", "remove", "train", **bo)
    assert "only root" in server.error("job", "stop", "train", "--user", "61001", **bo)
    assert server.json("job", "show", "train")["uid"] == 61_001
    assert "--user 61001" in server.error("job", "remove", "train")

    (taken,) = (server.state_dir / "marks").iterdir()
    forged = taken.with_name(taken.name + "0")
    forged.write_bytes(taken.read_bytes().replace(b"ev=gpu", b"ev=none"))
    os.chown(forged, 61_002, -1)
    server.output("job", "start", "train", **bo)
    server.output("job", "stop", "train", "--user", "61001")
    assert ids(server) == [(61_001, "train", "closed"), (61_002, "train", "open")]
    server.output("job", "remove", "--all", **bo)
    assert ids(server, **ana) == ids(server) == [(61_001, "train", "closed")]


def test_an_ordinary_user_is_told_what_to_ask_for(server, shared_queue):
    shutil.rmtree(server.state_dir / "marks")
    assert "ask the administrator" in server.error("job", "start", "j", **as_user(61_001))
    assert ids(server, **as_user(61_001)) == []


def test_damaged_marks_are_named_and_skipped(server):
    server.output("job", "start", "j")
    (mark,) = (server.state_dir / "marks").iterdir()
    content = mark.read_bytes()
    os.mkfifo(f"{mark}1")
    Path(f"{mark}2").symlink_to("/dev/zero")
    for suffix, damaged in enumerate([b"", content[:40], content.replace(b"now=", b"now=9e99"), b"v=2\tid=j\n"], 3):
        Path(f"{mark}{suffix}").write_bytes(damaged)
    result = server.run("job", "list")
    assert (result.stdout.count("open"), result.stderr.count("skipped"), "newer gpuwho" in result.stderr) == (
        1,
        4,
        True,
    )


def test_stored_windows_open_and_go_with_their_month(server):
    shutil.copytree(Path(__file__).parents[1] / "formats/jobs-1", server.state_dir)
    for mark in (server.state_dir / "marks").iterdir():
        mark.chmod(0o600)
        mark.rename(mark.with_name(mark.name.replace("UID", str(os.geteuid()))))
    found = server.json("job", "show", "4219")
    assert (found["energy_j"], found["max_mem_mb"], found["pids"], found["observed"]) == (48_444, 14_540, [29_533], 1)
    assert [other["owner"] for other in found["shared_with"]] == ["carmen"]
    server.output("job", "start", "still open")
    assert "(1 of gauges) (1 of job windows)" in server.output("prune", "--older-than", "2026-10-01", "--yes")
    assert ([job_id for _, job_id, _ in ids(server)], os.listdir(server.state_dir / "gauges")) == (["still open"], [])
