"""Made-up job windows for the demo, with the gauges that a collector would have recorded."""

import os
import random
from typing import NamedTuple

from gpuwho.demo import cast
from gpuwho.devices import Device
from gpuwho.devices.readings import COUNTERS, Reading
from gpuwho.history.collect.events import end_event, start_event
from gpuwho.history.collect.gauge_rows import Recorder, Sample
from gpuwho.history.store.checkpoint import Checkpoint, OpenStay
from gpuwho.history.store.records import Who
from gpuwho.history.store.writer import Store, create_folders
from gpuwho.history.windows.window_files import Mark, Marks, Window
from gpuwho.live.runtime.shared_folders import create_spool
from gpuwho.procs.clock import Clock
from gpuwho.units import MIB

_INTERVAL_S = 20


class _Story(NamedTuple):
    id: str
    job: cast.Job
    hours_ago: float
    minutes: int
    utils: dict[int, int]
    """By GPU."""
    guest: cast.Job | None = None


_STORIES = (
    _Story("4187", cast.JOBS[0], 9, 140, {0: 93, 1: 0}),
    _Story("4203", cast.JOBS[3], 6, 75, {3: 81}),
    _Story("4219", cast.JOBS[1], 2, 25, {2: 55}, guest=cast.JOBS[2]),
)
LATEST_ID = _STORIES[-1].id


def _stay(job: cast.Job, slurm_id: str | None, gpu: int, begin: int, end: int) -> OpenStay:
    user = cast.USERS[job.uid]
    who = Who(job.uid, user, job.command, user, False, f"uid {job.uid}", "slurm" if slurm_id else "jupyter", slurm_id)
    stay = OpenStay(gpu, int(slurm_id or 2718) * 7, begin - 9, begin, who, uuid=cast.uuid_of(gpu), seen=end)
    stay.sampled, stay.peak_bytes = True, job.mem_mib * MIB
    return stay


def _record(story: _Story, now: float, store: Store, rng: random.Random) -> Window:
    begin = int(now - story.hours_ago * 3600)
    end, recorder = begin + story.minutes * 60, Recorder(_INTERVAL_S, 3 * _INTERVAL_S)
    stays = [_stay(story.job, story.id, gpu, begin, end) for gpu in story.utils]
    stays += [_stay(story.guest, None, gpu, begin, end) for gpu in story.utils if story.guest]
    store.add([*map(start_event, stays), *(end_event(stay, end) for stay in stays)], [])
    totals = {gpu: dict.fromkeys(COUNTERS, 0) for gpu in story.utils}

    def mark(moment: float) -> Mark:
        return Mark(Clock(moment, 0, None, None), {cast.uuid_of(gpu): [*totals[gpu].values()] for gpu in totals})

    start = mark(begin)
    for moment in range(begin, end + 1, _INTERVAL_S):
        stop, samples = mark(moment), {}
        for gpu, usual in story.utils.items():
            util, uuid = min(round(usual * rng.uniform(0.85, 1.1)), 100), cast.uuid_of(gpu)
            watts, celsius, slowed = cast.gauges_of(gpu, util)
            clock_mhz = 1410 if slowed else 1980
            gauges: list[Reading] = [watts, util, util * 0.4, clock_mhz, 2619, celsius, util * 2, util * 19]
            sizes = {stay.id: stay.peak_bytes for stay in stays if stay.gpu == gpu and moment < end}
            due = recorder.begins_row(stop.clock, uuid, set(sizes), 0)
            samples[uuid] = Sample(gpu, gauges, 1, sizes, stop.counters[uuid] if due else None)
            totals[gpu]["energy"] += int(watts * _INTERVAL_S * 1000)
            totals[gpu]["thermal"] += slowed * _INTERVAL_S * 1000
        store.add_gauges(recorder.add(stop.clock, samples, []))
    store.add_gauges(recorder.finish())
    cards = [Device(cast.uuid_of(gpu), gpu, cast.GPU_NAME) for gpu in story.utils]
    # Only root can record a window in another user's name.
    return Window(story.id, os.geteuid() or story.job.uid, cards, start, stop)


def write_recent_gauges(state_dir: str, now: float) -> None:
    """The past two hours, for `top`'s graphs: the present jobs, which pause now and then, and some before them."""
    create_folders(state_dir)
    store, rng, recorder = Store(state_dir), random.Random(1), Recorder(60, 180)
    for ago in range(120, -1, -1):
        samples = {}
        for gpu in range(cast.GPU_COUNT):
            jobs = [job for job in cast.JOBS if gpu in job.gpus and (job.age_s > 60 * ago or 9 < ago % 40 < 19)]
            jobs += [cast.JOBS[3]] * (gpu == 5 and 14 < ago < 50)
            is_pausing = (ago + 3 * (gpu // 2)) % 11 == 10
            util = min(sum(job.util for job in jobs) * (0.2 if is_pausing else rng.uniform(0.85, 1.1)), 100)
            sizes: dict[str, int | None] = {job.command: job.mem_mib * MIB for job in jobs}
            samples[cast.uuid_of(gpu)] = Sample(gpu, [0, util, *[0] * 6], 1, sizes, [0] * len(COUNTERS))
        store.add_gauges(recorder.add(Clock(now - 60 * ago, 0, None, None), samples, []))
    store.add_gauges(recorder.finish())
    store.commit(Checkpoint(observed_until=now))


def write_jobs(state_dir: str, now: float) -> None:
    create_folders(state_dir)
    create_spool(state_dir)
    store, rng = Store(state_dir), random.Random(1)
    for story in _STORIES:
        Marks(state_dir, lambda _: None).add(_record(story, now, store, rng))
    store.commit(Checkpoint(observed_until=now))
