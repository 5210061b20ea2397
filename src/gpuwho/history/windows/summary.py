"""The summary of a window or of a process, gathered from the marks, the event log and the gauge files."""

import time
from collections.abc import Callable

from gpuwho import places
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.history import Line, Warn
from gpuwho.history.query.stays import Stay
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import Checkpoint, load_checkpoint_if_sound
from gpuwho.history.store.lines import collection_paused
from gpuwho.history.times import format_moment
from gpuwho.history.windows import figures
from gpuwho.history.windows.absences import Absences, find_absences
from gpuwho.history.windows.card_totals import CardTotals
from gpuwho.history.windows.processes import card_of, last_seen, mean_util, own_stays, read_stays
from gpuwho.history.windows.window_files import Mark, Marks, Window
from gpuwho.live.runtime.leases import read_leases
from gpuwho.procs.clock import Clock
from gpuwho.procs.user_names import user_names

# Reads these cards' counters now, for a window or a process that has not ended.
MarkNow = Callable[[set[str]], Mark]

# Lines are filed by their own clock, which may have been stepped, and a row can outlast its line's minute.
_FILE_MARGIN_S = 3600
_UNSEEN_PARKING = "no collector saw it leave its card, so the figures include the time for which it was parked"
_WHOLE_CARD = "a slice has no readings of its own: energy, gauges and health are the whole card's"


def _add_gauges(
    state_dir: str, all_totals: list[CardTotals], clock: Clock | None, checkpoint: Checkpoint | None, warn: Warn
) -> None:
    """If the system clock was stepped after `clock` was read, the lines' times are shifted back to match it."""
    by_id = {totals.card.key: totals for totals in all_totals}
    since, until = min(t.begin for t in all_totals) - _FILE_MARGIN_S, max(t.end for t in all_totals) + _FILE_MARGIN_S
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
                    if totals := by_id.get(row[gauge_files.UUID]):
                        totals.add_row(row, origin, session)
                for t, device_id, what in line.incidents:
                    if device_id in by_id:
                        by_id[device_id].incidents.append((t - shift_s, what))


def _present(totals: CardTotals, stays: list[Stay]) -> list[Stay]:
    """The stays that the gauge rows list, and those that surely overlap although the log has only whole seconds."""
    sampled, here = totals.sampled_ids(), [stay for stay in stays if card_of(stay).is_same(totals.card)]

    def overlaps(stay: Stay) -> bool:
        is_meanwhile = stay.id not in totals.absences.own_ids and totals.absences.cover(stay.begin, last_seen(stay))
        return stay.begin + 1 <= totals.end and last_seen(stay) >= totals.begin and not is_meanwhile

    present = [stay for stay in here if stay.id in sampled or overlaps(stay)]
    return sorted(present, key=lambda stay: (stay.begin, stay.who.pid))


def _conclude(head: Line, all_totals: list[CardTotals], present: list[list[Stay]], own: list[Stay]) -> Line:
    own_keys = {id(stay) for stay in own}
    cards = [
        figures.of_card(totals, [s for s in here if id(s) in own_keys], [s for s in here if id(s) not in own_keys])
        for totals, here in zip(all_totals, present, strict=True)
    ]
    return head | figures.of_all(all_totals, cards) | {"own_util": mean_util(own), "gpus": cards}


def describe_window(window: Window, user: str, until: Clock) -> Line:
    start = window.start.clock
    run_s = max(until.now - start.step_to(until.boot, until.booted) - start.now, 0)
    return {
        "id": window.id,
        "uid": window.uid,
        "user": user,
        "state": "closed" if window.stop else "open",
        "lost": window.lost,
        "slurm_job": window.slurm and window.slurm.job,
        "account": window.slurm and window.slurm.account,
        "slices": list(window.slices),
        "start": int(start.now),
        "end": int(until.now) if window.stop else None,
        "run_s": round(run_s, 3),
    }


def summarise_window(state_dir: str, window: Window, mark_now: MarkNow, warn: Warn, has_marks: bool = True) -> Line:
    """Without `has_marks`, nobody read the counters at its start and stop, and the collector's readings stand in."""
    checkpoint = load_checkpoint_if_sound(state_dir, warn)
    last = window.stop or mark_now({card.key for card in window.cards})
    head = describe_window(window, user_names({window.uid})[window.uid], last.clock)
    begin, end = window.start.clock.now, window.start.clock.now + head["run_s"]

    def sum_up(all_absences: list[Absences]) -> list[CardTotals]:
        all_totals = [CardTotals(card, begin, end, last) for card in window.cards]
        for totals, absences in zip(all_totals, all_absences, strict=True):
            totals.ends_by_row, totals.absences = bool(window.stop) and not has_marks, absences
            if has_marks:
                totals.add_mark(window.start, begin, "at the start")
        _add_gauges(state_dir, all_totals, window.start.clock, checkpoint, warn)
        for totals in all_totals:
            if not totals.ends_by_row:
                totals.add_mark(last, end, "at the stop" if window.stop else "now")
            totals.finish()
        return all_totals

    all_totals = sum_up([Absences()] * len(window.cards))
    latest = max(end, last.clock.now) + _FILE_MARGIN_S
    # If the gauge rows cover the whole window they list every stay, and the log is read only until those are found.
    is_whole = all(totals.observed_s >= end - begin - 0.5 for totals in all_totals)
    expected = set().union(*[totals.sampled_ids() for totals in all_totals]) if is_whole else None
    stays = read_stays(
        state_dir, begin - _FILE_MARGIN_S, time.time(), checkpoint, lambda s: s.begin <= latest, warn, expected
    )
    present = [_present(totals, stays) for totals in all_totals]
    own = own_stays(window, head["user"], [s for here in present for s in here])
    all_absences = [
        find_absences([stay for stay in own if card_of(stay).is_same(card)], bool(window.parkings))
        for card in window.cards
    ]
    # Few jobs have any, and only the first reading tells which stays to look for.
    if was_absent := any(absences.spans for absences in all_absences):
        all_totals = sum_up(all_absences)
        present = [_present(totals, stays) for totals in all_totals]
    summary = _conclude(head | {"parkings": window.parkings, "parked_s": window.parked_s}, all_totals, present, own)
    summary["notes"][:0] = [_UNSEEN_PARKING] * bool(window.parkings and not was_absent)
    summary["notes"][:0] = [_WHOLE_CARD] * bool(window.slices)
    cause = "its epilog never ran" if window.slurm else "its wrapper was killed"
    summary["notes"][:0] = [f"the job was lost: {cause}, so its end is its last sign"] * window.lost
    return summary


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


def _slurm_job_of(state_dir: str, stay: Stay, warn: Warn) -> Line:
    """The account is in the job's window, which only its user and root can read."""
    windows = Marks(state_dir, warn).windows(stay.who.uid) if stay.who.job else []
    runs = [
        w.slurm for w in windows if w.slurm and w.slurm.is_named(stay.who.job) and w.start.clock.now <= stay.end + 1
    ]
    return {"slurm_job": runs[-1].job if runs else stay.who.job, "account": runs[-1].account if runs else None}


def _is_parked(stay: Stay) -> bool:
    try:
        jobs = read_leases(places.runtime_dir())[0]
    except GpuwhoError:
        return False
    return any(job.parking and (job.uid, job.parking.process[0]) == (stay.who.uid, stay.who.pid) for job in jobs)


def summarise_process(state_dir: str, pid: int, gpus: list[int], mark_now: MarkNow, warn: Warn) -> Line:
    checkpoint, now = load_checkpoint_if_sound(state_dir, warn), time.time()
    stays = read_stays(state_dir, 0, now, checkpoint, lambda stay: stay.who.pid == pid, warn)
    own, notes = _choose_process([stay for stay in stays if not gpus or stay.who.gpu in gpus], pid, gpus)
    running = {card_of(stay).key for stay in own if not stay.outcome and stay.end >= now}
    last = mark_now(running) if running else None
    all_totals = []
    for device in sorted({card.key: card for card in map(card_of, own)}.values(), key=lambda card: card.index):
        here = [stay for stay in own if card_of(stay).key == device.key]
        end = last.clock.now if last and device.key in running else max(map(last_seen, here))
        stay_ids = frozenset(stay.id or "" for stay in here)
        all_totals.append(CardTotals(device, min(stay.begin for stay in here), end, last, stay_ids))
        all_totals[-1].absences = find_absences(here)
    _add_gauges(state_dir, all_totals, None, checkpoint, warn)
    for totals in all_totals:
        if last and totals.card.key in running and totals.card.key in last.counters:
            totals.add_mark(last, totals.end, "now")
        totals.finish()

    begin, end = min(totals.begin for totals in all_totals), max(totals.end for totals in all_totals)
    own_events = [stay.who for stay in own]
    others = read_stays(
        state_dir, begin - 1, now, checkpoint, lambda s: s.begin <= end + 1 and s.who not in own_events, warn
    )
    present = [
        _present(totals, others) + [s for s in own if card_of(s).key == totals.card.key] for totals in all_totals
    ]
    who = own[-1].who
    head: Line = {"pid": pid, "uid": who.uid if who.user else None, "user": own[-1].owner, "cmd": who.cmd}
    head |= _slurm_job_of(state_dir, own[-1], warn)
    head["slices"] = list(dict.fromkeys([stay.device.key for stay in own if stay.device.parent]))
    notes += [_WHOLE_CARD] * bool(head["slices"])
    state = "running" if running else "unknown" if any(stay.listed for stay in own) else "finished"
    state = "parked" if state == "finished" and _is_parked(own[-1]) else state
    notes += ["the collector has stopped, so its end is only when it was last seen"] * (state == "unknown")
    head |= {"state": state, "start": int(begin), "end": None if running else int(end)}
    summary = _conclude(head | {"run_s": round(end - begin, 3)}, all_totals, present, own)
    summary["notes"][:0] = notes
    return summary
