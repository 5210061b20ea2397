"""This machine's present state, for Prometheus. It reads no history. Needs the `web` extra."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from gpuwho.errors import DriverError, GpuwhoError
from gpuwho.history import Line
from gpuwho.history.store.checkpoint import load_checkpoint_if_sound
from gpuwho.live.runtime.job import CLASSES
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.user_names import user_names
from gpuwho.queue.order import waiting_since
from gpuwho.queue.state import QueueReader
from gpuwho.web.present import latest_snapshot

_CARD = "gpu uuid model"

# The label values and the figure of each sample.
Samples = Iterable[tuple[Iterable[object], float | None]]


def _gauge(name: str, about: str, labels: str, samples: Samples) -> Metric:
    """An unknown figure gets no sample."""
    family = GaugeMetricFamily(f"gpuwho_{name}", about, labels=labels.split())
    for values, figure in samples:
        if figure is not None:
            family.add_metric([str(value) for value in values], figure)
    return family


def _single(name: str, about: str, figure: float | None) -> Metric:
    return _gauge(name, about, "", [((), figure)])


def _cards(gpus: list[Line]) -> Iterator[Metric]:
    cards = [((gpu["index"], gpu["uuid"] or "", gpu["name"]), gpu) for gpu in gpus]
    states = [((*card, state), gpu["state"] == state) for card, gpu in cards for state in ("free", "busy", "unknown")]
    yield _gauge("gpu_state", "1 for the state that the card is in.", f"{_CARD} state", states)
    # The snapshot may come from an older collector, which does not know.
    for key, about in (("failing", "1 while the card counts as broken."), ("drained", "1 while the card is drained.")):
        yield _gauge(f"gpu_{key}", about, _CARD, [(card, bool(gpu[key])) for card, gpu in cards if key in gpu])
    loads = [(card, None if gpu["util"] is None else gpu["util"] / 100) for card, gpu in cards]
    yield _gauge("gpu_utilization_ratio", "The share of the time in which a kernel ran.", _CARD, loads)
    for kind in ("used", "free", "total", "unattributed"):
        sizes = [(card, gpu[f"mem_{kind}"]) for card, gpu in cards]
        yield _gauge(f"gpu_memory_{kind}_bytes", f"The card's {kind} memory.", _CARD, sizes)
    counts = [(card, len(gpu["procs"]) if gpu["procs"] or gpu["state"] != "unknown" else None) for card, gpu in cards]
    yield _gauge("gpu_processes", "Compute processes on the card.", _CARD, counts)


def _users(gpus: list[Line]) -> Iterator[Metric]:
    sizes: dict[tuple[str, int], list[int | None]] = defaultdict(list)
    for gpu in gpus:
        for process in gpu["procs"]:
            sizes[process["owner"], gpu["index"]].append(process["mem"])
    held = [(key, None if set(each) == {None} else sum(filter(None, each))) for key, each in sizes.items()]
    yield _gauge("user_memory_bytes", "GPU memory that the user holds on the card.", "user gpu", held)
    counts = [(key, len(each)) for key, each in sizes.items()]
    yield _gauge("user_processes", "The user's compute processes on the card.", "user gpu", counts)
    cards = Counter((user,) for user, _ in sizes)
    yield _gauge("user_gpus", "Cards that the user is on.", "user", cards.items())


def _queue(snapshotter: Snapshotter, now: float) -> Iterator[Metric]:
    reader = QueueReader(snapshotter)
    state = reader.read_waiters(reader.read_holders([]))
    reader.drop_the_dead(state)
    jobs = [("running", job) for job in state.holders] + [("waiting", job) for job in state.waiters]
    by_class = Counter({(state, name): 0 for state in ("running", "waiting") for name in CLASSES})
    by_class.update((state, job.job_class) for state, job in jobs)
    yield _gauge("queue_jobs", "Jobs in the queue.", "state class", by_class.items())
    names = user_names({job.uid for _, job in jobs})
    by_user = Counter((state, names[job.uid]) for state, job in jobs)
    yield _gauge("queue_user_jobs", "The user's jobs in the queue.", "state user", by_user.items())
    longest_s = max([0.0, *(now - waiting_since(job) for job in state.waiters)])
    yield _single("queue_longest_wait_seconds", "How long the oldest waiter has waited.", longest_s)
    yield _single("queue_paused", "1 while the queue is paused.", bool(state.pause))


def _gpus(snapshotter: Snapshotter) -> list[Line] | None:
    try:
        return list(latest_snapshot(snapshotter)["gpus"])
    except DriverError:
        return None


def exposition(snapshotter: Snapshotter, state_dir: str) -> bytes:
    gpus, now = _gpus(snapshotter), time.time()
    metrics = [_single("driver_up", "1 if the driver answered.", gpus is not None)]
    metrics += [*_cards(gpus or []), *_users(gpus or [])]
    with contextlib.suppress(GpuwhoError):
        metrics += _queue(snapshotter, now)
    checkpoint = load_checkpoint_if_sound(state_dir, lambda _: None)
    age_s = max(now - checkpoint.observed_until, 0) if checkpoint and checkpoint.observed_until else None
    metrics.append(_single("collector_age_seconds", "The time since the collector last saw the GPUs.", age_s))
    return generate_latest(SimpleNamespace(collect=lambda: metrics))
