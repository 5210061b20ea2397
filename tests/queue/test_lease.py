"""`gpuwho.lease`, in programs that obey each line that they read, and in a real IPython kernel."""

import os
import subprocess
import sys

import pytest
from jupyter_client.manager import KernelManager

import gpuwho
from tests.support.conditions import eventually

OBEDIENT = """
import os, sys, gpuwho
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except BaseException as error:
        print(type(error).__name__, error, flush=True)
"""
VISIBLE = 'os.environ.get("CUDA_VISIBLE_DEVICES")'
TAKE = "[card.index for card in hold({}).acquire()]"
HOLD = "globals().update(hold=lambda *a, **k: globals().update(held=gpuwho.lease(*a, **k)) or held)"


class Program:
    def __init__(self, server, *before):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = server.spawn(*before, sys.executable, "-c", OBEDIENT, text=True, **pipes)
        self.ask(HOLD)

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().strip()

    def ask(self, line):
        self.tell(line)
        return self.answer()

    def await_waiting(self, arguments=""):
        self.tell(TAKE.format(arguments))
        return self.process.stderr.readline().split()[2]


def test_each_gets_its_own_card_in_turn_and_gives_it_back(server, desk):
    server.play("gpu", "gpu")
    server.variables["CUDA_VISIBLE_DEVICES"] = "before"
    first, second, third = (Program(server) for _ in range(3))
    assert [program.ask(TAKE.format('vram="20G"')) for program in (first, second)] == ["[0]", "[1]"]
    assert second.ask(VISIBLE) == second.ask("held.acquire()[0].uuid") == server.gpus()[1]["uuid"]
    assert [gpu["state"] for gpu in server.gpus()] == ["busy", "busy"]
    assert "has a lease already" in second.ask("gpuwho.lease().acquire()")
    third.await_waiting()
    assert second.ask(f"gpuwho.current_lease().release(), held.release(), {VISIBLE}") == "(None, None, 'before')"
    assert (third.answer(), list(desk.exits().values())) == ("[1]", [0])


def test_a_block_gives_it_back_however_it_ends_and_leaks_nothing(server, desk):
    script = """
import contextlib, os, gpuwho
counts = []
for fails in (False, True, False):
    with contextlib.suppress(KeyError), gpuwho.lease(gpus=1, timeout=5, indices=True) as cards:
        assert os.environ["CUDA_VISIBLE_DEVICES"] == str(cards[0].index)
        {}["x"] if fails else None
    counts.append(len(os.listdir("/proc/self/fd")))
print(len(set(counts)), "CUDA_VISIBLE_DEVICES" in os.environ, gpuwho.snapshot().gpus[0].state)
gpuwho.lease().acquire()"""
    assert (server.python(script), list(desk.exits().values())) == ("1 False free\n", [0, 1, 0, 0])


def test_its_death_frees_the_card_although_its_children_live(server, queue):
    program = Program(server)
    program.ask(TAKE.format(""))
    program.ask("os.fork() or (os.close(1), os.read(0, 1), os._exit(0))")
    program.ask("os.system('exec 9<&0; cat <&9 >/dev/null &')")
    waiter = queue.waiting()
    program.process.kill()
    waiter.finish()


@pytest.mark.parametrize("end", ["timeout", "interrupt", "cancel"])
def test_a_wait_that_ends_leaves_the_queue_and_the_program_alive(server, queue, end):
    holder, program = queue.running(), Program(server)
    job_id = program.await_waiting("timeout=0.3" * (end == "timeout"))
    if end == "cancel":
        server.output("cancel", job_id)
    elif end == "interrupt":
        program.process.send_signal(2)
    error = {"timeout": "WaitTimeout", "interrupt": "KeyboardInterrupt", "cancel": "JobGone"}[end]
    assert (program.answer().split()[0], len(queue.jobs())) == (error, 1)
    holder.finish()
    assert program.ask("len(held.acquire())") == "1"


def test_cancelling_a_holder_ends_its_process(server):
    program = Program(server)
    program.ask(TAKE.format(""))
    server.output("cancel", program.ask("held.id"))
    assert (program.process.wait(), server.gpus()[0]["state"]) == (-15, "free")


def test_it_says_if_cuda_has_started(server):
    source = "int on; int cuInit(void) { return !(on = 1); } int cuDeviceGetCount(int *n) { return on ? 0 : 3; }"
    library = server.folder / "libcuda.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-o", library, "-"],
        input=source.encode(),
        check=True,
    )
    program = Program(server)
    program.ask(f"(cuda := __import__('ctypes').CDLL({str(library)!r}))")
    assert program.ask(TAKE.format("") + ", held.release(), cuda.cuInit()") == "([0], None, 0)"
    assert "CUDA has already started in this process" in program.ask("held.acquire()")

    on_a_card = Program(server)
    server.play("gpu", "gpu", f"process gpu=0 pid={on_a_card.process.pid} mem=1G")
    assert "CUDA has already started" in on_a_card.ask(TAKE.format(""))


def test_inside_a_job_it_has_that_jobs_cards(server):
    server.play("gpu", "gpu")
    program = Program(server, server.command, "run", "-g", "1")
    assert program.ask(TAKE.format("") + ", held.release()") == "([1], None)"
    assert "lacks the GPUs" in program.ask(TAKE.format("2"))
    assert [gpu["state"] for gpu in server.gpus()] == ["free", "busy"]


@pytest.mark.parametrize(
    "keywords",
    [
        {"gpus": 0},
        {"gpus": "0,1"},
        {"gpus": True},
        {"vram": "much"},
        {"timeout": -1},
        {"label": ""},
        {"job_class": "x"},
    ],
)
def test_wrong_arguments(keywords):
    with pytest.raises(gpuwho.InputError):
        gpuwho.lease(**keywords)


@pytest.mark.filterwarnings("ignore")
def test_a_real_kernel(server, queue):
    manager = KernelManager(transport="ipc", ip=str(server.folder / "k"), connection_file=str(server.folder / "k.json"))
    manager.start_kernel(env=server.env | {"IPYTHONDIR": str(server.folder)})
    client, shown = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(60)
        holder = queue.running()

        def show(message):
            shown.append(message["content"].get("text", ""))
            if " is waiting: " in shown[-1]:
                holder.finish()

        for cell in ("import gpuwho, os; gpuwho.lease(vram='20G').acquire()", f"print({VISIBLE}, os.getpid())"):
            assert client.execute_interactive(cell, output_hook=show, timeout=60)["content"]["status"] == "ok"
        (job,) = queue.jobs()
        assert "".join(shown).split()[-2:] == [job["uuids"][0], str(job["pid"])]
        waiter = queue.waiting()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    waiter.finish()
    eventually(lambda: not os.path.exists(f"/proc/{job['pid']}"))
