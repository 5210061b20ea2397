"""Job summaries and the list of jobs, as text."""

from collections.abc import Sequence

from gpuwho.cli.render.columns import Cell, cells, lay_out
from gpuwho.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Style
from gpuwho.history import Line
from gpuwho.history.times import format_moment
from gpuwho.history.windows.findings import SLOWDOWN_WORDS
from gpuwho.live.model import short_name
from gpuwho.text import inert
from gpuwho.units import MIB, format_clock, format_size, format_span

_GAUGES = {
    "power_w": "power, W",
    "sm_util": "SM utilization, %",
    "mem_util": "memory utilization, %",
    "sm_clock_mhz": "SM clock, MHz",
    "mem_clock_mhz": "memory clock, MHz",
    "temperature_c": "temperature, C",
    "pcie_tx_mb_s": "PCIe from the card, MB/s",
    "pcie_rx_mb_s": "PCIe to the card, MB/s",
}
_COLORS = {"healthy": GREEN, "unknown": DIM, "warning": YELLOW, "failing": RED}
_NAMED_LIMIT = 8


def _moment(moment: float) -> str:
    return format_moment(moment, with_seconds=True)


def _abridged(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED_LIMIT} more" * (len(items) > _NAMED_LIMIT)
    return ", ".join(items[:_NAMED_LIMIT]) + more or "none"


def _memory(mib: float | None) -> str:
    return format_size(None if mib is None else mib * MIB)


def _own_util(percent: float | None) -> str:
    return "- (not sampled)" if percent is None else f"{percent:.0f}%"


def _facts(found: Line) -> list[list[Cell]]:
    def qualified(key: str, text: str) -> str:
        if key in found["unavailable"]:
            return f"- ({found['unavailable'][key]})"
        return f"{text} (partial)" if key in found["partial"] else text

    joules, others, slowed = found["energy_j"] or 0, found["shared_with"] or [], found["slowdown_s"]
    energy = f"{joules:,.0f} J" + f", {joules / 3.6e6:,.2f} kWh" * (joules >= 36_000)
    energy += ", the whole card's, shared with others" * bool(others)
    slowdowns = {name: qualified(f"slowdown_s.{name}", format_span(s) if s else "0s") for name, s in slowed.items()}
    causes = ", ".join(f"{SLOWDOWN_WORDS[name]} {text}" for name, text in slowdowns.items())
    if len({*slowdowns.values()}) == 1 and not any(slowed.values()):
        causes = qualified("slowdown_s.power", "nothing")
    pids = sorted({process["pid"] for process in found["processes"] or ()})
    ecc = [f"{kind} {qualified(f'ecc_{kind}', str(found[f'ecc_{kind}']))}" for kind in ("corrected", "uncorrected")]
    xids = [f"{xid['xid']} at {_moment(xid['t'])}" for xid in found["xids"] or ()]
    sharers = [f"{p['owner']}{'?' * p['guess']} (pid {p['pid']})" for p in others]
    facts = {
        "pids": qualified("processes", _abridged(list(map(str, pids)))),
        "peak memory": qualified("max_mem_mb", f"{found['max_mem_mb']} MiB"),
        **({"own utilization": _own_util(found["own_util"])} if "own_util" in found else {}),
        "energy": qualified("energy_j", energy),
        "ECC errors": ", ".join(ecc),
        "PCIe replays": qualified("pcie_replays", str(found["pcie_replays"])),
        "slowed by": causes,
        "XID events": qualified("xids", _abridged(xids)),
        "shared with": qualified("shared_with", _abridged(sharers)),
    }
    rows: list[list[Cell]] = [[(name, CYAN), (text, None)] for name, text in facts.items()]
    health = found["health"]
    rows.append([("health", CYAN), (health["verdict"], _COLORS[health["verdict"]])])
    for incident in health["incidents"][: None if "index" in found else _NAMED_LIMIT]:
        when = f" at {_moment(incident['t'])}" if incident["t"] else ""
        rows.append([("", None), (f"GPU {incident['gpu']}{when}: {incident['text']}", _COLORS[incident["level"]])])
    return rows


def _gauges(found: Line, style: Style) -> list[str]:
    if not found["samples"]:
        return ["  power, utilization, clocks, temperature and PCIe traffic: - (not sampled)"]
    rows = [cells("", "min", "mean", "max", "", color=BOLD)]
    for key, name in _GAUGES.items():
        points = [f"{found[key][point]:.6g}" for point in ("min", "mean", "max")] if found[key] else ["-"] * 3
        reason = "" if found[key] else f"({found['unavailable'][key]})"
        rows.append([(name, CYAN), *cells(*points), (reason, DIM)])
    return lay_out(rows, "<>>><", style, "  ")


def _processes(card: Line, style: Style) -> list[str]:
    rows = [
        cells(str(p["pid"]), p["owner"] + "?" * p["guess"], whose, _memory(p["max_mem_mb"]))
        + cells(_moment(p["first_seen"]), _moment(p["last_seen"]), p["cmd"])
        for key, whose in (("processes", "own"), ("shared_with", "other"))
        for p in card[key] or ()
    ]
    headings = cells("pid", "owner", "", "peak", "first seen", "last seen", "command", color=BOLD)
    return lay_out([headings, *rows], "><<><<<", style, "  ") if rows else []


def _coverage(share: float | None, resolution_s: float | None, samples: int) -> str:
    if resolution_s is None:
        return "no tick of the resident collector (`gpuwho collect --follow`) is on record for this time"
    unobserved = f"; {1 - share:.1%} unobserved" if share is not None and share < 0.9995 else ""
    covered = "" if share is None else f", over {share:.1%} of the time{unobserved}"
    return f"{samples} sample{'s' * (samples != 1)}, one every {resolution_s:g} s{covered}"


def summary(found: Line, verbose: bool, style: Style, about: Sequence[str] = ()) -> str:
    style.wrapping()
    subject = f"job {found['id']}" if "id" in found else f"pid {found['pid']} ({found['cmd'][:80]})"
    indices = ", ".join(str(card["index"]) for card in found["gpus"])
    until = "now" if found["end"] is None else _moment(found["end"])
    if found.get("slurm_job"):
        about = [f"Slurm job {found['slurm_job']}, account {found['account'] or '-'}", *about]
    if found["slices"]:
        about = [f"on {', '.join(found['slices'])}", *about]
    if count := found.get("parkings"):
        about = [*about, f"parked {count} time{'s' * (count > 1)}, for {format_span(found['parked_s'])} in all"]
    lines = [
        style.paint(inert(f"{subject} of {found['user']}, {found['state']}, on GPU {indices}"), BOLD),
        f"  {_moment(found['start'])} to {until}: {format_clock(found['run_s'])}",
        *[inert(f"  {line}") for line in about],
        f"  {_coverage(found['observed'], found['resolution_s'], found['samples'])}",
        *lay_out(_facts(found), "<<", style, "  "),
        *_gauges(found, style),
    ]
    for card in found["gpus"] if verbose else ():
        title = "  ".join(filter(None, [f"GPU {card['index']}", short_name(card["name"] or ""), card["uuid"]]))
        lines += ["", style.paint(inert(title), BOLD), f"  observed for {format_span(card['observed_s'])}"]
        lines += [*lay_out(_facts(card), "<<", style, "  "), *_gauges(card, style), *_processes(card, style)]
    notes = [style.paint(inert(note), YELLOW) for note in found["notes"]]
    return "\n".join(lines + [""] * bool(notes) + notes) + "\n"


def listing(jobs: list[Line], style: Style) -> str:
    has_accounts = any(job["account"] for job in jobs)
    rows = [cells("id", "user", "state", "start", "run-time", "gpus", *["account"] * has_accounts, color=BOLD)]
    for job in jobs:
        texts = job["user"], "lost" if job["lost"] else job["state"], _moment(job["start"]), format_clock(job["run_s"])
        account = [job["account"] or "-"] * has_accounts
        rows.append([(job["id"], CYAN), *cells(*texts, ",".join(map(str, job["gpus"])), *account)])
    return (
        "\n".join(lay_out(rows, "<<<<><" + "<" * has_accounts, style)) + "\n" if jobs else "No job has been marked.\n"
    )
