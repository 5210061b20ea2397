"""One job at a time: `run` behaves as the command would without it."""

import os
import signal
import sys

import pytest

from tests.support.conditions import eventually
from tests.support.server import finish, holds, process_state


def test_the_command_gets_the_callers_surroundings_and_the_granted_uuids(server, queue):
    server.play("gpu uuid=GPU-a", "gpu uuid=GPU-b", "gpu uuid=GPU-c", holds(server.job()))
    script = (
        "echo $CUDA_VISIBLE_DEVICES $PWD $MINE ${LC_CTYPE-unset} $(umask) $1; grep -E 'SigBlk|SigIgn' /proc/self/status"
    )
    env = {key: value for key, value in server.env.items() if not key.startswith(("LC_", "LANG"))} | {"MINE": "x"}
    keywords = {"cwd": server.folder, "umask": 0o027, "env": env}
    lines = server.output("run", "--gpus", 2, "sh", "-c", script, "sh", "--help", **keywords).splitlines()
    assert lines[0] == f"GPU-b,GPU-c {server.folder} x unset 0027 --help"
    blocked, ignored = (int(line.split()[1], 16) for line in lines[1:])
    assert (blocked, ignored & 1 << signal.SIGPIPE - 1) == (0, 0)
    assert server.output("run", "-g", 2, "--", "printenv", "CUDA_VISIBLE_DEVICES") == "GPU-c\n"
    assert not [*server.runtime_dir.glob("queue/*.*"), *server.runtime_dir.glob("leases/*")]


def test_exit_codes(server):
    script = server.folder / "script"
    script.write_text("exit 7\n")
    assert server.run("run", "--", script).returncode == 126
    script.chmod(0o755)
    commands = [[script], ["sh", "-c", "kill -9 $$"], ["no-such-command"], [server.folder], [""]]
    assert [server.run("run", "--", *command).returncode for command in commands] == [7, 137, 127, 126, 127]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--vram", "82G"], "never fit"),
        (["--gpus", "2"], "never fit"),
        (["--gpu", "3"], "no GPU 3"),
        (["--gpus", "0"], "--gpus"),
        (["--class", "urgent"], "urgent"),
        (["--as", "a\nb"], "--as"),
        (["--ignore", "uid:x"], "uid:x"),
        (["--nonesuch"], "--nonesuch"),
    ],
)
def test_our_own_errors_are_125(server, flags, named):
    assert named in server.error("run", *flags, "--", "true", code=125)


def test_no_command_and_no_driver_are_125_too(server):
    assert "needs a command" in server.error("run", code=125)
    server.play("gpu", "fault call=init code=9")
    assert "not loaded" in server.error("run", "--", "true", code=125)


def test_a_wait_can_time_out_or_be_interrupted(server, queue):
    queue.running()
    result = server.run("run", "--timeout", "0.1", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (124, "")
    assert "timed out after 0.1 s: every lane is held" in result.stderr
    waiter = queue.waiting()
    waiter.wrapper.terminate()
    assert (waiter.wrapper.wait(), queue.reasons()) == (143, [])


def test_sigterm_reaches_the_command_which_decides(queue):
    job = queue.running()
    job.tell("trap 'exit 9' TERM; echo ready")
    job.wrapper.stdout.readline()
    job.wrapper.terminate()
    assert job.wrapper.wait(60) == 9


def test_ctrl_c_and_ctrl_z_in_a_real_shell(server, screen):
    counter = server.folder / "counter.py"
    counter.write_text("""
import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupt\\n"))
print("pid", os.getpid(), "ready", flush=True)
sys.exit(int(input()))
""")
    server.variables |= {"PS1": "$ ", "HISTFILE": "/dev/null"}
    server.spawn("bash", "--norc", "-i", **screen.attach())
    screen.type(f"{server.command} run -- {sys.executable} {counter}\n")
    pid = int(screen.await_text("ready").rpartition("pid")[2].split()[0])
    screen.type("\x03")
    screen.await_text("interrupt")
    screen.type("\x1a")
    screen.await_text("Stopped")
    assert process_state(pid) == "T"
    assert [job["state"] for job in server.json("status")["jobs"]] == ["running"]
    screen.type("fg; echo code $?\n")
    eventually(lambda: process_state(pid) != "T")
    screen.type("5\n")
    assert screen.await_text("code 5").count("interrupt") == 1


def stopped(server, job):
    result = finish(job.wrapper)
    (record,) = server.json("stats")["stopped"]
    assert result.returncode == 124
    assert record["why"] in result.stderr
    assert record["why"] in server.output("stats")
    return record


def test_over_budget_is_shown_and_twice_is_stopped_with_all_its_processes(server, queue, screen):
    queue.configure("grace = 0.3")
    job = queue.running("--budget", "1.5", "--as", "slow")
    job.tell("trap '' TERM; (setsid sleep 600 >/dev/null 2>&1 & echo $!)")
    escapee = int(job.wrapper.stdout.readline())
    eventually(lambda: queue.jobs()[0]["over_budget_s"])
    server.run("status", **screen.attach())
    assert "over budget" in screen.await_text("Cards")
    assert b"\x1b[31m" in screen.raw
    job.wrapper.wait(60)
    record = stopped(server, job)
    assert (record["label"], record["budget_s"], record["run_s"] >= 3.3) == ("slow", 1.5, True)
    assert not os.path.exists(f"/proc/{escapee}") or process_state(escapee) == "Z"


def test_the_administrators_limit_cannot_be_loosened(server, queue):
    queue.configure("budget = 0.1")
    assert server.run("run", "--budget", "1h", "--", "sleep", "600").returncode == 124


def test_a_stall_is_no_work_and_no_turn(server, queue):
    server.play("gpu", "gpu", "gpu")
    working, turning = queue.running("--stall", "3", "-g", 0), queue.submit("--stall", "3", "-g", 1).await_start()
    turning.tell(f"while {server.command} turn; do sleep 0.1; done")
    queue.allocate(working, "1G", util=50)
    idle = queue.running("--stall", "3.5", "-g", 2)
    queue.allocate(idle, "1G", gpu=2)
    idle.wrapper.wait(60)
    assert "stalled" in stopped(server, idle)["why"]
    assert working.wrapper.poll() is turning.wrapper.poll() is None


def test_a_job_whose_work_the_driver_puts_down_to_its_neighbour_has_not_stalled(server, queue):
    server.play("gpu util=90")
    queue.configure("lanes = 3")
    queue.allocate(queue.running(), "1G", util=90)
    unnamed = queue.running("--stall", "2")
    unnamed.tell("while :; do :; done")
    queue.allocate(unnamed, "1G")
    idle = queue.running("--stall", "3")
    queue.allocate(idle, "1G")
    assert (idle.wrapper.wait(60), unnamed.wrapper.poll()) == (124, None)


def test_host_memory_is_summed_over_the_job(server, queue):
    queue.configure()
    hog = f"{sys.executable} -c 'import time; data = bytes([1]) * (60 << 20); time.sleep(600)'"
    job = queue.submit("--mem-max", "100M", command=["sh", "-c", f"{hog} & {hog}"])
    assert "host memory" in stopped(server, job)["why"]


def test_gpu_memory(server, queue):
    job = queue.running("--vram-max", "2G")
    queue.allocate(job, "3G")
    job.wrapper.wait(60)
    assert "GPU memory, 3.0G" in stopped(server, job)["why"]


def test_a_bench_reports_who_shared_its_card_and_its_load(server, queue):
    queue.configure("lanes = 2")
    server.play("gpu util=40")
    queue.running()
    result = server.run("run", "--class", "bench", "--", "sleep", "0.5")
    assert "shared its card with 1 other job, mean load 40%" in result.stderr
    (bench,) = server.json("stats")["benches"]
    assert [bench[key] for key in ("class", "cmd", "shared_with", "mean_load")] == ["bench", "sleep 0.5", 1, 40]


def test_one_ctrl_c_ends_a_shell_loop(server, screen):
    server.variables |= {"PS1": "$ ", "HISTFILE": "/dev/null"}
    server.spawn("bash", "--norc", "-i", **screen.attach())
    screen.type(f"for n in 1 2; do {server.command} run -- sh -c 'echo pass$0; exec sleep 600' $n; done\n")
    screen.await_text("pass1")
    screen.type("\x03")
    eventually(lambda: screen.text().endswith("$"))
    screen.type("echo code $?\n")
    assert "pass2" not in screen.await_text("code 130")


def test_the_timeout_holds_against_a_driver_that_hangs(server):
    server.play("gpu", "fault call=compute hang=1")
    server.settings.write_text('[snapshot]\ndriver_timeout = "1h"\n')
    assert "timed out" in server.error("run", "--timeout", "0.1", "--", "true", code=124)


def test_a_run_inside_a_job_says_what_it_waits_on(server):
    assert "inside job" in server.run("run", "--", server.command, "run", "-t", "0.5", "--", "true").stderr


def test_the_ticket_never_stands_in_for_a_closed_stream(server):
    script = f"{server.command} run -- sh -c 'ls -l /proc/$$/fd/ >$0' {server.folder}/listing <&- >&- 2>&-"
    assert server.spawn("sh", "-c", script).wait() == 0
    (line,) = [line for line in (server.folder / "listing").read_text().splitlines() if "/queue/" in line]
    assert int(line.split()[-3]) >= 10
