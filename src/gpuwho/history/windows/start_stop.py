"""Opening and closing windows: choosing the cards, and reading their counters."""

import os
from collections.abc import Callable, Sequence

from gpuwho import places
from gpuwho.devices.nvidia import session
from gpuwho.devices.nvidia.telemetry import read_counters
from gpuwho.devices.readings import FAILED
from gpuwho.errors import DriverError, GpuwhoError, InputError
from gpuwho.history.windows.window_files import Card, Mark, Marks, Window, as_stored, check_id
from gpuwho.live.model import Gpu
from gpuwho.live.snapshot import Snapshotter, check_indices
from gpuwho.procs.clock import read_clock
from gpuwho.units import is_digits


def _named(name: int | str, gpus: list[Gpu]) -> Gpu:
    if isinstance(name, int) or is_digits(name):
        return gpus[check_indices([int(name)], len(gpus))[0]]
    matches = [gpu for gpu in gpus if name and (gpu.uuid or "").lower().startswith(name.lower())]
    if len(matches) != 1:
        raise InputError(f"{name!r:.80} is the index or UUID of {'several GPUs' if matches else 'no GPU'} here")
    return matches[0]


def _visible(gpus: list[Gpu], warn: Callable[[str], None]) -> list[Gpu]:
    names = [name.strip() for name in (places.variable("CUDA_VISIBLE_DEVICES") or "").split(",") if name.strip()]
    if not names or len(gpus) == 1:
        return gpus
    try:
        # CUDA counts the fastest card first, unless it is told to count as the driver does.
        if any(map(is_digits, names)) and places.variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            raise InputError("its numbers need CUDA_DEVICE_ORDER=PCI_BUS_ID")
        return [_named(name, gpus) for name in names]
    except InputError as error:
        warn(f"the window covers every GPU, as CUDA_VISIBLE_DEVICES is ambiguous: {error}")
        return gpus


def _mark(snapshotter: Snapshotter, gpus: list[Gpu]) -> Mark:
    readings = session.within(snapshotter.patience_s(), lambda: {g.uuid or "": read_counters(g.index) for g in gpus})
    return Mark(
        read_clock(snapshotter.proc_root), {uuid: row for uuid, row in readings.items() if set(row) != {FAILED}}
    )


def mark_now(snapshotter: Snapshotter, uuids: set[str], warn: Callable[[str], None]) -> Mark:
    """Has the time at least, whatever the driver does."""
    try:
        return _mark(snapshotter, [gpu for gpu in snapshotter.snapshot(with_leases=False).gpus if gpu.uuid in uuids])
    except DriverError as error:
        warn(f"the counters could not be read: {error}")
        return Mark(read_clock(snapshotter.proc_root), {}, blind=True)


def _taken(job_id: str) -> InputError:
    return InputError(f"job {job_id!r} exists already: choose another id, or free it with `gpuwho job remove`")


def check_unused(marks: Marks, job_id: str, uid: int) -> None:
    if marks.windows(uid, check_id(job_id)):
        raise _taken(job_id)


def start(
    marks: Marks,
    snapshotter: Snapshotter,
    job_id: str,
    names: Sequence[int | str],
    warn: Callable[[str], None],
    uid: int | None = None,
    new_processes_only: bool = False,
) -> Window:
    uid = os.geteuid() if uid is None else uid
    check_unused(marks, job_id, uid)
    gpus = snapshotter.snapshot(with_leases=False).gpus
    chosen = {gpu.index: gpu for gpu in ([_named(name, gpus) for name in names] or _visible(gpus, warn))}
    for gpu in [gpu for gpu in chosen.values() if not gpu.uuid]:
        if names:
            raise GpuwhoError(f"GPU {gpu.index} is unknown: {gpu.reason}")
        warn(f"the window leaves out GPU {gpu.index}, which is unknown: {gpu.reason}")
        del chosen[gpu.index]
    if not chosen:
        raise GpuwhoError("there is no GPU to open a window over")
    cards = [Card(gpu.uuid or "", index, gpu.name) for index, gpu in sorted(chosen.items())]
    window = Window(job_id, uid, cards, _mark(snapshotter, list(chosen.values())), None, new_processes_only)
    if not marks.add(window):
        raise _taken(job_id)
    return window


def stop(marks: Marks, snapshotter: Snapshotter, window: Window, warn: Callable[[str], None]) -> Window:
    if not window.stop:
        window = window._replace(stop=mark_now(snapshotter, {card.uuid for card in window.cards}, warn))
        if marks.add(window):
            return as_stored(window)
    raise InputError(f"job {window.id!r} has been stopped already")


def stop_if_open(marks: Marks, snapshotter: Snapshotter, window: Window, warn: Callable[[str], None]) -> Window:
    """For the end of a block or a command, whose own outcome matters more: someone may have got there first."""
    try:
        for stored in marks.windows(window.uid, window.id):
            return stored if stored.stop else stop(marks, snapshotter, stored, warn)
        warn(f"job {window.id!r} was removed while it ran")
    except (GpuwhoError, OSError) as error:
        warn(f"job {window.id!r} could not be stopped: {error}")
    return window._replace(stop=mark_now(snapshotter, {card.uuid for card in window.cards}, warn))
