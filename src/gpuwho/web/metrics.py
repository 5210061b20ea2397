"""This machine's present state, for Prometheus. It reads no history. Needs the `web` extra."""

import contextlib
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuwho import places
from gpuwho.devices.readings import COUNTERS, GAUGES, SLOWDOWNS
from gpuwho.errors import DriverError, GpuwhoError
from gpuwho.history import Line
from gpuwho.history.store.checkpoint import load_checkpoint_if_sound
from gpuwho.live.parked import describe_parking, uids_named_by
from gpuwho.live.runtime.heartbeat import CardReadings, CollectorStatus, collector_status, known
from gpuwho.live.runtime.job import CLASSES, Job
from gpuwho.live.runtime.published import is_unreadable
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.user_names import user_names
from gpuwho.queue.order import waiting_since
from gpuwho.queue.state import QueueReader
from gpuwho.web.present import latest_snapshot

_CARD = "gpu uuid model"
# With the snapshot's 5 s, this is within the 10 s that Prometheus gives a scrape.
_READINGS_PATIENCE_S = 2.0
# The metric, what it is, the reading, and how many of the reading's units make one of the metric's.
_READINGS = (
    ("temperature_celsius", "The temperature of the card's chip.", "temperature_c", 1),
    ("power_watts", "The power that the card draws.", "power_w", 1),
    ("energy_joules_total", "The energy used since the driver was loaded.", "energy", 1000),
    ("memory_utilization_ratio", "The share of the time in which memory was read or written.", "mem_util", 100),
    ("sm_clock_hertz", "The clock of the card's processors.", "sm_clock_mhz", 1e-6),
    ("memory_clock_hertz", "The clock of the card's memory.", "mem_clock_mhz", 1e-6),
    ("pcie_replays_total", "PCIe transfers that had to be repeated.", "pcie_replays", 1),
)
# A card that lowers its clocks for want of work is not throttled.
_THROTTLES = [reason for reason in SLOWDOWNS if reason != "low_utilization"]

# The label values and the figure of each sample.
Samples = Iterable[tuple[Iterable[object], float | None]]


def _family(name: str, about: str, labels: str, samples: Samples) -> Metric:
    """A counter if its name says so. An unknown figure gets no sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"gpuwho_{name}", about, labels=labels.split())
    for values, figure in samples:
        if figure is not None:
            family.add_metric([str(value) for value in values], figure)
    return family


def _single(name: str, about: str, figure: float | None) -> Metric:
    return _family(name, about, "", [((), figure)])


def _labels(gpu: Line) -> tuple[object, ...]:
    return gpu["index"], gpu["uuid"] or "", gpu["name"]


def _cards(gpus: list[Line]) -> Iterator[Metric]:
    cards = [(_labels(gpu), gpu) for gpu in gpus]
    states = [((*card, state), gpu["state"] == state) for card, gpu in cards for state in ("free", "busy", "unknown")]
    yield _family("gpu_state", "1 for the state that the card is in.", f"{_CARD} state", states)
    # The snapshot may come from an older collector, which does not know.
    for key, about in (("failing", "1 while the card counts as broken."), ("drained", "1 while the card is drained.")):
        yield _family(f"gpu_{key}", about, _CARD, [(card, bool(gpu[key])) for card, gpu in cards if key in gpu])
    healths = [(card, not (gpu.get("failing") or is_unreadable(gpu))) for card, gpu in cards]
    yield _family("gpu_healthy", "0 while the card is failing or cannot be read.", _CARD, healths)
    loads = [(card, None if gpu["util"] is None else gpu["util"] / 100) for card, gpu in cards]
    yield _family("gpu_utilization_ratio", "The share of the time in which a kernel ran.", _CARD, loads)
    for kind in ("used", "free", "total", "unattributed"):
        sizes = [(card, gpu[f"mem_{kind}"]) for card, gpu in cards]
        yield _family(f"gpu_memory_{kind}_bytes", f"The card's {kind} memory.", _CARD, sizes)
    counts = [(card, len(gpu["procs"]) if gpu["procs"] or gpu["state"] != "unknown" else None) for card, gpu in cards]
    yield _family("gpu_processes", "Compute processes on the card.", _CARD, counts)


def _slices(gpus: list[Line]) -> Iterator[Metric]:
    labels = "gpu slot uuid model profile"
    slices = [
        ((gpu["index"], each["slot"], each["uuid"] or "", gpu["name"], each["profile"] or ""), each)
        for gpu in gpus
        for each in gpu.get("slices", ())
    ]
    states = [((*key, state), each["state"] == state) for key, each in slices for state in ("free", "busy", "unknown")]
    yield _family("slice_state", "1 for the state that the MIG slice is in.", f"{labels} state", states)
    drains = [(key, bool(each["drained"])) for key, each in slices]
    yield _family("slice_drained", "1 while the slice or its card is drained.", labels, drains)
    for kind in ("used", "free", "total"):
        sizes = [(key, each[f"mem_{kind}"]) for key, each in slices]
        yield _family(f"slice_memory_{kind}_bytes", f"The slice's {kind} memory.", labels, sizes)
    counts = [(key, len(each["pids"]) if each["pids"] or each["state"] != "unknown" else None) for key, each in slices]
    yield _family("slice_processes", "Compute processes on the slice.", labels, counts)


def _readings(gpus: list[Line], readings: dict[str, CardReadings]) -> Iterator[Metric]:
    cards = [(_labels(gpu), readings[gpu["uuid"]]) for gpu in gpus if gpu["uuid"] in readings]

    def samples(key: str, divisor: float, *labels: str) -> Samples:
        return [((*card, *labels), read.figures[key] / divisor) for card, read in cards if key in read.figures]

    for name, about, key, divisor in _READINGS:
        yield _family(f"gpu_{name}", about, _CARD, samples(key, divisor))
    errors = [sample for kind in ("corrected", "uncorrected") for sample in samples(f"ecc_{kind}", 1, kind)]
    yield _family("gpu_ecc_errors_total", "ECC errors since the driver was loaded.", f"{_CARD} kind", errors)
    spans = [sample for reason in _THROTTLES for sample in samples(reason, 1000, reason)]
    yield _family(
        "gpu_throttled_seconds_total", "The time for which the clocks were held down.", f"{_CARD} reason", spans
    )
    # The code is no label, because increase() does not see the first error of a series that begins with it.
    counts, codes = [(card, read.xids) for card, read in cards], [(card, read.last_xid) for card, read in cards]
    yield _family("gpu_xid_errors_total", "XIDs heard since the collector started.", _CARD, counts)
    yield _family("gpu_last_xid", "The code of the latest of those.", _CARD, codes)


def _idleness(gpus: list[Line], readings: dict[str, CardReadings], idle_after_s: float) -> Iterator[Metric]:
    """0 is for what was seen to work. What is neither that nor idle is unknown."""
    cards: list[tuple[tuple[object, ...], float | None]] = []
    longest: dict[tuple[str, int], float] = {}
    held: Counter[tuple[str, int]] = Counter()
    for gpu in gpus:
        working = readings.get(gpu["uuid"], CardReadings()).working
        spans = [0 if process["pid"] in working else process.get("idle_s") for process in gpu["procs"]]
        cards.append((_labels(gpu), 0 if 0 in spans else None if None in spans else min(spans, default=None)))
        for process, span in zip(gpu["procs"], spans, strict=True):
            key = process["owner"], gpu["index"]
            if span is not None:
                longest[key] = max(longest.get(key, 0), span)
            if span is not None and process["mem"] is not None:
                held[key] += process["mem"] * (span >= idle_after_s)
    yield _family("gpu_idle_seconds", "For how long all the processes on the card have been idle.", _CARD, cards)
    yield _family(
        "user_idle_seconds", "The longest that a process of the user has been idle.", "user gpu", longest.items()
    )
    yield _family(
        "user_idle_memory_bytes", "Held by the user's processes that are marked idle.", "user gpu", held.items()
    )


def _users(gpus: list[Line]) -> Iterator[Metric]:
    sizes: dict[tuple[str, int], list[int | None]] = defaultdict(list)
    for gpu in gpus:
        for process in gpu["procs"]:
            sizes[process["owner"], gpu["index"]].append(process["mem"])
    held = [(key, None if set(each) == {None} else sum(filter(None, each))) for key, each in sizes.items()]
    yield _family("user_memory_bytes", "GPU memory that the user holds on the card.", "user gpu", held)
    counts = [(key, len(each)) for key, each in sizes.items()]
    yield _family("user_processes", "The user's compute processes on the card.", "user gpu", counts)
    cards = Counter((user,) for user, _ in sizes)
    yield _family("user_gpus", "Cards that the user is on.", "user", cards.items())


def _parked(jobs: list[Job]) -> Iterator[Metric]:
    names, counts, sizes = user_names(uids_named_by(jobs)), Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    progress: dict[tuple[str, ...], float] = {}
    for job in jobs:
        if parking := describe_parking(job, names):
            key = names[job.uid], parking["step"]
            counts[key], sizes[key] = counts[key] + 1, sizes[key] + parking["bytes"]
            if parking["progress"] is not None:
                progress[key] = min(progress.get(key, 1), parking["progress"])
    yield _family("user_parked_jobs", "The user's jobs that are parked, or moving.", "user step", counts.items())
    yield _family("user_parked_bytes", "The GPU memory that those had.", "user step", sizes.items())
    yield _family("user_parking_progress_ratio", "Of the least advanced of those moves.", "user step", progress.items())


def _queue(snapshotter: Snapshotter, now: float) -> Iterator[Metric]:
    reader = QueueReader(snapshotter)
    state = reader.read_waiters(reader.read_holders([]))
    reader.drop_the_dead(state)
    jobs = [("running", job) for job in state.holders] + [("waiting", job) for job in state.waiters]
    by_class = Counter({(state, name): 0 for state in ("running", "waiting") for name in CLASSES})
    by_class.update((state, job.job_class) for state, job in jobs)
    yield _family("queue_jobs", "Jobs in the queue.", "state class", by_class.items())
    names = user_names({job.uid for _, job in jobs})
    by_user = Counter((state, names[job.uid]) for state, job in jobs)
    yield _family("queue_user_jobs", "The user's jobs in the queue.", "state user", by_user.items())
    longest_s = max([0.0, *(now - waiting_since(job) for job in state.waiters)])
    yield _single("queue_longest_wait_seconds", "How long the oldest waiter has waited.", longest_s)
    yield _single("queue_paused", "1 while the queue is paused.", bool(state.pause))
    yield from _parked([job for job in state.holders + state.waiters + state.parked if job.parking])


def _gpus(snapshotter: Snapshotter) -> list[Line] | None:
    try:
        return list(latest_snapshot(snapshotter)["gpus"])
    except DriverError:
        return None


def _ask_driver(snapshotter: Snapshotter) -> dict[str, CardReadings]:
    """Only of the cards that the snapshotter has just read itself."""
    if not (devices := [found.device for found in snapshotter.states if not found.failure]):
        return {}
    monitor = snapshotter.backend.monitor()

    def read() -> dict[str, CardReadings]:
        return {
            each.key: CardReadings(
                known(GAUGES, monitor.read_gauges(each)) | known(COUNTERS, monitor.read_counters(each))
            )
            for each in devices
        }

    try:
        return monitor.within(_READINGS_PATIENCE_S, read)
    except DriverError:
        return {}


def _collector(status: CollectorStatus, state_dir: str, now: float) -> Iterator[Metric]:
    checkpoint = load_checkpoint_if_sound(state_dir, lambda _: None)
    age_s = max(now - checkpoint.observed_until, 0) if checkpoint and checkpoint.observed_until else None
    yield _single("collector_age_seconds", "The time since the collector last saw the GPUs.", age_s)
    yield _single("collector_up", "1 while the resident collector runs. The timer's ticks do not count.", status.is_up)
    problems = len(status.problems) if status.is_up else None
    yield _single("collector_problems", "How many of its tasks the resident collector cannot do.", problems)
    free = []
    for name, path in (("state", state_dir), ("runtime", places.runtime_dir())):
        with contextlib.suppress(OSError):
            free.append(((name,), shutil.disk_usage(path).free))
    yield _family("disk_free_bytes", "The room that is left for gpuwho's directory.", "directory", free)


def exposition(snapshotter: Snapshotter, state_dir: str) -> bytes:
    gpus, now = _gpus(snapshotter), time.time()
    metrics = [_single("driver_up", "1 if the driver answered.", gpus is not None)]
    gpus, status = gpus or [], collector_status()
    readings = status.cards or _ask_driver(snapshotter)
    metrics += [*_cards(gpus), *_slices(gpus), *_readings(gpus, readings), *_users(gpus)]
    metrics += _idleness(gpus, readings, snapshotter.settings.idle_after_s)
    with contextlib.suppress(GpuwhoError):
        metrics += _queue(snapshotter, now)
    metrics += _collector(status, state_dir, now)
    return generate_latest(SimpleNamespace(collect=lambda: metrics))
