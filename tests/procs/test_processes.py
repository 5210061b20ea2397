"""What a snapshot makes of each thing that /proc can say."""

import os
import subprocess
import sys
import time

import pytest

import gpuwho
from tests.support.compiling import preload
from tests.support.conditions import eventually, needs_root
from tests.support.fake_proc import BOOT_TIME
from tests.support.server import holds, process_state

PID = 4101
UNREADABLE = {"uid": -1, "user": "unknown", "cmd": "", "start": 0, "uptime_s": 0}


def only_process():
    (process,) = gpuwho.snapshot().gpus[0].procs
    return process


@pytest.fixture
def listed(server, proc):
    server.play("gpu", f"process pid={PID} mem=1G")


@pytest.mark.parametrize("missing", ["", "stat", "status"])
def test_an_unreadable_process_keeps_its_row(server, proc, listed, missing):
    if missing:
        (proc.add(PID) / missing).unlink()
    (gpu,) = server.gpus()
    assert gpu["state"] == "busy"
    assert gpu["procs"][0].items() >= UNREADABLE.items()


def test_a_vanished_process_keeps_its_last_known_owner(proc, listed, in_process):
    proc.add(PID, uid=0)
    assert only_process().user == "root"
    proc.remove(PID)
    past_a_refresh = time.monotonic() + 1.1
    while time.monotonic() < past_a_refresh:
        assert (only_process().user, only_process().cmd) == ("root", "python train.py")


def test_a_zombie_keeps_its_row_under_its_name(server):
    job = server.job()
    job.kill()
    eventually(lambda: process_state(job.pid) == "Z")
    server.play("gpu", f"process pid={job.pid} mem=1G")
    (gpu,) = server.gpus()
    assert (gpu["state"], gpu["procs"][0]["uid"], gpu["procs"][0]["cmd"]) == ("busy", os.getuid(), "sleep")


def test_stat_is_counted_from_the_last_bracket(server, proc, listed):
    proc.add(PID, name=b"a) b (c", argv=(), ticks=12_345)
    (process,) = server.gpus()[0]["procs"]
    assert (process["cmd"], process["start"]) == ("a) b (c", BOOT_TIME + 123)


def test_a_reused_pid_is_a_new_process_at_once(proc, listed, in_process):
    proc.add(PID, uid=0, ticks=100)
    assert only_process().uid == 0
    proc.add(PID, uid=64_123, ticks=101, argv=[b"other"])
    process = only_process()
    assert (process.uid, process.user, process.cmd) == (64_123, "64123", "other")


@needs_root
def test_a_real_pid_that_is_reused_is_a_new_process_at_once(server):
    server.play("gpu", "process pid=500 mem=1G")
    script = """
import gpuwho, pathlib, subprocess, time
def take_pid(name):
    pathlib.Path("/proc/sys/kernel/ns_last_pid").write_text("499")
    job = subprocess.Popen([name, "600"], executable="sleep")
    while name not in pathlib.Path("/proc/500/cmdline").read_text(): pass
    began = time.monotonic()
    print(gpuwho.snapshot().gpus[0].procs[0].cmd)
    while time.monotonic() < began + 0.02: gpuwho.snapshot()  # start times count in hundredths
    job.kill(), job.wait()
gpuwho.snapshot()
take_pid("first"), take_pid("second")
"""
    own_pids = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*own_pids, "true"], check=False).returncode:
        pytest.skip("cannot make a pid namespace")
    out = subprocess.check_output([*own_pids, sys.executable, "-c", script], env=server.env, text=True)
    assert out == "first 600\nsecond 600\n"


def test_a_changed_owner_and_command_show_within_a_second(proc, listed, in_process):
    proc.add(PID, uid=0)
    only_process()
    proc.add(PID, uid=64_123, argv=[b"renamed"])
    changed = time.monotonic()

    def shown():
        asked = time.monotonic()
        process = only_process()
        current = (process.uid, process.cmd) == (64_123, "renamed")
        assert current or asked - changed < 1
        return current

    eventually(shown)


@needs_root
def test_the_uid_is_the_real_one(server):
    job = server.job(preexec_fn=lambda: os.setresuid(64_123, 0, 0), env={})
    server.play("gpu", holds(job))
    assert server.gpus()[0]["procs"][0]["uid"] == 64_123


def test_a_hostile_command_is_inert_bounded_and_valid_json(server):
    title = b"evil\xff\n\x1b[2J" + "\u009b\u202e".encode()
    script = "import sys; print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    job = server.spawn(sys.executable, "-c", script, title, *["x" * 100_000] * 19, **pipes)
    job.stdout.readline()
    server.play("gpu", holds(job))

    text = server.output()
    assert "evil\ufffd\\n\\x1b[2J\\x9b\\u202e" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert len(text) < 5000
    assert "evil\ufffd\n\x1b[2J\u009b\u202e" in server.gpus()[0]["procs"][0]["cmd"]
    assert server.output("--json").rstrip("\n").isprintable()


def test_a_command_line_that_blocks_for_ever_stalls_nobody(server, proc):
    for pid in (1, 2, 3):
        proc.add(pid, name=b"short")
    (proc.root / "2/cmdline").unlink()
    os.mkfifo(proc.root / "2/cmdline")
    server.play("gpu", *(f"process pid={pid} mem=1G" for pid in (1, 2, 3)))
    out = server.python("""
import gpuwho, os
gpuwho.snapshot()
while (commands := [p.cmd for p in gpuwho.snapshot().gpus[0].procs])[2] == "short": pass
print(commands, len(os.listdir("/proc/self/task")))
""")
    # The main thread, the driver's, the one that is stuck, and the one that replaced it.
    assert out == "['python train.py', 'short', 'python train.py'] 4\n"


def test_a_proc_root_that_is_missing_is_named(server):
    server.variables["GPUWHO_PROC_ROOT"] = "/no/such/proc"
    assert "GPUWHO_PROC_ROOT" in server.error()


@pytest.fixture
def directory(server, proc):
    server.variables |= {"DIRECTORY": str(server.folder), "LD_PRELOAD": preload(server.folder, "directory_server.c")}
    for pid in range(100, 120):
        proc.add(pid, uid=70_001)
    server.play("gpu", *(f"process pid={pid} mem=1G" for pid in range(100, 120)))
    return server.folder


def test_names_come_through_nss(server, directory):
    (directory / "up").touch()
    assert {process["user"] for process in server.gpus()[0]["procs"]} == {"dana"}


def test_a_slow_failing_lookup_is_made_once_blocks_nobody_and_is_repaired(server, directory):
    (directory / "slow").touch()
    out = server.python(f"""
import gpuwho, pathlib, time
from gpuwho.procs import user_names
folder = pathlib.Path({str(directory)!r})
users = lambda: {{p.user for p in gpuwho.snapshot().gpus[0].procs}}
print(users(), users(), folder.joinpath("lookups").read_text())

folder.joinpath("slow").unlink()
past_two_refreshes = time.monotonic() + 2
while time.monotonic() < past_two_refreshes: users()
print(folder.joinpath("lookups").read_text())

folder.joinpath("up").touch()
user_names.monotonic = lambda: time.monotonic() + 60
while users() != {{"dana"}}: pass
""")
    assert out == "{'70001'} {'70001'} .\n.\n"
