import os
import signal
import sys

import pytest

import gpuwho
from tests.support.conditions import eventually


def take_turn(server, job):
    job.tell(f"{server.command} turn; echo back")


def is_back(job):
    return job.wrapper.stdout.readline() == "back\n"


def test_outside_the_queue_it_returns_at_once(server):
    assert (gpuwho.turn(work_ms=3), server.output("turn", "--work-ms", "3")) == (False, "")
    with pytest.raises(gpuwho.InputError):
        gpuwho.turn(longest_ms=-1)


@pytest.mark.parametrize("without_wrapper", [False, True])
def test_it_lends_the_lane_and_blocks_until_it_is_back(server, queue, without_wrapper):
    lender = queue.running("--as", "long")
    queue.allocate(lender, "30G")
    borrower = queue.waiting("--as", "short", "--vram", "40G")
    if without_wrapper:
        lender.wrapper.kill()
    take_turn(server, lender)
    borrower.await_start()
    assert queue.reasons() == ["lent its lane; every lane is held"]
    borrower.finish()
    assert is_back(lender)
    assert [(job["label"], job["state"]) for job in queue.jobs()] == [("long", "running")]
    if not without_wrapper:
        lender.finish()
        assert sum(day["holds"] for day in server.json("stats")["days"]) == 3


@pytest.mark.parametrize("flags", [["--vram", "60G"], ["--class", "background"]], ids=["too large", "comes later"])
def test_it_does_not_lend_to_just_anyone(server, queue, flags):
    lender = queue.running("--as", "long")
    queue.allocate(lender, "30G")
    waiter = queue.waiting("--as", "other", *flags)
    take_turn(server, lender)
    assert is_back(lender)
    assert waiter.keeps_waiting()


def test_a_loop_notices_a_waiter_that_comes_later(server, queue):
    script = "import gpuwho, os\nprint(os.getpid(), 'x', flush=True)\nwhile not gpuwho.turn(): pass\nprint('back')"
    looping = queue.running(command=[sys.executable, "-c", script])
    queue.submit("--class", "interactive").finish()
    assert is_back(looping)


def test_a_job_whose_turn_was_killed_counts_as_holding(server, queue):
    lender = queue.running()
    borrower, third = queue.waiting("--as", "a"), queue.waiting("--as", "b", "--class", "background")
    lender.tell(f"{server.command} turn & read -r go; kill -9 $!; wait; echo back")
    borrower.await_start()
    lender.tell("go")
    assert is_back(lender)
    borrower.finish()
    eventually(lambda: queue.reasons() == ["every lane is held"])
    assert third.keeps_waiting()


def test_pace(server):
    script = """
import gpuwho, time
for number in range(1, 11):
    gpuwho.turn(1, number * 10) if number <= 8 else gpuwho.turn()
    time.sleep(0.01)
"""
    server.output("run", "--as", "paced", "--", sys.executable, "-c", script)
    server.output("run", "--as", "plain", "--", "true")
    paced, plain = server.json("stats", "--pace")["labels"]
    keys = "label", "jobs", "turns", "reported", "longest_ms_p50", "longest_ms_p90", "longest_ms_max"
    assert [paced[key] for key in keys] == ["paced", 1, 10, 0.8, 40, 80, 80]
    assert 10 <= paced["gap_ms_p50"] <= paced["gap_ms_max"]
    assert [plain[key] for key in keys] == ["plain", 1, 0, None, None, None, None]
    assert "80%" in server.output("stats", "--pace")


def test_after_an_interrupted_turn_the_next_one_waits_for_a_lane(server, queue):
    lender = queue.running("--as", "long")
    borrower = queue.waiting("--as", "short")
    lender.tell(f"{server.command} turn & echo $!; wait; echo back")
    turning = int(lender.wrapper.stdout.readline())
    borrower.await_start()
    os.kill(turning, signal.SIGKILL)
    assert is_back(lender)
    take_turn(server, lender)
    eventually(lambda: queue.reasons() == ["lent its lane; every lane is held"])
    borrower.finish()
    assert is_back(lender)


RANKS = """
import gpuwho, os, sys
def rank(name):
    for line in open(f"{sys.argv[1]}/{name}"):
        os.write(1, f"{name} {gpuwho.turn()}\\n".encode())
print(os.getpid(), "x", flush=True)
if sys.argv[2] == "threads":
    __import__("threading").Thread(target=rank, args="b").start()
elif not os.fork():
    rank("b")
rank("a")
"""


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_ranks_at_a_barrier_make_one_loan(server, queue, kind):
    orders = {}
    for name in "ab":
        os.mkfifo(server.folder / name)
        orders[name] = os.open(server.folder / name, os.O_RDWR)
    job = queue.running("--as", "long", command=[sys.executable, "-c", RANKS, server.folder, kind])

    def call(names):
        for name in names:
            os.write(orders[name], b"\n")

    def answers(count):
        return sorted(job.wrapper.stdout.readline().strip() for _ in range(count))

    # A waiter that comes between the two calls must not get the lane, as the first rank is at work again.
    call("a")
    assert answers(1) == ["a False"]
    borrowers = [queue.waiting("--as", "short") for _ in range(3)]
    call("b")
    assert (answers(1), borrowers[0].keeps_waiting()) == (["b False"], True)

    call("ab")
    borrowers[0].finish()
    assert (answers(2), borrowers[1].keeps_waiting()) == (["a True", "b True"], True)

    # Nor if the second rank comes only after the loan.
    call("b")
    borrowers[1].finish()
    assert answers(1) == ["b True"]
    call("a")
    assert (answers(1), borrowers[2].keeps_waiting()) == (["a True"], True)
    for descriptor in orders.values():
        os.close(descriptor)


def test_a_fork_during_a_turn_keeps_nothing_locked(server, queue):
    script = """
import gpuwho, os, sys, threading, warnings
warnings.simplefilter("ignore")
print(os.getpid(), "x", flush=True)
input()
(turning := threading.Thread(target=gpuwho.turn)).start()
input()
if not os.fork():
    os.write(1, b"forked\\n")
    gpuwho.turn()
    os.write(1, b"back\\n")
    os.read(0, 1)
turning.join()
gpuwho.turn()
os.write(1, b"back\\n")
"""
    job, borrower = queue.running("--as", "a", command=[sys.executable, "-c", script]), queue.waiting("--as", "b")
    job.tell("")
    borrower.await_start()
    job.tell("")
    assert job.wrapper.stdout.readline() == "forked\n"
    borrower.finish()
    assert [is_back(job), is_back(job)] == [True, True]


FORKING = """
import gpuwho, os, signal, sys, threading, warnings
warnings.simplefilter("ignore")
sys.setswitchinterval(1e-5)
def use(name):
    gpuwho.turn(), gpuwho.snapshot(), gpuwho.wait(1)
    with gpuwho.job(name, 1) as window:
        window.summary()
(thread := threading.Thread(target=use, args=["thread"])).start()
children = []
while thread.is_alive() and len(children) < 12:
    if not (child := os.fork()):
        signal.alarm(50)
        use(str(os.getpid()))
        os._exit(0)
    children.append(child)
    thread.join(0.01)
print({os.waitpid(child, 0)[1] for child in children})
"""


def test_no_call_hangs_in_a_child_forked_while_another_thread_imports_or_calls(server):
    server.play("gpu", "gpu")
    assert server.output("run", "-g", 0, "--", sys.executable, "-c", FORKING) == "{0}\n"


def test_an_error_from_the_jobs_own_signal_handler_is_not_swallowed(server, queue):
    script = """
import gpuwho, os, signal
def time_out(*_):
    raise TimeoutError
signal.signal(signal.SIGUSR1, time_out)
print(os.getpid(), "x", flush=True)
try:
    while not gpuwho.turn(): pass
except TimeoutError:
    print("back")
"""
    job = queue.running("--as", "a", command=[sys.executable, "-c", script])
    queue.submit("--as", "b").await_start()
    eventually(queue.reasons)
    os.kill(job.pid, signal.SIGUSR1)
    assert is_back(job)


def test_what_a_lender_has_yet_to_allocate_stays_promised(server, queue):
    lender = queue.running("--as", "long", "--vram", "60G")
    large = queue.waiting("--as", "large", "--vram", "60G")
    take_turn(server, lender)
    assert (is_back(lender), large.keeps_waiting()) == (True, True)

    # What it has used and freed does not.
    queue.allocate(lender, "60G")
    (lease,) = server.runtime_dir.glob("leases/*")
    eventually(lambda: "peak=" in lease.read_text())
    server.play("gpu")
    take_turn(server, lender)
    large.finish()
    assert is_back(lender)


def test_a_borrower_that_took_the_promised_memory_finishes_first(server, queue):
    lender, borrower = queue.running("--as", "long", "--vram", "60G"), queue.waiting("--as", "greedy")
    take_turn(server, lender)
    queue.allocate(borrower.await_start(), "60G")
    take_turn(server, borrower)
    assert is_back(borrower)
    assert [(job["label"], job["state"]) for job in queue.jobs()] == [("greedy", "running"), ("long", "waiting")]
    borrower.finish()
    assert is_back(lender)
