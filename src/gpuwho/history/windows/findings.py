"""What a card's figures amount to: its health, and plain words on whether it sat idle, was throttled or was shared."""

from gpuwho.devices import backend
from gpuwho.devices.readings import ASLEEP
from gpuwho.history import Line
from gpuwho.history.windows.card_totals import CardTotals
from gpuwho.units import format_span

VERDICTS = ("healthy", "unknown", "warning", "failing")

_ERRORS = {
    "ecc_uncorrected": ("failing", "uncorrected ECC errors"),
    "ecc_corrected": ("warning", "corrected ECC errors"),
    "pcie_replays": ("warning", "PCIe replays"),
}
SLOWDOWN_WORDS = {
    "power": "power",
    "thermal": "heat",
    "reliability": "reliability",
    "board_limit": "board limit",
    "low_utilization": "low utilization",
    "sync_boost": "sync boost",
}
_IDLE_BELOW_PERCENT = 2
_IDLE_FROM_SAMPLES = 3
_THROTTLED_FROM_SHARE = 0.01


def health(totals: CardTotals, figures: Line) -> Line:
    found: list[tuple[float | None, str, str]] = []
    for t, what in totals.incidents:
        if isinstance(what, str):
            found.append((t, "failing", what))
        else:
            is_fatal, text = backend().explain_fault(what)
            found.append((t, "failing" if is_fatal else "warning", text))
    found += [(None, level, f"{words}: {figures[key]}") for key, (level, words) in _ERRORS.items() if figures[key]]
    if hot_s := figures["slowdown_s"]["thermal"]:
        found.append((None, "warning", f"slowed by heat for {format_span(hot_s)}"))
    if interruption := totals.counters.interruption:
        found.append((None, "warning", f"{interruption}, so counted figures are partial"))
    was_checked = figures["xids"] is not None or any(figures[key] is not None for key in _ERRORS)
    # A card that has only slept has done nothing that could fail.
    was_checked |= figures["unavailable"].get("ecc_uncorrected") == ASLEEP
    levels = [level for _, level, _ in found] or ["healthy" if was_checked else "unknown"]
    gpu = figures["index"]
    incidents = [{"t": t and int(t), "gpu": gpu, "level": level, "text": text} for t, level, text in found]
    return {"verdict": max(levels, key=VERDICTS.index), "incidents": incidents}


def notes(totals: CardTotals, figures: Line) -> list[str]:
    card, said = f"GPU {figures['index']}", []
    run_s, overrun_s = totals.end - totals.begin, totals.incidents_until - totals.end
    if absent_s := totals.absences.seconds_until(totals.end):
        said.append(f"it was off {card} for {format_span(absent_s)}, as when parked: the figures leave that time out")
    run_s, util = run_s - absent_s, figures["sm_util"]
    if figures["samples"] >= _IDLE_FROM_SAMPLES and util and util["mean"] < _IDLE_BELOW_PERCENT:
        said.append(f"{card} sat idle: its mean utilization was {util['mean']:g}%")
    # A slowdown for low utilization is no throttling: the card lowers its clocks because it has little to do.
    causes = [
        f"{SLOWDOWN_WORDS[reason]} for {format_span(seconds)}"
        for reason, seconds in figures["slowdown_s"].items()
        if reason != "low_utilization" and seconds and seconds >= _THROTTLED_FROM_SHARE * run_s
    ]
    if causes:
        said.append(f"{card} was throttled: by {', by '.join(causes)}")
    if others := figures["shared_with"]:
        named = [f"{other['owner']}{'?' * other['guess']} (pid {other['pid']})" for other in others[:3]]
        more = f" and {len(others) - 3} more" * (len(others) > 3)
        said.append(f"{card} was shared with {', '.join(named)}{more}: energy and gauges are the whole card's")
    elif len(owners := sorted({process["owner"] for process in figures["processes"] or ()})) > 1:
        said.append(f"{card} was shared by {', '.join(owners)}")
    if totals.is_energy_summed:
        said.append(f"{card} has no energy counter, so its energy is an estimate from its sampled power")
    elif figures["energy_j"] is not None and (totals.has_successor or overrun_s > max(0.1 * run_s, 1)):
        successor = ", by when another process had come: some of their gain may be that one's" * totals.has_successor
        said.append(
            f"{card}'s counters run on to the tick that found it gone, {format_span(overrun_s)} later{successor}"
        )
    return said
