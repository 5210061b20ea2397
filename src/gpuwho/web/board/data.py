"""All that the page shows. Its figures are the bill's own rows: the page only filters and adds them."""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuwho import __version__, csvtext, sources
from gpuwho.billing.accounts import Accounts, whole_minutes
from gpuwho.billing.bill import COLUMNS, columns_for
from gpuwho.billing.rates import Prices
from gpuwho.billing.rows import MONEY, PARTS
from gpuwho.capacity.report import Records
from gpuwho.history import Line, Warn
from gpuwho.history.query import periods
from gpuwho.history.query.amounts import GIB_HOUR
from gpuwho.history.query.servers import ServerHistory
from gpuwho.history.store.reassignments import Reassignment
from gpuwho.history.store.records import ACCESS_PATHS
from gpuwho.history.times import format_moment
from gpuwho.live.model import short_name
from gpuwho.settings import load_settings
from gpuwho.text import inert
from gpuwho.units import GIB
from gpuwho.web.board.capacity import capacity_panel
from gpuwho.web.board.sql import month_to_date


class Range(NamedTuple):
    label: str
    step_h: int
    """Between the points of its chart."""
    stamp: str
    """The time format of their labels."""


RANGES = {
    "today": Range("Today", 1, "%H:%M"),
    "week": Range("7 days", 6, "%a %d %H:%M"),
    "month": Range("30 days", 24, "%b %d"),
    "quarter": Range("Quarter", 24, "%b %d"),
}


def _edges(name: str, now: float) -> list[int]:
    """Of a range's chart: its two ends, and those of its points between them."""
    since, until = whole_minutes(*periods.window(now, name), now)
    return [since, *periods.local_edges(since, until, RANGES[name].step_h * 3600), until]


def _reassignment(server: str, record: Reassignment) -> Line:
    texts = {"server": server, "what": f"{record.kind} {record.name}", "from": ", ".join(record.owners)}
    texts |= {"to": record.to, "by": record.by, "when": format_moment(record.t), "reason": record.reason}
    return {key: inert(text) for key, text in texts.items()}


def _range(name: str, edges: list[int], accounts: Accounts, capacity: Records, now: float) -> Line:
    label, _, stamp = RANGES[name]
    bill = accounts.bill(edges[0], edges[-1])
    places = {(row["user"], row["server"], row["access"], row["group"]): place for place, row in enumerate(bill.rows)}
    use: list[Counter[int]] = [Counter() for _ in bill.rows]
    for since, key, _, amount, *_ in accounts.entries:
        if edges[0] <= since < edges[-1] and amount.metered_ms:
            use[places[key]][bisect_right(edges, since) - 1] += amount.byte_minutes
    hours = [max(min(until, now) - since, 1) / 3600 for since, until in pairwise(edges)]
    csv_lines = bill.to_csv().split("\n")[1:-1]
    rows = []
    for row, line, sizes in zip(bill.rows, csv_lines, use, strict=True):
        shown = {key: row[key] for key in COLUMNS[3:-1]} | {key: inert(row[key]) for key in COLUMNS[:3]}
        shown |= {"group": row["group"] and inert(row["group"]), "held_hours": row["held_hours"], "kwh": row["kwh"]}
        *parts, cents = (None if row[key] is None else int(row[key] * 100) for key in MONEY)
        shown |= dict(zip(PARTS, parts, strict=True))
        mean_gib = [(point, round(size / GIB_HOUR / hours[point], 2)) for point, size in sorted(sizes.items())]
        rows.append(shown | {"cents": cents, "guess": bool(row["guessed_hours"]), "csv": line, "mean_gib": mean_gib})
    return {
        "name": name,
        "label": label,
        "window": f"{format_moment(edges[0])} to {format_moment(now)}",
        "points": [time.strftime(stamp, time.localtime(moment)) for moment in edges[:-1]],
        "rows": rows,
        "notes": list(map(inert, bill.figure_notes())),
        "reassignments": [_reassignment(*each) for each in bill.reassignments],
        "capacity": capacity_panel(capacity.report(edges[0], edges[-1])),
    }


def _server(server: ServerHistory) -> Line:
    facts, last_seen = server.sources[0].server, server.sources[0].observed_until
    cards = Counter((short_name(each.model or "unknown"), each.mem_total) for each in facts.present_devices())
    gpus = [f"{n} \u00d7 {name}" + (f", {size / GIB:.0f} GiB" if size else "") for (name, size), n in cards.items()]
    return {
        "name": inert(server.name),
        "planned": False,
        "gpu_count": sum(cards.values()) or None,
        "gpus": list(map(inert, gpus)),
        "cores": facts.cores,
        "threads": facts.threads,
        "memory_gib": facts.memory_bytes and round(facts.memory_bytes / GIB),
        "note": f"last seen {format_moment(last_seen)}" if last_seen else "no collector state",
    }


def _planned(entry: Line) -> Line:
    count, model = entry.get("gpus"), entry.get("model")
    cards = " \u00d7 ".join(str(part) for part in (count, model or (count and "GPU")) if part)
    return {
        "name": inert(entry["name"]),
        "planned": True,
        "gpu_count": count,
        "gpus": [inert(cards)] * bool(cards),
        "cores": entry.get("cores"),
        "threads": entry.get("threads"),
        "note": inert(entry.get("note", "")),
        "memory_gib": entry.get("memory") and round(entry["memory"] / GIB),
    }


def build(
    source_names: Sequence[str],
    rate: str | None,
    now: float,
    warn: Warn,
    simulated: bool,
    may_lack_sources: bool = False,
) -> Line:
    settings = load_settings()
    prices = Prices(settings, rate)
    edges = {name: _edges(name, now) for name in RANGES}

    def read(servers: list[ServerHistory]) -> tuple[list[ServerHistory], Accounts, Records]:
        accounts = Accounts(servers, (edge for each in edges.values() for edge in each), prices)
        return servers, accounts, Records(servers, (each[end] for each in edges.values() for end in (0, -1)))

    if may_lack_sources:
        (servers, accounts, capacity), failures = sources.read_available(source_names, now, warn, read)
    else:
        with sources.opened(source_names, now, warn) as found:
            (servers, accounts, capacity), failures = read(found), []
    models = {device.model or "" for server in servers for device in server.sources[0].server.devices.values()}
    return {
        "version": __version__,
        "failures": list(map(inert, failures)),
        "access_paths": ACCESS_PATHS,
        "groups": list(map(inert, prices.groups.names)),
        "columns": columns_for(prices),
        "title": inert(settings.board_title),
        "simulated": simulated,
        "made": time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(now)),
        "currency": inert(prices.currency),
        "rates": inert(prices.describe()),
        "sql": month_to_date(prices, now, models, {entry.key[0] for entry in accounts.entries}),
        "csv_header": csvtext.encode([columns_for(prices)]).rstrip(),
        "servers": [*map(_server, servers), *map(_planned, settings.board_planned)],
        "ranges": [_range(name, each, accounts, capacity, now) for name, each in edges.items()],
    }
