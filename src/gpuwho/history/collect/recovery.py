"""Bringing the ledger level with the files, which are the truth, after a crash or without a state.json."""

import os

from gpuwho.history import Line, Warn
from gpuwho.history.collect.meter import entries_of
from gpuwho.history.collect.tracker import accounted_key
from gpuwho.history.store import usage_files
from gpuwho.history.store.checkpoint import STATE_NAME, Checkpoint, CorruptState, Stay, from_line, load_checkpoint
from gpuwho.history.store.event_files import Joiner, end_time, key_of
from gpuwho.history.store.lines import open_if_present
from gpuwho.history.store.months import CARRIED_NAME, EVENTS, USAGE, MonthFile, list_files, month_of

# The longest that one tick's lines can reach back: an accounting record is dated by its own start.
RECENT_S = 32 * 86400


def _quietly(_: str) -> None:
    """Broken lines are named by reports. The collector would name them each minute."""


def _stay_from(start: Line) -> Stay:
    try:
        return from_line(Stay, start | {"t0": start["t"]})
    except (ValueError, TypeError):
        return Stay(*key_of(start), start["t"])


def _replay_event(checkpoint: Checkpoint, event: Line) -> None:
    key, stay_id = key_of(event), event.get("id")
    matches = [s for s in checkpoint.open if (s.gpu, s.pid, s.pst) == key and stay_id in (None, s.id)]
    if event["ev"] == "start":
        checkpoint.open += [] if matches else [_stay_from(event)]
        return
    checkpoint.open = [stay for stay in checkpoint.open if stay not in matches]
    uuid = event.get("uuid")
    accounted = accounted_key(uuid if isinstance(uuid, str) else None, event["gpu"], event["pid"])
    checkpoint.accounted[accounted] = max(checkpoint.accounted.get(accounted, 0.0), end_time(event), event.get("t0", 0))


def _replay_usage(checkpoint: Checkpoint, line: Line) -> None:
    """Whatever the ledger was holding went into this line or an earlier one."""
    if line["ev"] == "gap":
        checkpoint.blind.pop(str(line.get("gpu", "")), None)
        if "gpu" not in line:
            checkpoint.observed_until, checkpoint.minute = line["t"], None
            # Its clock is not recorded, so no step can be told from it.
            checkpoint.boot = checkpoint.booted = None
        return
    booted = line.get("booted")
    checkpoint.observed_until, checkpoint.minute = line["t"] + line["to"], None
    checkpoint.boot, checkpoint.booted = line.get("boot"), booted
    uses = {use[0]: use for use in entries_of(line)} if checkpoint.open else {}
    for stay in checkpoint.open:
        if use := uses.get(stay.id):
            if booted is not None:
                stay.follow_clock(booted)
            stay.seen = max(stay.seen, line["t"] + use[1] + use[2])
            stay.peak_bytes = max(stay.peak_bytes or 0, int(use[4] or 0) << 20) or None


def _unreflected(checkpoint: Checkpoint, file: MonthFile, since: float) -> list[Line]:
    """The file's lines that were written after the state was."""
    name = os.path.basename(file.path)
    offset = checkpoint.sizes.get(name, 0)
    was_unpacked = f"{name}.gz" in checkpoint.sizes and not os.path.exists(f"{file.path}.gz")
    if not file.plain or was_unpacked or file.month < month_of(since - RECENT_S) or file.size() <= offset:
        return []
    reader = open_if_present(file.path, _quietly, offset)
    if reader is None:
        return []
    lines: list[Line] = []
    with reader:
        if file.kind == USAGE:
            lines += usage_files.sound_lines(reader)
        else:
            joiner = Joiner()
            for batch in reader.batches():
                joiner.feed(batch, reader, lines)
    # 0.1.2's state gives no sizes, so there the time has to tell.
    return (
        lines
        if checkpoint.booted is not None
        else [line for line in lines if line["t"] + line.get("to", 0) >= int(since)]
    )


def _catch_up(checkpoint: Checkpoint, state_dir: str) -> None:
    since = checkpoint.observed_until or 0.0
    unreflected = [(file.kind, _unreflected(checkpoint, file, since)) for file in list_files(state_dir)]
    for kind, lines in sorted(unreflected, key=lambda entry: entry[0] != EVENTS):
        for line in lines:
            (_replay_event if kind == EVENTS else _replay_usage)(checkpoint, line)


def _rebuild(state_dir: str) -> Checkpoint:
    checkpoint, joiner, latest = Checkpoint(), Joiner(), 0.0
    for path in [f"{state_dir}/{CARRIED_NAME}", *(file.path for file in list_files(state_dir, EVENTS))]:
        joiner.begin_month()
        for pairs in joiner.read(path, _quietly):
            latest = max([latest, *(end["t"] for _, end in pairs)])
    checkpoint.open = [_stay_from(start) for start in (*joiner.displaced.values(), *joiner.open.values())]

    months = usage_files.by_month(list_files(state_dir, USAGE))
    first_needed = min(
        [month_of(stay.t0) for stay in checkpoint.open] + [month for month, _ in months[-1:]], default=""
    )
    for month, files in months:
        for line in usage_files.read_month(files, _quietly) if month >= first_needed else ():
            _replay_usage(checkpoint, line)
    # Which accounting records were counted is lost too. Rather miss a short job than count one twice.
    latest = max([latest, checkpoint.observed_until or 0.0, *(stay.seen for stay in checkpoint.open)])
    checkpoint.accounted_before = latest + 1 if latest else 0.0
    # The minute in progress went with the state, so the time since the last line is a gap, however short.
    checkpoint.allowance_s = 0.0
    return checkpoint


def recover(state_dir: str, warn: Warn) -> Checkpoint:
    try:
        checkpoint = load_checkpoint(state_dir)
    except CorruptState as error:
        os.replace(f"{state_dir}/{STATE_NAME}", f"{state_dir}/{STATE_NAME}.corrupt")
        warn(f"{error}; kept as {STATE_NAME}.corrupt, and rebuilt from the log")
        checkpoint = None
    if checkpoint is None:
        return _rebuild(state_dir)
    _catch_up(checkpoint, state_dir)
    return checkpoint
