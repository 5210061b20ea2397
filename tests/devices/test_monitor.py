"""The slower readings: by id, and the accounting records."""

import time

import pytest

import gpuwho
from gpuwho.devices import backend
from tests.support.conditions import eventually

pytestmark = pytest.mark.usefixtures("in_process")
monitor = backend().monitor()


def test_a_gpu_carries_its_device(server):
    server.play("gpu", 'gpu uuid=GPU-b name="NVIDIA L4" total=24G')
    device = gpuwho.snapshot(1).gpus[0].device
    found = device.id, device.index, device.model, device.mem_total, device.vendor, device.parent
    assert found == ("GPU-b", 1, "NVIDIA L4", 24 << 30, "nvidia", None)


def test_a_card_is_not_read_in_place_of_the_one_whose_index_it_took(server):
    server.play("gpu uuid=GPU-a watts=100", "gpu uuid=GPU-b watts=200")
    gone = gpuwho.snapshot().gpus[0].device
    server.play("gpu uuid=GPU-b watts=200")
    left = gpuwho.snapshot().gpus[0].device
    assert [monitor.read_gauges(device)[0] for device in (gone, left)] == ["failed", 200]


@pytest.mark.parametrize("place", ["same", "last", "beside the old one"])
def test_a_reused_pids_record_is_read_again(server, place):
    def starts(records):
        server.play(f'gpu accounting=1 uuid="{place}"', *records, traced=True)
        return {done.pid: done.start for done in monitor.read_finished(gpuwho.snapshot().gpus[0].device, ())}

    old = [f"record pid={pid} start_us=1000000 time_ms=5" for pid in range(1, 129)]
    new = "record pid=100 start_us=9000000 time_ms=5"
    assert [starts(old)[100] for _ in range(9)] == [1] * 9
    asked = server.calls("accounting_stats")
    starts(old)
    assert server.calls("accounting_stats") - asked == 16
    if place == "same":
        assert [starts([*old[:99], new, *old[100:]]) for _ in range(8)][-1] == dict.fromkeys(range(1, 129), 1) | {
            100: 9
        }
    else:
        assert starts([*old[:99], *old[100 if place == "last" else 99 :], new])[100] == 9


def test_the_collector_counts_both_jobs_of_a_reused_pid(server):
    def ends():
        return [event["dur_s"] for event in server.events() if event["ev"] == "end"]

    now_us = int(time.time()) * 10**6
    server.play("gpu accounting=1", f"record pid=5000000 start_us={now_us - 50 * 10**6} time_ms=3000", traced=True)
    server.start("collect", "--follow", "--interval", "0.05")
    eventually(ends)
    server.play("gpu accounting=1", f"record pid=5000000 start_us={now_us - 20 * 10**6} time_ms=7000")
    eventually(lambda: ends() == [3, 7])
