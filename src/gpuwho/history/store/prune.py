"""Deleting whole months of history."""

import contextlib

import orjson

from gpuwho import files
from gpuwho.errors import GpuwhoError
from gpuwho.history import Line, Warn
from gpuwho.history.store.checkpoint import load_checkpoint
from gpuwho.history.store.event_files import Joiner, key_of
from gpuwho.history.store.locks import WRITE_LOCK, Lock
from gpuwho.history.store.months import CARRIED_NAME, EVENTS, MonthFile, list_files, list_prunable, month_of


def all_but_newest(present: list[MonthFile], keep: int, now: float) -> list[MonthFile]:
    """Months are counted by their event logs; one with usage alone goes when an older kept month does."""
    logged = sorted({file.month for file in present if file.kind == EVENTS and file.month <= month_of(now)})
    logged = logged or sorted({file.month for file in present})
    if keep >= len(logged):
        return []
    return _before(present, min(logged[-keep] if keep else month_of(now), month_of(now)))


def older_than(present: list[MonthFile], cutoff: float, now: float) -> list[MonthFile]:
    return _before(present, month_of(min(cutoff, now)))


def _before(present: list[MonthFile], first_kept: str) -> list[MonthFile]:
    return [file for file in present if file.month < first_kept]


def _starts_to_carry(state_dir: str, months: set[str], warn: Warn) -> list[Line]:
    """The starts in these months of jobs that ran on past them, whose ends in 0.1.2's form name no owner."""
    present = list_files(state_dir, EVENTS)
    joiner = Joiner()
    for path in [f"{state_dir}/{CARRIED_NAME}", *(file.path for file in present if file.month in months)]:
        joiner.begin_month()
        for _ in joiner.read(path, warn):
            pass
    candidates, needed = dict(joiner.open), []
    for file in [file for file in present if file.month not in months] if candidates else ():
        joiner.begin_month()
        for pairs in joiner.read(file.path, lambda _: None):
            needed += [start for start, end in pairs if start and candidates.get(key_of(start)) is start]
    try:
        checkpoint = load_checkpoint(state_dir)
    except GpuwhoError:
        checkpoint = None
    listed = {(stay.gpu, stay.pid, stay.pst) for stay in checkpoint.open} if checkpoint else candidates.keys()
    return needed + [start for key, start in candidates.items() if joiner.open.get(key) is start and key in listed]


def delete_months(state_dir: str, months: set[str], everything: bool, warn: Warn) -> None:
    """Waits for the collector to finish its tick, and holds it up only for the deleting itself."""
    carried = [] if everything else _starts_to_carry(state_dir, months, warn)
    lock = Lock(state_dir, WRITE_LOCK)
    lock.take(wait=True)
    try:
        path = f"{state_dir}/{CARRIED_NAME}"
        if carried:
            files.replace(path, b"".join(orjson.dumps(start) + b"\n" for start in carried), durable=True)
        # Oldest first, and a month's usage before its events: an interruption leaves a history that makes sense.
        for file in sorted(list_prunable(state_dir), key=lambda file: (file.month, file.kind == EVENTS)):
            # A folder in the spool is some user's own, and no history of ours.
            with contextlib.suppress(IsADirectoryError):
                if file.month in months:
                    files.remove(file.path)
        if not carried:
            files.remove(path)
    finally:
        lock.release()
