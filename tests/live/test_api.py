import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuwho
from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.snapshot import Snapshotter
from gpuwho.settings import Settings
from tests.support.conditions import eventually
from tests.support.server import GIB, holds


def test_the_objects_are_named_as_in_the_json(server, in_process):
    server.play("gpu util=7", "gpu", holds(server.job()))
    snapshot, printed = gpuwho.snapshot(), server.json()
    assert isinstance(snapshot, gpuwho.Snapshot)
    gpu, process = snapshot.gpus[0], snapshot.gpus[0].procs[0]
    assert (type(gpu), type(process)) == (gpuwho.Gpu, gpuwho.Process)
    printed["t"], printed["gpus"][0]["procs"][0]["uptime_s"] = snapshot.t, process.uptime_s
    assert snapshot.to_dict() == printed
    assert (gpu.util, gpu.mem_used, process.mem, process.cmd) == (7, GIB, GIB, "sleep 600")
    assert "cmd='sleep 600'" in repr(snapshot)


def test_every_public_name_exists():
    assert all(getattr(gpuwho, name).__doc__ for name in gpuwho.__all__)
    assert not hasattr(gpuwho, "nonesuch")


def test_a_snapshot_loads_no_heavy_module(server):
    server.play("gpu", holds(server.job()))
    script = (
        "import sys; before = set(sys.modules); import gpuwho; gpuwho.snapshot(); print(*set(sys.modules) - before)"
    )
    loaded = set(server.python(script).split())
    assert "gpuwho._native" in loaded
    assert not loaded & {"pynvml", "argparse", "inspect", "re", "typing", "json", "orjson", "dataclasses", "ctypes"}


def test_every_snapshot_asks_afresh(server, in_process):
    for util in range(20):
        server.play(f"gpu util={util}")
        assert gpuwho.snapshot().gpus[0].util == util


def test_arguments_select_and_ignore(server, in_process):
    server.play("gpu", "gpu", holds(server.job(), gpu=1))
    assert [gpu.index for gpu in gpuwho.snapshot(1).gpus] == [1]
    assert gpuwho.snapshot([1], ignore=["sleep"]).gpus[0].state == "free"
    assert gpuwho.snapshot([1], min_mem="2G").gpus[0].state == "free"
    server.rules.write_text("sleep\n")
    assert gpuwho.snapshot([1]).gpus[0].state == "free"
    assert gpuwho.snapshot([1], no_ignore=True).gpus[0].state == "busy"


@pytest.mark.parametrize(
    "keywords",
    [
        {"gpus": [5]},
        {"gpus": []},
        {"gpus": ["x"]},
        {"gpus": False},
        {"gpus": 0.0},
        {"ignore": None},
        {"ignore": [1]},
        {"timeout": 10**400},
        {"min_mem": -1},
        {"timeout": -1},
    ],
)
def test_a_bad_argument_is_an_input_error(server, in_process, keywords):
    for function in (gpuwho.snapshot, gpuwho.wait):
        with pytest.raises(gpuwho.InputError):
            function(**keywords)


def test_wait_returns_the_free_gpus_or_times_out(server, in_process):
    server.play("gpu", "gpu", holds(server.job()))
    assert [gpu.index for gpu in gpuwho.wait(any=True)] == [1]
    assert all(gpuwho.snapshot().gpus[0].procs for _ in range(2))
    descriptors = len(os.listdir("/proc/self/fd"))
    with pytest.raises(gpuwho.WaitTimeout, match="GPU 0 is busy"):
        gpuwho.wait(timeout=0.05)
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_threads_get_whole_snapshots(server, in_process):
    jobs = [server.job() for _ in range(4)]
    server.play("gpu", *map(holds, jobs))

    def look(_):
        return [(process.pid, process.uid, process.cmd) for process in gpuwho.snapshot().gpus[0].procs]

    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(look, range(2000)))
    assert seen == [[(job.pid, os.getuid(), "sleep 600") for job in jobs]] * 2000


def test_a_hung_call_frees_the_gil_times_others_out_and_is_recovered_from(server, in_process):
    gpuwho.snapshot()
    server.play("gpu", "fault call=compute hang=1", traced=True)
    results = []
    stuck = threading.Thread(target=lambda: results.append(gpuwho.snapshot(timeout=60)))
    stuck.start()
    eventually(lambda: server.calls("compute"))
    with pytest.raises(gpuwho.DriverTimeout):
        gpuwho.snapshot(timeout=0.05)
    server.play("gpu util=5")
    stuck.join()
    assert results[0].gpus[0].state == "free"
    assert gpuwho.snapshot().gpus[0].util == 5


def test_an_answer_that_came_too_late_is_not_passed_off_as_fresh(server, in_process):
    server.play("gpu util=1", "fault call=compute hang=1", traced=True)
    with pytest.raises(gpuwho.DriverTimeout):
        gpuwho.snapshot(timeout=0.05)
    eventually(lambda: server.calls("compute"))
    server.play("gpu util=2")
    assert gpuwho.snapshot().gpus[0].util == 2


@pytest.mark.parametrize("function", [gpuwho.snapshot, gpuwho.wait])
def test_the_answer_to_a_refused_call_is_not_passed_off_as_fresh(server, in_process, function):
    gpuwho.snapshot()
    server.play("gpu", traced=True)
    with pytest.raises(gpuwho.InputError):
        function(min_mem="lots")
    eventually(lambda: server.calls("compute"))
    server.play("gpu", holds(server.job()))
    # As `lease` and `turn` look.
    assert Snapshotter(load_rules(), Settings()).snapshot().gpus[0].state == "busy"


def test_a_reloaded_driver_is_started_again(server, in_process):
    gpuwho.snapshot()
    server.play("gpu", "fault call=count code=9", traced=True)
    with pytest.raises(gpuwho.DriverError, match="not loaded"):
        gpuwho.snapshot()
    server.play("gpu", traced=True)
    assert gpuwho.snapshot().gpus[0].state == "free"
    assert (server.calls("shutdown"), server.calls("init")) == (1, 1)


def test_a_forked_child_starts_the_driver_for_itself(server):
    job = server.job()
    server.play("gpu", holds(job), traced=True)
    out = server.python("""
import gpuwho, os, threading
def keep_looking():
    while True: gpuwho.snapshot()
gpuwho.snapshot()
threading.Thread(target=keep_looking, daemon=True).start()
codes = []
for _ in range(10):
    if not (child := os.fork()):
        os._exit(gpuwho.snapshot().gpus[0].procs[0].cmd != "sleep 600")
    codes.append(os.waitpid(child, 0)[1])
print(codes, flush=True)
os._exit(0)
""")
    assert json.loads(out) == [0] * 10
    assert server.calls("init") == 11


def test_a_child_forked_during_a_hung_call_gets_an_error_not_a_hang(server):
    server.play("gpu", "fault call=compute hang=1")
    out = server.python("""
import gpuwho, os
try: gpuwho.snapshot(timeout=1)
except gpuwho.DriverTimeout: pass
if not os.fork():
    try: gpuwho.snapshot()
    except gpuwho.DriverError as error: print(error, flush=True)
    os._exit(0)
os.wait()
""")
    assert "forked during a driver call" in out
