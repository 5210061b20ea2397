"""The stays that the event log has on the cards, and which of them are a window's own."""

import time
from collections.abc import Callable

from gpuwho.devices import Device
from gpuwho.errors import InputError
from gpuwho.history import Warn
from gpuwho.history.query.stays import Stay, StayReader
from gpuwho.history.store.checkpoint import Checkpoint, load_checkpoint_if_sound
from gpuwho.history.store.reassignments import read_reassignments
from gpuwho.history.windows.absences import find_absences
from gpuwho.history.windows.window_files import Window
from gpuwho.units import MIB


def card_of(stay: Stay) -> Device:
    return Device(stay.device.parent or stay.device.id, stay.who.gpu)


def last_seen(stay: Stay) -> float:
    return stay.listed.seen if stay.listed else stay.end


def peak_mib(stay: Stay) -> float | None:
    if stay.listed:
        return None if stay.listed.peak_bytes is None else round(stay.listed.peak_bytes / MIB)
    return stay.outcome.max_mem_mb if stay.outcome else None


def mean_util(stays: list[Stay]) -> float | None:
    """Percent of a card that these stays kept busy together, from the first's begin to the last's end.

    Absences are left out.
    """
    total = card_s = 0.0
    for card in {stay.device.key for stay in stays}:
        here = [(stay, util) for stay in stays if stay.device.key == card and (util := _util(stay)) is not None]
        total += sum(util * max(last_seen(stay) - stay.begin, 1) for stay, util in here)
        if rated := [stay for stay, _ in here]:
            end = max(map(last_seen, rated))
            card_s += max(end - min(stay.begin for stay in rated) - find_absences(rated).seconds_until(end), 1)
    return min(round(total / card_s, 1), 100) if card_s else None


def _util(stay: Stay) -> float | None:
    if stay.listed:
        return stay.listed.util_seconds / stay.listed.sampled_s if stay.listed.sampled_s else None
    return stay.outcome.avg_util if stay.outcome else None


def read_stays(
    state_dir: str,
    since: float,
    now: float,
    checkpoint: Checkpoint | None,
    is_wanted: Callable[[Stay], bool],
    warn: Warn,
    expected: set[str] | None = None,
) -> list[Stay]:
    """The wanted stays that ended after `since`. Reading stops once it has found all the `expected` ids."""
    found, missing = [], set(expected or ())
    for _, stays in StayReader(state_dir, since, now, checkpoint, {}, read_reassignments(state_dir, warn)).batches(
        warn
    ):
        found += (wanted := [stay for stay in stays if stay.end >= since and is_wanted(stay)])
        missing.difference_update(stay.id for stay in wanted)
        if expected and not missing:
            break
    return found


def _is_on(stay: Stay, id_start: str) -> bool:
    return stay.device.id_starts_with(id_start) or card_of(stay).id_starts_with(id_start)


def logged_indices(state_dir: str, pid: int, names: list[int | str], warn: Warn) -> list[int]:
    """The indices that the named cards had when this pid used them. They may have others now, or be gone."""
    indices = [name for name in names if isinstance(name, int)]
    if ids := [name for name in names if isinstance(name, str)]:
        if label := next((each for each in ids if ":" in each), None):
            raise InputError(f"the history does not know slices by slot, as in {label:.80}: give the UUID, or the card")
        checkpoint = load_checkpoint_if_sound(state_dir, warn)
        stays = read_stays(state_dir, 0, time.time(), checkpoint, lambda stay: stay.who.pid == pid, warn)
        indices += [stay.who.gpu for stay in stays if any(_is_on(stay, each) for each in ids)]
        if not indices:
            raise InputError(f"the history has no process {pid} on a GPU whose UUID is {' or '.join(map(repr, ids))}")
    return indices


def own_stays(window: Window, user: str, stays: list[Stay]) -> list[Stay]:
    """The stays of its known pids, or of the Slurm job that it is named after, or else those of its user."""
    if known := [stay for stay in stays if stay.who.pid in window.pids]:
        return known
    if window.slices:
        stays = [stay for stay in stays if not stay.device.parent or stay.device.id in window.slices]
    if window.slurm and (in_run := [stay for stay in stays if window.slurm.is_named(stay.who.job)]):
        return in_run
    slurm_id = window.id.partition(".")[0]
    if in_slurm_job := [stay for stay in stays if stay.who.job == slurm_id]:
        return in_slurm_job
    stays = [stay for stay in stays if not (slurm_id.isdigit() and stay.who.job)]
    own = [stay for stay in stays if stay.who.uid == window.uid or stay.owner == user]
    if window.new_processes_only:
        return [stay for stay in own if stay.who.pst >= window.start.clock.now - 2]
    # Root opens windows for other people's jobs, so where root has no process, every stay counts.
    return own or (stays if window.uid == 0 else [])
