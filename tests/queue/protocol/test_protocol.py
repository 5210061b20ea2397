"""No lane twice and nobody stuck, in every interleaving of two jobs and in seeded ones of three.

Before any step, a process may be killed or time may jump. A stop is a process that takes no steps for a while.
"""

import os
import random
from collections import defaultdict

import pytest

from gpuwho.live.runtime import leases
from gpuwho.queue import job_files
from tests.queue.protocol import programs
from tests.queue.protocol.kernel import BLOCKED, Kernel, Process, World

BEHAVIOURS = ["plain", "closes", "leaves", "closes leaves", "turns", "closes turns", "closes leaves turns"]
# `make protocol-check` goes further than the tests have time for.
IS_THOROUGH = bool(os.environ.get("PROTOCOL_THOROUGH"))
PAIRS = [(behaviour, "plain") for behaviour in ("plain", "closes leaves", "closes turns")]


class GrantedTwice(AssertionError):
    pass


@pytest.fixture(autouse=True)
def modelled(monkeypatch):
    programs.install(monkeypatch, looks=False)


def first_world(*behaviours):
    """Each later job outranks the earlier ones, so two can both believe that they are next."""
    classes = ["background", "normal", "interactive"]
    processes = [
        (pid, Process(programs.job_id_of(pid), programs.begin((programs.entering, pid, behaviour, job_class))))
        for pid, behaviour, job_class in zip((10, 20, 30), behaviours, classes, strict=False)
    ]
    return World(processes=frozenset(processes))


def step(world, pid, process, shows_tags):
    """The world after the process's next call; None if that blocks."""
    kernel, (name, *arguments) = Kernel(world, pid, shows_tags), process.program.call
    if name == "fork":
        arguments[1] = programs.begin(arguments[1])
    if (answer := getattr(kernel, name)(*arguments)) is BLOCKED:
        return None
    after = kernel.finish(process.program.after(answer))
    if len(after.jobs_working()) > 1:
        raise GrantedTwice(f"{after.jobs_working()} are both on the card: {dict(after.files)}")
    return after


def killing(world, entry):
    return world._replace(processes=world.processes - {entry}, kills=world.kills + 1)


def explore(*behaviours, shows_tags=True, kills=1, jumps=2):
    """Every world that can be reached. From each, the jobs must be able to finish with no further fault."""
    frontier, leads_to = [first_world(*behaviours)], defaultdict(list)
    seen = {frontier[0]: 0}
    while frontier:
        world = frontier.pop()
        steps = [after for entry in world.processes if (after := step(world, *entry, shows_tags))]
        faults = [killing(world, entry) for entry in world.processes if world.kills < kills]
        faults += [world._replace(jumps=world.jumps + 1)] * (world.jumps < jumps)
        for after in steps + faults:
            if after not in seen:
                seen[after] = len(seen)
                frontier.append(after)
        for after in steps:
            leads_to[seen[after]].append(seen[world])

    frontier = [number for world, number in seen.items() if not world.processes]
    can_finish = set(frontier)
    while frontier:
        frontier += (new := set(leads_to[frontier.pop()]) - can_finish)
        can_finish |= new
    assert [world for world, number in seen.items() if number not in can_finish][:1] == []
    print(f"{behaviours}: {len(seen)} states")
    return seen


@pytest.mark.parametrize("pair", PAIRS, ids=", ".join)
def test_every_interleaving_of_two(pair):
    worlds, behaviour = explore(*pair), " ".join(pair)
    # The search reached the cases that it is for.
    leases_seen = {content for world in worlds for path, content in world.files if "/leases/" in path}
    assert any(b"state=lent" in content for content in leases_seen) == ("turns" in behaviour)
    assert any(b"ending=1" in content for content in leases_seen) == ("leaves" in behaviour)


def test_every_interleaving_of_two_with_their_looks_at_the_queue(monkeypatch):
    programs.install(monkeypatch, looks=True)
    explore("closes", "plain")


@pytest.mark.parametrize("pair", [("closes leaves turns", "plain"), ("closes turns", "turns")], ids=", ".join)
@pytest.mark.parametrize("faults", [{"jumps": 0}] + [{"kills": 0}] * IS_THOROUGH, ids=str)
def test_the_largest_pairs_with_one_kind_of_fault(pair, faults):
    explore(*pair, **faults)


def test_two_kills():
    explore("closes leaves", "closes", kills=2, jumps=0)


def test_a_command_is_covered_where_proc_hides_the_tags():
    explore("closes", "closes", shows_tags=False)


@pytest.mark.parametrize("batch", range(20 if IS_THOROUGH else 1))
def test_seeded_interleavings_of_three(monkeypatch, batch):
    programs.install(monkeypatch, looks=True)
    for seed in range(batch * 500, batch * 500 + 500):
        luck = random.Random(seed)
        world, stopped = first_world(*luck.choices(BEHAVIOURS, k=3)), set()
        for steps in range(100_000):
            if not world.processes:
                break
            entry, fault = luck.choice(sorted(world.processes)), luck.random()
            if fault < 0.003:
                world = killing(world, entry)
            elif fault < 0.02 and steps < 1000:
                world = world._replace(jumps=world.jumps + 1)
            elif fault < 0.08:
                stopped ^= {entry[0]}
            elif entry[0] not in stopped:
                world = step(world, *entry, shows_tags=True) or world
        assert not world.processes, f"seed {seed} is stuck"


def test_it_fails_if_the_wrapper_notes_the_pid_after_the_spawn(monkeypatch):
    def start_then_note(job, behaviour):
        programs.call("fork", pid := job.tag + 1, (programs.starting, pid, behaviour, None))
        job_files.amend_lease(programs.RUNTIME, job.id, {"job_pid": pid, "job_ticks": programs.TICKS})
        return pid

    monkeypatch.setattr(programs, "start_command", start_then_note)
    with pytest.raises(GrantedTwice):
        explore("closes", "plain", shows_tags=False, jumps=0)


def test_it_fails_if_the_clock_is_read_after_the_file(monkeypatch):
    def files_then_clock(runtime_dir):
        jobs, _ = read_leases(runtime_dir)
        now = leases.uptime_s()
        return jobs, {job.id for job in jobs if job.state == "claimed" and now - job.claimed >= leases.CLAIM_LIFE_S}

    read_leases = leases.read_leases
    monkeypatch.setattr(leases, "read_leases", files_then_clock)
    with pytest.raises(GrantedTwice):
        explore("plain", "plain", kills=0)


def test_it_fails_if_a_lease_is_not_read_again_when_its_lock_has_gone(monkeypatch):
    def read_once(runtime_dir, job_id):
        job = leases.read_job(leases.lease_path(runtime_dir, job_id), job_id)
        return job if job and leases.is_alive(runtime_dir, job) else None

    monkeypatch.setattr(leases, "read_lease", read_once)
    with pytest.raises(GrantedTwice):
        explore("closes", "plain", jumps=0)


def test_it_fails_if_survivors_are_not_looked_for():
    with pytest.raises(GrantedTwice):
        explore("closes leaves", "plain", shows_tags=False, jumps=0)
