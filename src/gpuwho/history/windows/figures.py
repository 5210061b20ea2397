"""The figures of a summary, as its JSON has them: one card's, and those of several together."""

from gpuwho.devices.readings import COUNTERS, ERRORS, GAUGES, NOT_SAMPLED, UNSUPPORTED
from gpuwho.history import Line
from gpuwho.history.query.stays import Stay
from gpuwho.history.windows import findings
from gpuwho.history.windows.card_totals import Fold, Spread
from gpuwho.history.windows.counters import Advance
from gpuwho.history.windows.processes import last_seen, peak_mib


def _counted_and_gauged(advances: dict[str, Advance], spreads: dict[str, Spread]) -> Line:
    def thousandths(name: str) -> float | None:
        amount = advances[name].amount
        return None if amount is None else round(amount / 1000, 3)

    keys = {name: name for name in ERRORS} | {"energy": "energy_j"}
    keys |= {name: f"slowdown_s.{name}" for name in findings.SLOWDOWN_WORDS}
    unavailable = {keys[name]: advance.reason for name, advance in advances.items() if advance.amount is None}
    return {
        "energy_j": thousandths("energy"),
        **{name: spread.figures() for name, spread in spreads.items()},
        **{name: advances[name].amount for name in ERRORS},
        "slowdown_s": {name: thousandths(name) for name in findings.SLOWDOWN_WORDS},
        "partial": [keys[name] for name, advance in advances.items() if advance.partial],
        "unavailable": unavailable | {name: spread.reason for name, spread in spreads.items() if not spread.weight},
    }


def _process(stay: Stay, fold: Fold, peaks: dict[str, float]) -> Line:
    who = stay.who
    is_within = stay.begin >= int(fold.begin) and last_seen(stay) <= fold.end
    known = [peaks.get(stay.id or ""), peak_mib(stay) if is_within else None]
    return {
        "pid": who.pid,
        "gpu": fold.card.index,
        "owner": stay.owner,
        "guess": who.guess,
        "cmd": who.cmd,
        "first_seen": int(stay.begin),
        "last_seen": int(last_seen(stay)),
        "max_mem_mb": max((peak for peak in known if peak is not None), default=None),
    }


def _processes(stays: list[Stay], fold: Fold, peaks: dict[str, float]) -> list[Line]:
    """One that left the card and came back is listed once."""
    found: dict[object, Line] = {}
    for stay in stays:
        again = _process(stay, fold, peaks)
        first = found.setdefault((stay.who.pid, stay.who.pst), again)
        sizes = [process["max_mem_mb"] for process in (first, again) if process["max_mem_mb"] is not None]
        first |= {"last_seen": max(first["last_seen"], again["last_seen"]), "max_mem_mb": max(sizes, default=None)}
    return list(found.values())


def of_card(fold: Fold, own: list[Stay], others: list[Stay]) -> Line:
    each = fold.peaks_by_stay()
    processes, shared_with = (_processes(stays, fold, each) for stays in (own, others))
    peaks = [fold.peak_mib({stay.id or "" for stay in own}), *(process["max_mem_mb"] for process in processes)]
    was_seen = bool(fold.memory or own or others)
    xids = [{"t": int(t), "gpu": fold.card.index, "xid": what} for t, what in fold.incidents if isinstance(what, int)]
    figures = {
        "index": fold.card.index,
        "uuid": fold.card.id,
        "name": fold.card.model,
        "max_mem_mb": max((peak for peak in peaks if peak is not None), default=None),
        **_counted_and_gauged(fold.counters.advances(), fold.spreads),
        "processes": processes if was_seen else None,
        "shared_with": shared_with if was_seen else None,
        "xids": xids if xids or fold.listener_state == 1 else None,
        "resolution_s": fold.resolution_s,
        "samples": fold.samples,
        "observed_s": round(min(fold.observed_s, fold.end - fold.begin), 3),
    }
    reasons = {"max_mem_mb": UNSUPPORTED if fold.memory else NOT_SAMPLED, "xids": str(fold.listener_state)}
    reasons |= {"processes": NOT_SAMPLED, "shared_with": NOT_SAMPLED}
    figures["unavailable"] |= {key: reason for key, reason in reasons.items() if figures[key] is None}
    figures["health"] = findings.health(fold, figures)
    return figures | {"notes": findings.notes(fold, figures)}


def _summed(advances: list[Advance]) -> Advance:
    known = [advance.amount for advance in advances if advance.amount is not None]
    partial = len(known) < len(advances) or any(advance.partial for advance in advances)
    return Advance(sum(known), partial) if known else advances[0]


def of_all(folds: list[Fold], cards: list[Line]) -> Line:
    """Counters are summed. Gauges and memory stay those of one card: the least, the mean and the most."""

    def joined(key: str) -> list[Line] | None:
        return None if all(card[key] is None for card in cards) else [x for card in cards for x in card[key] or ()]

    def largest(key: str) -> float | None:
        return max((card[key] for card in cards if card[key] is not None), default=None)

    spreads = {name: Spread() for name in GAUGES}
    for fold in folds:
        for name, spread in spreads.items():
            spread.merge(fold.spreads[name])
    advances = [fold.counters.advances() for fold in folds]
    processes, span_s = joined("processes"), sum(fold.end - fold.begin for fold in folds)
    figures: Line = {
        "pids": None if processes is None else sorted({process["pid"] for process in processes}),
        "max_mem_mb": largest("max_mem_mb"),
        **_counted_and_gauged({name: _summed([card[name] for card in advances]) for name in COUNTERS}, spreads),
        "processes": processes,
        "shared_with": joined("shared_with"),
        "xids": joined("xids"),
        "resolution_s": largest("resolution_s"),
        "samples": largest("samples"),
        "observed": round(sum(card["observed_s"] for card in cards) / span_s, 3) if span_s else None,
        "health": {
            "verdict": max((card["health"]["verdict"] for card in cards), key=findings.VERDICTS.index),
            "incidents": [incident for card in cards for incident in card["health"]["incidents"]],
        },
        "notes": [note for card in cards for note in card["notes"]],
    }
    for key in ("max_mem_mb", "processes", "shared_with", "xids"):
        if figures[key] is None:
            figures["unavailable"][key] = cards[0]["unavailable"][key]
    return figures
