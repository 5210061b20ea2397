"""Weeks of made-up history for the demo, written in the collector's own formats."""

import random
from collections import defaultdict
from collections.abc import Iterator

from gpuwho.demo import cast
from gpuwho.history import meter
from gpuwho.history.events import end_event, start_event
from gpuwho.history.ledger import Ledger, Minute, Stay, Who
from gpuwho.history.store import Store
from gpuwho.live.owners.cgroups import parse_cgroups
from gpuwho.units import MIB

_MINUTES = 35 * 24 * 60
_OUTAGE = range(_MINUTES - 3 * 1440, _MINUTES - 3 * 1440 + 25)


def _stays(gpu: int, first: int, luck: random.Random) -> Iterator[tuple[Stay, range, int]]:
    """Each stay on this GPU, its minutes, and its memory in MiB."""
    minute = 0
    while True:
        job = luck.choices(cast.JOBS, weights=(5, 4, 2, 3, 1))[0]
        minutes = range(begin := minute + luck.randint(5, 400), begin + luck.randint(20, 30 + job.age_s // 60 % 900))
        if minutes.stop >= _MINUTES:
            return
        minute, user, place = minutes.stop, cast.USERS[job.uid], parse_cgroups(job.cgroup)
        slurm_id = str(1000 + begin // 10) if place.job else None
        who = Who(job.uid, user, job.command, user, False, f"uid {job.uid}", place.access, slurm_id)
        t0, mem_mib = first + 60 * begin, round(job.mem_mib * luck.uniform(0.6, 1.05))
        stay = Stay(gpu, luck.randint(2000, 4_000_000), t0 - 9, t0, who, seen=first + 60 * minutes.stop)
        stay.sampled, stay.peak_bytes = True, mem_mib * MIB
        stay.sampled_s, stay.util_seconds = 1, job.util * luck.uniform(0.8, 1.05)
        yield stay, minutes, mem_mib


def write_history(state_dir: str, now: float) -> None:
    first, luck = int(now // 60 - _MINUTES) * 60, random.Random(1)
    events, uses = [], defaultdict(list)
    for gpu in range(cast.GPU_COUNT):
        for stay, minutes, mem_mib in _stays(gpu, first, luck):
            events += [start_event(stay), end_event(stay, stay.seen)]
            for minute in minutes:
                idle = luck.random() * 60 > stay.util_seconds + 5
                uses[minute].append((stay.id, 0, 60, mem_mib, mem_mib, 60 * idle))
    blank = meter.minute_line(Minute(0, 60), None)
    usage = [blank | {"t": first + 60 * m} | meter.as_columns(uses[m]) for m in range(_MINUTES) if m not in _OUTAGE]
    usage.append(meter.gap_line(first + 60 * _OUTAGE.start, first + 60 * _OUTAGE.stop, "the collector was not running"))
    store = Store(state_dir)
    store.add(sorted(events, key=lambda event: event["t"]), usage)
    store.commit(Ledger(observed_until=now))
