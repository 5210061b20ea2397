"""The queue's statistics as text."""

from gpuwho.cli.render.columns import cells, lay_out
from gpuwho.cli.terminal import BOLD, Style
from gpuwho.history.times import format_moment
from gpuwho.queue.stats import Row
from gpuwho.units import format_span


def _span(seconds: float | None, per_second: int = 1) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.3g}ms" if per_second > 1 and seconds < 1000 else format_span(seconds / per_second)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _mean(count: float | None) -> str:
    return "-" if count is None else f"{count:.1f}"


def _table(title: str, headings: list[str], rows: list[list[str]], alignment: str, style: Style) -> list[str]:
    table = [cells(*headings, color=BOLD), *(cells(*row) for row in rows)]
    return [style.paint(title, BOLD), *lay_out(table, alignment, style, "  "), ""] if rows else []


def overview(found: Row, style: Style) -> list[str]:
    def named(job: Row, *middle: str) -> list[str]:
        return [format_moment(job["t"]), job["label"], job["class"], _span(job["run_s"]), *middle, job["cmd"]]

    stopped = [named(job, _span(job["budget_s"]), job["why"]) for job in found["stopped"]]
    benches = [
        named(job, str(job["shared_with"]), "-" if job["mean_load"] is None else f"{job['mean_load']:.0f}%")
        for job in found["benches"]
    ]
    lost = [
        [format_moment(job["t"]), job["label"], job["class"], _span(job["held_s"]), job["cmd"]] for job in found["lost"]
    ]
    days = [
        [
            *(day["day"], _span(day["held"]), _span(day["active"]), _mean(day["busy"]), str(day["holds"])),
            *(_span(day[key]) for key in ("wait_p50", "wait_p90", "wait_max")),
            ", ".join(f"{entry['label']} {_percent(entry['share'])}" for entry in day["labels"]),
        ]
        for day in found["days"]
    ]
    parked = [[row["label"], str(row["jobs"]), str(row["parkings"]), _span(row["parked_s"])] for row in found["parked"]]
    who, waits = ["when", "label", "class"], ["wait-p50", "wait-p90", "wait-max"]
    lost_headings = ["last-seen", "label", "class", "ran-at-least", "command"]
    day_headings = ["day", "GPU-time", "over", "GPUs-in-use", "starts", *waits, "shares"]
    return [
        *_table("Stopped", [*who, "after", "budget", "why", "command"], stopped, "<<<>><<", style),
        *_table("Lost: their wrapper was killed, or the machine went down", lost_headings, lost, "<<<><", style),
        *_table("Benchmarks", [*who, "took", "shared-with", "mean-load", "command"], benches, "<<<>>><", style),
        *_table("Parked", ["label", "jobs", "parkings", "parked-for"], parked, "<>>>", style),
        *_table("Days", day_headings, days, "<>>>>>>><", style),
    ]


def pace(found: Row, style: Style) -> list[str]:
    spreads = [(name, point) for name in ("gap", "longest") for point in ("p50", "p90", "max")]
    rows = [
        [
            *(row["label"], str(row["jobs"]), str(row["turns"]), _percent(row["reported"])),
            *(_span(row[f"{name}_ms_{point}"], per_second=1000) for name, point in spreads),
        ]
        for row in found["labels"]
    ]
    headings = ["label", "jobs", "turns", "reported", *map("-".join, spreads)]
    return _table("Pace", headings, rows, "<" + ">" * 9, style)
