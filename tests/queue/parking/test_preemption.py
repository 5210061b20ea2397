"""The pure choice of which jobs to park."""

from gpuwho.devices import Device
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.parking import Parking
from gpuwho.queue.parking.preemption import choose
from gpuwho.queue.policy import DeviceLanes, Terms, decide


def job(name, job_class="normal", **values):
    made = Job(name, 1)
    vars(made).update(values, job_class=job_class)
    return made


def soaker(name, card, size=10, job_class="background", **values):
    return job(name, job_class, **{"state": "held", "gpus": (card,), "is_preemptible": True, "size": size} | values)


def parked_for(holders, waiters, cards="ab", lanes=1, paused=False, max_gpus=0):
    devices, terms = [], Terms(now=1000, max_gpus=max_gpus)
    for index, name in enumerate(cards):
        used = {each.id: each.size for each in holders if name in each.gpus}
        devices.append(DeviceLanes(Device(name, index), lanes, 80, 80 - sum(used.values())))
        devices[-1].used_by = used
    verdicts = decide(waiters, holders, devices, paused=paused, terms=terms)
    return {name: waiter.id for name, waiter in choose(verdicts, holders, devices, terms).items()}


def test_one_job_is_parked_for_each_waiter_the_lowest_and_then_the_smallest_first():
    holders = [soaker("large", "a", 60), soaker("small", "b", 5), soaker("bench", "c", 1, "bench")]
    assert parked_for(holders, [job("x")], "abc") == {"small": "x"}
    assert parked_for(holders, [job("x"), job("y")], "abc") == {"small": "x", "large": "y"}


def test_nothing_is_parked_in_vain():
    holders = [soaker("s", "a"), soaker("fixed", "b", is_preemptible=False)]
    assert parked_for(holders, [job("x")]) == {"s": "x"}
    assert parked_for(holders, [job("x")], "abc") == {}
    assert parked_for(holders, [job("x", count=2)]) == {}
    assert parked_for(holders, [job("x", among=("b",))]) == {}
    assert parked_for(holders, [job("x", "background")]) == {}
    assert parked_for(holders, [job("x")], paused=True) == {}
    assert parked_for(holders, [job("x")], max_gpus=1) == {}
    assert parked_for([soaker("s", "a", parkable_at=1001)], [job("x")], "a") == {}


def test_a_card_that_is_being_emptied_serves_its_waiter():
    holders = [soaker("leaving", "a", parking=Parking((2, 2))), soaker("s", "b")]
    assert parked_for(holders, [job("x")]) == {}
    assert parked_for(holders, [job("x"), job("y")]) == {"s": "y"}
    assert parked_for(holders, [job("x", count=2)]) == {"s": "x"}


def test_on_a_shared_card_only_as_many_go_as_the_memory_needs():
    holders = [soaker("large", "a", 50), soaker("small", "a", 20)]
    assert [sorted(parked_for(holders, [job("x", vram=size)], "a", lanes=3)) for size in (10, 30, 60, 70)] == [
        [],
        ["small"],
        ["large"],
        ["large", "small"],
    ]


def test_a_free_card_that_is_gathered_for_another_job_does_not_spare_a_soaker():
    holders = [soaker("s", "a"), soaker("fixed", "b", is_preemptible=False)]
    assert parked_for(holders, [job("wide", count=3), job("x")], "abc") == {"s": "x"}
