"""The summary of a window or of a process, gathered from the marks, the event log and the gauge files."""

import time
from collections.abc import Callable

from gpuwho.devices import Device
from gpuwho.errors import InputError
from gpuwho.history import Line, Warn
from gpuwho.history.query.stays import Stay
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import Checkpoint, load_checkpoint_if_sound
from gpuwho.history.store.lines import collection_paused
from gpuwho.history.times import format_moment
from gpuwho.history.windows import figures
from gpuwho.history.windows.card_totals import Fold
from gpuwho.history.windows.processes import last_seen, own_stays, read_stays
from gpuwho.history.windows.window_files import Mark, Window
from gpuwho.procs.clock import Clock
from gpuwho.procs.user_names import user_names

# Reads these cards' counters now, for what has not ended.
MarkNow = Callable[[set[str]], Mark]

# Lines are filed by their own clock, which may have been stepped, and a row can outlast its line's minute.
_FILE_MARGIN_S = 3600


def _fold_gauges(
    state_dir: str, folds: list[Fold], clock: Clock | None, checkpoint: Checkpoint | None, warn: Warn
) -> None:
    """Times are taken on `clock`, as it stood."""
    by_uuid = {fold.card.key: fold for fold in folds}
    since, until = min(f.begin for f in folds) - _FILE_MARGIN_S, max(f.end for f in folds) + _FILE_MARGIN_S
    step_s = abs(clock.step_to(checkpoint.boot, checkpoint.booted)) if clock and checkpoint and checkpoint.booted else 0
    with collection_paused():
        for line in gauge_files.read_lines(
            state_dir, since - step_s, until + step_s, checkpoint.gauges if checkpoint else "", warn
        ):
            shift_s = clock.step_to(line.boot, line.booted) if clock else 0
            origin = line.t - shift_s
            if since <= origin <= until:
                session = line.boot, line.driver, line.interval_s
                for row in line.rows:
                    if fold := by_uuid.get(row[gauge_files.UUID]):
                        fold.add_row(row, origin, session)
                for t, uuid, what in line.incidents:
                    if uuid in by_uuid:
                        by_uuid[uuid].incidents.append((t - shift_s, what))


def _present(fold: Fold, stays: list[Stay]) -> list[Stay]:
    """The rows say exactly who was there. Where there are none, the log's whole seconds must leave no doubt."""
    sampled, here = fold.sampled_ids(), [stay for stay in stays if stay.device.is_same(fold.card)]
    present = [s for s in here if s.id in sampled or (s.begin + 1 <= fold.end and last_seen(s) >= fold.begin)]
    return sorted(present, key=lambda stay: (stay.begin, stay.who.pid))


def _conclude(head: Line, folds: list[Fold], present: list[list[Stay]], own: list[Stay]) -> Line:
    own_keys = {id(stay) for stay in own}
    cards = [
        figures.of_card(fold, [s for s in here if id(s) in own_keys], [s for s in here if id(s) not in own_keys])
        for fold, here in zip(folds, present, strict=True)
    ]
    return head | figures.of_all(folds, cards) | {"gpus": cards}


def describe_window(window: Window, user: str, until: Clock) -> Line:
    start = window.start.clock
    run_s = max(until.now - start.step_to(until.boot, until.booted) - start.now, 0)
    return {
        "id": window.id,
        "uid": window.uid,
        "user": user,
        "state": "closed" if window.stop else "open",
        "start": int(start.now),
        "end": int(until.now) if window.stop else None,
        "run_s": round(run_s, 3),
    }


def summarise_window(state_dir: str, window: Window, mark_now: MarkNow, warn: Warn) -> Line:
    checkpoint = load_checkpoint_if_sound(state_dir, warn)
    last = window.stop or mark_now({card.key for card in window.cards})
    head = describe_window(window, user_names({window.uid})[window.uid], last.clock)
    begin, end = window.start.clock.now, window.start.clock.now + head["run_s"]
    folds = [Fold(card, begin, end, last) for card in window.cards]
    for fold in folds:
        fold.add_mark(window.start, begin, "at the start")
    _fold_gauges(state_dir, folds, window.start.clock, checkpoint, warn)
    for fold in folds:
        fold.add_mark(last, end, "at the stop" if window.stop else "now")
        fold.finish()
    latest = max(end, last.clock.now) + _FILE_MARGIN_S
    # Where every tick is on record, so is everyone who was there, and the rest of the log can go unread.
    is_whole = all(fold.observed_s >= end - begin - 0.5 for fold in folds)
    expected = set().union(*[fold.sampled_ids() for fold in folds]) if is_whole else None
    stays = read_stays(
        state_dir, begin - _FILE_MARGIN_S, time.time(), checkpoint, lambda s: s.begin <= latest, warn, expected
    )
    present = [_present(fold, stays) for fold in folds]
    return _conclude(head, folds, present, own_stays(window, head["user"], [s for here in present for s in here]))


def _choose_process(stays: list[Stay], pid: int, gpus: list[int]) -> tuple[list[Stay], list[str]]:
    """The stays of the latest process with this pid, and a note if there were others."""
    if not stays:
        where = f" on GPU {' or '.join(map(str, gpus))}" if gpus else ""
        raise InputError(f"no process with pid {pid} has been recorded{where}: only what `gpuwho collect` saw is known")
    latest = max(stays, key=lambda stay: stay.begin)

    def is_latest(stay: Stay) -> bool:
        # Start times in epoch seconds can differ by one between two readings.
        return abs(stay.who.pst - latest.who.pst) <= 1 and stay.who.uid == latest.who.uid

    count = 1 + len({stay.who.pst for stay in stays if not is_latest(stay)})
    which = f"{latest.owner}'s, first seen {format_moment(latest.begin, with_seconds=True)}"
    note = f"pid {pid} was used by {count} processes: this is the latest, {which}"
    return list(filter(is_latest, stays)), [note] * (count > 1)


def summarise_process(state_dir: str, pid: int, gpus: list[int], mark_now: MarkNow, warn: Warn) -> Line:
    checkpoint, now = load_checkpoint_if_sound(state_dir, warn), time.time()
    stays = read_stays(state_dir, 0, now, checkpoint, lambda stay: stay.who.pid == pid, warn)
    own, notes = _choose_process([stay for stay in stays if not gpus or stay.who.gpu in gpus], pid, gpus)
    running = {stay.device.key for stay in own if not stay.outcome and stay.end >= now}
    last = mark_now(running) if running else None
    folds = []
    for device in sorted({s.device: Device(s.device.id, s.who.gpu) for s in own}.values(), key=lambda d: d.index):
        here = [stay for stay in own if stay.device.key == device.key]
        end = last.clock.now if last and device.key in running else max(map(last_seen, here))
        folds.append(Fold(device, min(s.begin for s in here), end, last, frozenset(s.id or "" for s in here)))
    _fold_gauges(state_dir, folds, None, checkpoint, warn)
    for fold in folds:
        if last and fold.card.key in running and fold.card.key in last.counters:
            fold.add_mark(last, fold.end, "now")
        fold.finish()

    begin, end = min(fold.begin for fold in folds), max(fold.end for fold in folds)
    own_events = [stay.who for stay in own]
    others = read_stays(
        state_dir, begin - 1, now, checkpoint, lambda s: s.begin <= end + 1 and s.who not in own_events, warn
    )
    present = [_present(fold, others) + [s for s in own if s.device.key == fold.card.key] for fold in folds]
    who = own[-1].who
    head = {"pid": pid, "uid": who.uid if who.user else None, "user": own[-1].owner, "cmd": who.cmd}
    state = "running" if running else "unknown" if any(stay.listed for stay in own) else "finished"
    notes += ["the collector has stopped, so its end is only when it was last seen"] * (state == "unknown")
    head |= {"state": state, "start": int(begin), "end": None if running else int(end)}
    summary = _conclude(head | {"run_s": round(end - begin, 3)}, folds, present, own)
    summary["notes"][:0] = notes
    return summary
