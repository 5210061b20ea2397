import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwho.devices import Device
from gpuwho.live.runtime.job import CLASSES, Job
from gpuwho.queue.order import in_order
from gpuwho.queue.policy import DeviceLanes, decide

NOW, AGING_S = 1e6, 600


def job(name, uid=1, label="", arrived=NOW, **more):
    return changed(Job(str(name), uid), label=label, arrived=arrived, **more)


def changed(job, **values):
    vars(job := job.copy()).update(values)
    return job


def order(waiters, served=()):
    return "".join(waiter.id for waiter in in_order(waiters, dict(served), NOW, AGING_S))


def test_class_then_user_then_label_then_arrival():
    assert order([job(n, job_class=c, arrived=NOW - n) for n, c in enumerate(CLASSES)]) == "0123"
    assert order([job("a", 1, arrived=NOW - 9), job("b", 2)], {(1, None): NOW - 5, (2, None): NOW - 50}) == "ba"
    served = {(1, None): NOW - 5, (1, "x"): NOW - 5, (1, "y"): NOW - 50}
    assert order([job("a", 1, "x", NOW - 9), job("b", 1, "y")], served) == "ba"
    assert order([job("b"), job("a", arrived=NOW - 1)]) == "ab"


def test_the_expected_order_takes_turns():
    hog = [job(name, 1, arrived=NOW - 9 + number) for number, name in enumerate("abc")]
    assert order([*hog, job("x", 2, "p", NOW - 2), job("y", 2, "p", NOW - 1), job("z", 2, "q")]) == "axbzcy"


def test_waiting_raises_a_job():
    assert order([job("a", job_class="background", arrived=NOW - 1199), job("b")]) == "ba"
    assert order([job("a", job_class="background", arrived=NOW - 1200), job("b")]) == "ab"


@st.composite
def situations(draw):
    cards = [
        DeviceLanes(Device(f"u{i}", i), draw(st.integers(1, 3)), 80, draw(st.integers(0, 80)))
        for i in range(draw(st.integers(1, 4)))
    ]
    for card in cards:
        card.trouble, card.outsider = draw(st.sampled_from([(None, None)] * 4 + [("lost", None), (None, "bo")]))
    some_cards = st.lists(st.sampled_from([card.id for card in cards]), unique=True).map(tuple)
    vram = st.sampled_from([0, 10, 30, 70])
    holders = [
        job(f"h{n}", gpus=draw(some_cards), vram=draw(vram), state="held") for n in range(draw(st.integers(0, 3)))
    ]
    waiters = [
        job(n, count=draw(st.integers(1, 3)), among=draw(some_cards), vram=draw(vram))
        for n in range(draw(st.integers(1, 8)))
    ]
    return cards, holders, waiters


@given(situations())
def test_exclusion(situation):
    cards, holders, waiters = situation
    granted = [verdict for verdict in decide(waiters, holders, cards) if verdict.gpus]
    for verdict in granted:
        assert len(set(verdict.gpus)) == verdict.job.count
        assert not verdict.job.among or set(verdict.gpus) <= set(verdict.job.among)
    for card in cards:
        if newcomers := [verdict.job for verdict in granted if card.id in verdict.gpus]:
            here = newcomers + [holder for holder in holders if card.id in holder.gpus]
            assert not card.trouble
            assert not card.outsider
            assert len(here) <= card.lanes
            assert not any(newcomer.vram for newcomer in newcomers) or sum(j.vram for j in here) <= card.free_bytes
    assert not any(verdict.gpus for verdict in decide(waiters, holders, cards, paused=True))
    assert not any(verdict.gpus for verdict in decide(waiters, holders, cards, {waiter.id for waiter in waiters}))


@pytest.mark.parametrize("seed", range(40))
def test_nobody_starves_in_an_endless_stream_of_urgent_small_jobs(seed):
    luck = random.Random(seed)
    cards = [DeviceLanes(Device(f"u{i}", i), luck.randint(1, 3), 80, 80) for i in range(luck.randint(2, 4))]
    victim = job(
        "victim",
        luck.randrange(4),
        "v",
        0,
        job_class="background",
        count=luck.randint(1, len(cards)),
        vram=luck.choice([0, 80]),
    )
    waiters, holders, ends, served = [], [], {}, {}
    for minute in range(3000):
        now = NOW + 60 * minute
        holders = [holder for holder in holders if ends[holder.id] > now]
        while len(waiters) < 12:
            label = luck.choice(["a", f"new{len(ends)}"])
            waiters.append(job(luck.random(), luck.randrange(4), label, now, job_class="interactive", vram=10))
        waiters += [changed(victim, arrived=now)] * (minute == 10)
        for verdict in decide(in_order(waiters, served, now, AGING_S), holders, cards):
            if verdict.gpus:
                waiters.remove(verdict.job)
                holders.append(changed(verdict.job, gpus=verdict.gpus))
                ends[verdict.job.id] = now + 60 * luck.randint(1, 9)
                served[verdict.job.uid, None] = served[verdict.job.uid, verdict.job.label] = now
        if "victim" in ends:
            break
    assert minute < 200


def test_a_job_that_cannot_be_placed_yet_idles_no_card():
    cards = [DeviceLanes(Device("u0", 0), 1, 80, 80), DeviceLanes(Device("u1", 1), 1, 80, 80)]
    cards[0].outsider = "bo (pid 7)"
    wide, narrow = decide([job("wide", count=2), job("narrow")], [], cards)
    assert (wide.why, narrow.gpus) == ("GPU 0 is held from outside the queue by bo (pid 7)", ("u1",))


def test_a_lender_is_not_kept_out_by_a_job_that_waits_for_its_memory():
    card = DeviceLanes(Device("u0", 0), 1, 80, 30)
    big, lender = decide([job("big", vram=70), job("lender", state="lent", gpus=("u0",))], [], [card])
    assert (big.why.startswith("not enough memory"), lender.gpus) == (True, ("u0",))
