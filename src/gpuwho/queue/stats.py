"""How the cards were shared, from the queue's job log, as plain data."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from gpuwho import kvlines
from gpuwho.live.parked import parked_s
from gpuwho.live.runtime.job import COMMAND_LIMIT, LABEL_LIMIT, Job
from gpuwho.procs.user_names import user_names
from gpuwho.queue.histogram import Histogram
from gpuwho.queue.job_log import Hold, parkings_in

Lines = list[tuple[int, dict[str, str]]]
Row = dict[str, Any]


def midnight(day: date) -> float:
    return time.mktime(day.timetuple())


def window_start(days: int, now: float) -> float:
    """Today is the last of the days."""
    return midnight(date.fromtimestamp(now) - timedelta(days - 1))


def _optional(line: dict[str, str], key: str) -> float | None:
    return kvlines.number(line[key]) if key in line else None


def notable_jobs(lines: Lines) -> tuple[list[Row], list[Row]]:
    """The jobs that we stopped, and the benchmarks; oldest first."""
    notable = [
        (uid, line) for uid, line in lines if line.get("ev") == "job" and line.keys() & {"stopped", "shared_with"}
    ]
    names, stopped, benches = user_names({uid for uid, _ in notable}), [], []
    for uid, line in sorted(notable, key=lambda entry: float(entry[1]["t"])):
        try:
            row = {"t": int(float(line["t"])), "id": line["id"][:LABEL_LIMIT], "user": names[uid]}
            row |= {"label": line["label"][:LABEL_LIMIT], "class": line["class"][:LABEL_LIMIT]}
            row |= {"cmd": line["cmd"][:COMMAND_LIMIT], "run_s": kvlines.number(line["run_s"])}
            if "stopped" in line:
                stopped.append(row | {"why": line["stopped"][:COMMAND_LIMIT], "budget_s": _optional(line, "budget_s")})
            if "shared_with" in line:
                shared_with = int(kvlines.number(line["shared_with"]))
                benches.append(row | {"shared_with": shared_with, "mean_load": _optional(line, "load")})
        except (KeyError, ValueError):
            continue
    return stopped, benches


def lost_rows(jobs: list[Job]) -> list[Row]:
    names = user_names({job.uid for job in jobs})
    return [
        {"t": int(job.ended), "id": job.id, "user": names[job.uid], "label": job.label, "class": job.job_class}
        | {"cmd": job.cmd, "held_s": round(job.held_s, 3)}
        for job in jobs
    ]


def parked_rows(lines: Lines, leased: list[Job], now: float) -> list[Row]:
    """By label, the longest parked first. A job that ended in the period, or has yet to end, counts whole."""
    by_label = defaultdict(list)
    for job in [job for job in leased if job.parkings]:
        by_label[job.label].append((job.parkings, parked_s(job, now)))
    for line in [line for _, line in lines if line.get("ev") == "job" and "parkings" in line]:
        try:
            label, figures = line["label"][:LABEL_LIMIT], parkings_in(line)
        except (KeyError, ValueError):
            continue
        by_label[label].append(figures)
    rows: list[Row] = [
        {"label": label, "jobs": len(jobs), "parkings": sum(count for count, _ in jobs)}
        | {"parked_s": round(sum(seconds for _, seconds in jobs), 3)}
        for label, jobs in by_label.items()
    ]
    return sorted(rows, key=lambda row: (-row["parked_s"], row["label"]))


def _pieces(hold: Hold, since: float, now: float) -> Iterator[tuple[date, float, float]]:
    begin, end = max(hold.begin, since), min(hold.end, now)
    day = date.fromtimestamp(begin)
    while begin <= end:
        day_end = midnight(day + timedelta(1))
        yield day, begin, min(end, day_end)
        if end <= day_end:
            return
        day, begin = day + timedelta(1), day_end


def _percentile(ordered: list[float], share: float) -> float | None:
    return round(ordered[math.ceil(share * len(ordered)) - 1], 3) if ordered else None


def _day_row(day: date, pieces: list[tuple[Hold, float, float]]) -> Row:
    by_label: dict[str, float] = defaultdict(float)
    for hold, begin, end in pieces:
        by_label[hold.label] += (end - begin) * len(hold.gpus) * hold.share
    held_s = sum(by_label.values())
    active_s = max(end for _, _, end in pieces) - min(begin for _, begin, _ in pieces)
    # A wait belongs to the day on which it ended.
    waits = sorted(hold.wait_s for hold, begin, _ in pieces if begin == hold.begin and hold.wait_s is not None)
    labels = [
        {"label": label, "held": round(seconds, 3), "share": round(seconds / held_s, 4) if held_s else None}
        for label, seconds in sorted(by_label.items(), key=lambda entry: (-entry[1], entry[0]))
    ]
    return {
        "day": day.isoformat(),
        "held": round(held_s, 3),
        "active": round(active_s, 3),
        "busy": round(held_s / active_s, 4) if active_s else None,
        "holds": len(pieces),
        "wait_p50": _percentile(waits, 0.5),
        "wait_p90": _percentile(waits, 0.9),
        "wait_max": _percentile(waits, 1),
        "labels": labels,
    }


def day_rows(holds: list[Hold], since: float, now: float) -> list[Row]:
    """A row for each day with a hold, oldest first. A hold that crosses midnight is split."""
    days = defaultdict(list)
    for hold in holds:
        for day, begin, end in _pieces(hold, since, now) if hold.begin <= now else ():
            days[day].append((hold, begin, end))
    return [_day_row(day, days[day]) for day in sorted(days)]


def _spread(name: str, values: Histogram) -> Row:
    return {f"{name}_p50": values.percentile(0.5), f"{name}_p90": values.percentile(0.9), f"{name}_max": values.maximum}


def pace_rows(lines: Lines) -> list[Row]:
    counts: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    spreads: dict[str, tuple[Histogram, Histogram]] = defaultdict(lambda: (Histogram(), Histogram()))
    for line in [line for _, line in lines if line.get("ev") == "job"]:
        try:
            label = line["label"][:LABEL_LIMIT]
            more = [1, *(int(kvlines.number(line[key])) for key in ("turns", "reported"))]
            for histogram, key in zip(spreads[label], ("gaps_ms", "longest_ms"), strict=True):
                histogram.add_text(line.get(key, ""))
        except (KeyError, ValueError):
            continue
        counts[label] = [sum(pair) for pair in zip(counts[label], more, strict=True)]
    return [
        {"label": label, "jobs": jobs, "turns": turns, "reported": round(reported / turns, 4) if turns else None}
        | _spread("gap_ms", spreads[label][0])
        | _spread("longest_ms", spreads[label][1])
        for label, (jobs, turns, reported) in sorted(counts.items(), key=lambda entry: (-entry[1][1], entry[0]))
    ]
