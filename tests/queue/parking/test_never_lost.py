"""Kills, stray signals and a driver that fails, at each step. The job crashes if a thread of its own runs too soon."""

import contextlib
import os
import random
import signal
import sys

import psutil
import pytest

from tests.support.conditions import eventually
from tests.support.parking import CARD, SIM_JOB, await_said, finish, is_well, kill, reply, text_of, thread_states
from tests.support.queueing import QueuedJob
from tests.support.server import finish as ended
from tests.support.server import holds, process_state

OUT = ["cu_lock", "cu_checkpoint", "cu_moving_out"]
BACK = ["cu_restore", "cu_moving_back", "cu_unlock"]


def await_stop_waiting(pid):
    """Until the parker has put back the SIGSTOPs that a SIGCONT cleared."""
    eventually(lambda: int(text_of(f"/proc/{pid}/status").partition("SigPnd:")[2].split()[0], 16) >> 18 & 1)


@pytest.mark.parametrize("mistreatment", ["parker", "parker and standby", "stopped parker"])
@pytest.mark.parametrize("step", OUT + BACK)
def test_whoever_comes_next_finishes_the_move(server, lot, step, mistreatment):
    job, is_there = lot.outsider(100), lot.hang(step)
    if step in BACK:
        server.output("park", "--pid", job.pid)
    command = server.start("unpark" if step in BACK else "park", "--pid", job.pid)
    is_there()
    kill(command.pid)
    parker = lot.parker(job)
    if mistreatment == "stopped parker":
        os.kill(parker, signal.SIGSTOP)
    else:
        kill(*[lot.standby(job)] * ("standby" in mistreatment), parker)
    if mistreatment == "parker and standby" and step != "cu_lock":
        eventually(lambda: set(thread_states(job.pid)) == {"T"})
    lot.heal(step)
    if mistreatment == "parker":
        (lot.await_back if step in BACK else lot.await_parked)(job)
    else:
        server.output("unpark", "--pid", job.pid)
    server.output("park", "--pid", job.pid)
    assert lot.listed() == []
    server.output("unpark", "--pid", job.pid)
    assert (is_well(job), lot.lease(job)) == (True, {})


def test_parkers_killed_at_random_moments(server, lot):
    job, luck = lot.outsider(100), random.Random(1)
    for _ in range(int(os.environ.get("PARKING_CYCLES", "4"))):
        for action in ("park", "unpark"):
            command, calls = server.start(action, "--pid", job.pid), server.calls("cu_state") + luck.randint(1, 3)
            while command.poll() is None and server.calls("cu_state") < calls:
                pass
            if parker := int(lot.lease(job).get("park_parker_pid", 0)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(parker, signal.SIGKILL)
            assert ended(command).returncode == 0
        assert is_well(job)


def test_a_preempted_job_comes_back_although_its_wrapper_was_killed(queue, lot):
    job, is_moving = lot.run("--preemptible"), lot.hang("cu_moving_out")
    waiter = queue.waiting()
    is_moving()
    kill(job.wrapper.pid)
    lot.heal("cu_moving_out")
    waiter.finish()
    assert is_well(job)
    assert queue.waiting().keeps_waiting()


@pytest.mark.parametrize("step", ["cu_moving_out", "parked", "cu_moving_back"])
def test_stray_signals_do_not_let_it_run(server, lot, step):
    job, is_there = lot.outsider(100), lot.hang(step)
    job.tell("__import__('signal').signal(10, lambda *_: print('caught', cuda.cuCtxSynchronize())) and None")
    job.wrapper.stdout.readline()
    command = server.start("park", "--pid", job.pid)
    if step != "cu_moving_out":
        ended(command)
    if step == "cu_moving_back":
        command = server.start("unpark", "--pid", job.pid)
    if step != "parked":
        is_there()
    for number in (signal.SIGUSR1, signal.SIGCONT, signal.SIGTSTP, signal.SIGSTOP, signal.SIGCONT):
        os.kill(job.pid, number)
        await_stop_waiting(job.pid)
    # What the last SIGCONT cleared must be back, for this to be survived.
    kill(lot.parker(job))
    lot.heal(step)
    command.wait(60)
    server.run("unpark", "--pid", job.pid)
    job.tell("0")
    assert [job.wrapper.stdout.readline() for _ in range(2)] == ["caught 0\n", "0\n"]
    assert is_well(job)


def test_a_signal_that_waited_wakes_the_main_thread(server, lot):
    """Python runs a handler only there, so it is lost on a sleeping program if another thread takes it."""
    job = lot.outsider(100)
    job.tell("[threading.Thread(target=time.sleep, args=[600], daemon=True).start() for _ in range(30)] and None")
    job.tell("int(__import__('signal').signal(10, lambda *_: print('caught', flush=True)))")
    assert [job.wrapper.stdout.readline() for _ in range(2)] == ["None\n", "0\n"]
    for _ in range(3):
        server.output("park", "--pid", job.pid)
        os.kill(job.pid, signal.SIGUSR1)
        server.output("unpark", "--pid", job.pid)
        assert reply(job) == "caught"


def test_a_call_that_keeps_failing_is_told_of_once(server, lot):
    job = lot.run(mib=100)
    server.output("park", job.id)
    lot.add("fault call=cu_unlock code=2")
    server.output("unpark", "--no-wait", job.id)
    eventually(lambda: server.calls("cu_unlock") >= 3)
    lot.heal("cu_unlock")
    assert is_well(job)
    finish(job)
    assert job.wrapper.stderr.read().count("stays frozen") == 1


def test_the_simulated_job_does_crash_if_it_runs_while_parked(server, lot):
    """What remains: both parkers are killed, and then someone sends SIGCONT."""
    job = lot.outsider(100)
    server.output("park", "--pid", job.pid)
    kill(lot.standby(job), lot.parker(job))
    eventually(lambda: set(thread_states(job.pid)) == {"T"})
    os.kill(job.pid, signal.SIGCONT)
    assert job.wrapper.wait(60) == -signal.SIGSEGV
    assert server.json("status")["jobs"] == []


def test_an_outsider_and_then_a_lack_of_room_delay_the_restore(server, queue, lot):
    job = lot.run()
    server.output("park", job.id)
    outsider = lot.outsider(100)
    unpark = server.start("unpark", job.id)
    assert f"(pid {outsider.pid})" in unpark.stderr.readline()
    # It would fit beside this one, but not with the margin.
    server.rules.write_text("cmd:*desktop*\n")
    desktop = server.job("desktop")
    lot.add(holds(desktop, mem=f"{1000 - 500 - 100}M"))
    finish(outsider)
    assert "not enough memory" in next(line for line in unpark.stderr if "outside" not in line)
    assert server.calls("cu_restore") == 0
    desktop.kill()
    assert (ended(unpark).returncode, is_well(job)) == (0, True)


def test_an_outsider_that_comes_after_the_grant_is_seen(server, lot):
    job = lot.run()
    server.output("park", job.id)
    is_granted, unpark = lot.hang("cu_state"), server.start("unpark", job.id)
    is_granted()
    outsider = lot.outsider(700)
    lot.heal("cu_state")
    assert f"(pid {outsider.pid})" in unpark.stderr.readline()
    assert (server.calls("cu_restore"), lot.lease(job)["state"]) == (0, "parked")
    finish(outsider)
    assert (ended(unpark).returncode, is_well(job)) == (0, True)


def test_a_restore_that_was_cut_short_does_not_go_on_beside_an_outsider(server, lot):
    job, is_there = lot.outsider(), lot.hang("cu_restore")
    server.output("park", "--pid", job.pid)
    server.output("unpark", "--no-wait", "--pid", job.pid)
    is_there()
    kill(lot.standby(job), lot.parker(job))
    eventually(lambda: set(thread_states(job.pid)) == {"T"})
    lot.heal("cu_restore")
    outsider = lot.outsider(700)
    unpark = server.start("unpark", "--pid", job.pid)
    assert f"(pid {outsider.pid})" in unpark.stderr.readline()
    finish(outsider)
    assert (ended(unpark).returncode, is_well(job)) == (0, True)


def test_the_memory_of_a_restore_that_was_cut_short_is_the_jobs_own(server, queue, lot):
    """It is not listed until it is back, and would not fit a second time."""
    job, is_there = lot.outsider(700), lot.hang("cu_moving_back")
    server.output("park", "--pid", job.pid)
    server.output("unpark", "--no-wait", "--pid", job.pid)
    is_there()
    assert (lot.listed(), server.gpus()[0]["state"], queue.waiting().why) == ([], "busy", "every lane is held")
    kill(lot.parker(job))
    eventually(lambda: server.gpus()[0]["parked"][0]["attended"])
    lot.heal("cu_moving_back")
    assert is_well(job)


def test_unattributed_memory_is_not_its_own_before_the_restore(server, lot):
    job = lot.run()
    server.output("park", job.id)
    is_granted, unpark = lot.hang("cu_state"), server.start("unpark", job.id)
    is_granted()
    hidden = server.job()
    lot.add(holds(hidden, mem="500M", lists="none"))
    lot.heal("cu_state")
    assert ("unattributed" in unpark.stderr.readline(), server.calls("cu_restore")) == (True, 0)
    hidden.kill()
    assert (ended(unpark).returncode, is_well(job)) == (0, True)


def test_a_failed_restore_is_final_and_is_said_to_be(server, queue, lot):
    server.play(CARD, CARD, "fault call=cu_restore code=2")
    job, notebook = lot.run("--preemptible", "-g", 0), lot.outsider(gpu=1)
    queue.submit("-g", 0).finish()
    assert job.wrapper.wait(60) == 124
    assert "no second try: the driver ran out of memory" in await_said(job, "stopping job")
    server.output("park", "--pid", notebook.pid)
    for _ in range(2):
        assert "no second try" in server.error("unpark", "--pid", notebook.pid)
    eventually(lambda: set(thread_states(notebook.pid)) == {"T"})
    assert server.gpus()[1]["state"] == "free"
    server.output("cancel", lot.lease(notebook)["id"])
    assert notebook.wrapper.wait(60) < 0


@pytest.mark.parametrize("step", ["cu_thread", "cu_lock", "cu_moving_out", "cu_moving_back", "cu_unlock"])
def test_every_call_has_a_deadline(server, lot, step):
    job = lot.run(mib=100)
    server.settings.write_text("snapshot.driver_timeout = 0.4")
    lot.hang(step)
    if step in BACK:
        server.output("park", job.id)
    command = server.start("unpark" if step in BACK else "park", job.id)
    assert "did not answer within" in command.stderr.readline()
    lot.heal(step)
    command.wait(60)
    server.run("unpark", job.id)
    assert is_well(job)


def test_a_parked_job_ends_by_a_signal_that_it_does_not_handle_or_by_cancel(server, queue, lot):
    server.play(CARD, CARD)
    first, second = lot.run("-g", 0), lot.run("-g", 1)
    for job in (first, second):
        server.output("park", job.id)
    first.wrapper.terminate()
    assert first.wrapper.wait(60) == 128 + signal.SIGTERM
    second.wrapper.send_signal(signal.SIGINT)
    assert f"`gpuwho cancel {second.id}` ends it now" in await_said(second, "handles this signal")
    standby = lot.standby(second)
    server.output("cancel", second.id)
    assert (second.wrapper.wait(60), queue.jobs(), os.path.exists(f"/proc/{standby}")) == (124, [], False)


def test_files_that_a_cleaner_removed_are_written_again(server, lot):
    job = lot.outsider(100)
    server.output("park", "--pid", job.pid)
    for path in [*server.runtime_dir.glob("queue/*.ticket"), *server.runtime_dir.glob("leases/*")]:
        path.unlink()
    lot.await_parked(job)
    server.output("unpark", "--pid", job.pid)
    assert is_well(job)


def test_ctrl_z_fg_and_a_killed_wrapper_in_a_real_shell(server, queue, lot, screen):
    """The shell's `fg` sends SIGCONT. So does Linux, with SIGHUP, to a stopped process group that loses its wrapper."""
    (script := server.folder / "job.py").write_text(SIM_JOB)
    os.mkfifo(fifo := server.folder / "input")
    server.variables |= {"PS1": "$ ", "HISTFILE": "/dev/null"}
    server.spawn("bash", "--norc", "-i", **screen.attach())
    screen.type(f"{server.command} run --preemptible -- {sys.executable} {script} 100 0<>{fifo}\n")
    job = QueuedJob(None, None)
    (job.pid,) = eventually(lot.listed)
    screen.await_text("GPU-")
    waiter = queue.submit().await_start()
    screen.type("\x1a")
    screen.await_text("Stopped")
    screen.type("fg\n")
    wrapper = lot.parker(job)
    eventually(lambda: process_state(wrapper) != "T")
    await_stop_waiting(job.pid)
    os.kill(lot.standby(job), signal.SIGKILL)
    os.kill(wrapper, signal.SIGKILL)
    screen.await_text("Killed")
    eventually(lambda: set(thread_states(job.pid)) == {"T"})
    group = [each for each in psutil.process_iter() if text_of(f"/proc/{each.pid}/stat").split()[4:5] == [str(wrapper)]]
    assert any(os.getsid(each.ppid()) == os.getsid(job.pid) for each in group), "the group is orphaned"
    waiter.finish()
    server.output("unpark", "--pid", job.pid)
    fifo.write_text("(print('answer', 42 + cuda.cuLaunchKernel(0), flush=True), os._exit(0))\n")
    screen.await_text("answer 42")
