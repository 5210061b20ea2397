"""The summary of a window or of a process, gathered from the marks, the event log and the gauge files."""

import time
from collections.abc import Callable

from gpuwho.devices import Device
from gpuwho.errors import InputError
from gpuwho.history import Line, Warn
from gpuwho.history.query.dimensions import owner_of
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import Checkpoint, load_checkpoint_if_sound
from gpuwho.history.store.lines import collection_paused
from gpuwho.history.times import format_moment
from gpuwho.history.windows import figures
from gpuwho.history.windows.card_totals import Fold
from gpuwho.history.windows.processes import Visit, own_visits, read_visits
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
            shift_s = clock.step_to(line.get("boot"), line["booted"]) if clock else 0
            origin = line["t"] - shift_s
            if since <= origin <= until:
                session = line.get("boot"), line.get("driver"), line["interval_s"]
                for row in line["rows"]:
                    if fold := by_uuid.get(row[gauge_files.UUID]):
                        fold.add_row(row, origin, session)
                for t, uuid, what in line["incidents"]:
                    if uuid in by_uuid:
                        by_uuid[uuid].incidents.append((t - shift_s, what))


def _present(fold: Fold, visits: list[Visit]) -> list[Visit]:
    """The rows say exactly who was there. Where there are none, the log's whole seconds must leave no doubt."""
    sampled = fold.sampled_ids()
    here = [v for v in visits if (v.uuid == fold.card.key if v.uuid else v.who["gpu"] == fold.card.index)]
    present = [v for v in here if v.id in sampled or (v.begin + 1 <= fold.end and v.end >= fold.begin)]
    return sorted(present, key=lambda visit: (visit.begin, visit.who["pid"]))


def _conclude(head: Line, folds: list[Fold], present: list[list[Visit]], own: list[Visit]) -> Line:
    own_keys = {id(visit) for visit in own}
    cards = [
        figures.of_card(fold, [v for v in here if id(v) in own_keys], [v for v in here if id(v) not in own_keys])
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
    visits = read_visits(
        state_dir, begin - _FILE_MARGIN_S, time.time(), checkpoint, lambda t, _: t <= latest, warn, expected
    )
    present = [_present(fold, visits) for fold in folds]
    return _conclude(head, folds, present, own_visits(window, head["user"], [v for here in present for v in here]))


def _choose_process(visits: list[Visit], pid: int, gpus: list[int]) -> tuple[list[Visit], list[str]]:
    """The stays of the latest process with this pid, and a note if there were others."""
    if not visits:
        where = f" on GPU {' or '.join(map(str, gpus))}" if gpus else ""
        raise InputError(f"no process with pid {pid} has been recorded{where}: only what `gpuwho collect` saw is known")
    latest = max(visits, key=lambda visit: visit.begin)

    def is_latest(visit: Visit) -> bool:
        # Start times in epoch seconds can differ by one between two readings.
        return abs(visit.who["pst"] - latest.who["pst"]) <= 1 and visit.who.get("uid") == latest.who.get("uid")

    count = 1 + len({visit.who["pst"] for visit in visits if not is_latest(visit)})
    which = f"{owner_of(latest.who)}'s, first seen {format_moment(latest.begin, with_seconds=True)}"
    note = f"pid {pid} was used by {count} processes: this is the latest, {which}"
    return list(filter(is_latest, visits)), [note] * (count > 1)


def summarise_process(state_dir: str, pid: int, gpus: list[int], mark_now: MarkNow, warn: Warn) -> Line:
    checkpoint, now = load_checkpoint_if_sound(state_dir, warn), time.time()
    visits = read_visits(state_dir, 0, now, checkpoint, lambda _, who: who["pid"] == pid, warn)
    own, notes = _choose_process([v for v in visits if not gpus or v.who["gpu"] in gpus], pid, gpus)
    running = {visit.uuid for visit in own if visit.running}
    last = mark_now(set(filter(None, running))) if running else None
    folds = []
    for uuid, index in sorted(
        {v.uuid or v.who["gpu"]: (v.uuid, v.who["gpu"]) for v in own}.values(), key=lambda c: c[1]
    ):
        here = [visit for visit in own if (visit.uuid == uuid if uuid else visit.who["gpu"] == index)]
        end = last.clock.now if last and uuid in running else max(visit.end for visit in here)
        folds.append(Fold(Device(uuid, index), min(v.begin for v in here), end, last, frozenset(v.id for v in here)))
    _fold_gauges(state_dir, folds, None, checkpoint, warn)
    for fold in folds:
        if last and fold.card.key in running and fold.card.key in last.counters:
            fold.add_mark(last, fold.end, "now")
        fold.finish()

    begin, end = min(fold.begin for fold in folds), max(fold.end for fold in folds)
    visits = read_visits(state_dir, begin - 1, now, checkpoint, lambda t, _: t <= end + 1, warn)
    others = [visit for visit in visits if visit not in own]
    present = [
        _present(fold, others) + [v for v in own if v.id in fold.stay_ids and v.who["gpu"] == fold.card.index]
        for fold in folds
    ]
    who = own[-1].who
    head = {"pid": pid, "uid": who.get("uid"), "user": owner_of(who), "cmd": str(who.get("cmd") or "")}
    state = "running" if running else "unknown" if any(visit.running is None for visit in own) else "finished"
    notes += ["the collector has stopped, so its end is only when it was last seen"] * (state == "unknown")
    head |= {"state": state, "start": int(begin), "end": None if running else int(end)}
    summary = _conclude(head | {"run_s": round(end - begin, 3)}, folds, present, own)
    summary["notes"][:0] = notes
    return summary
