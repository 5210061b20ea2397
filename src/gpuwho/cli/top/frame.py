"""One frame of `top`: a pure function from what is known and chosen to lines of text, with colours as escapes."""

import textwrap
from typing import NamedTuple

from gpuwho.cli.render.columns import Cell, painted
from gpuwho.cli.render.parking import note
from gpuwho.cli.render.snapshot import STATE_COLORS, access_of, figure
from gpuwho.cli.render.status import is_in_line
from gpuwho.cli.terminal import BOLD, CYAN, DIM, RED, REVERSE, YELLOW, Style
from gpuwho.cli.top.cards import draw_cards
from gpuwho.cli.top.rows import JobRow, Row
from gpuwho.cli.top.servers import Server
from gpuwho.cli.top.tables import Tables
from gpuwho.cli.top.view import View
from gpuwho.text import inert, width
from gpuwho.units import format_clock, format_size, format_span

_HELP = """\
↑ ↓ j k        choose a process or a job; also PgUp, PgDn, Home, End
Tab            go to the other table
Enter          open it: the whole command, the owner's evidence, a summary, the log
x              signal your process, or cancel your job; it asks first
p              park your process or job, or unpark it; it asks first
s S r          the next order; the one before; reverse it
/              search for words; Enter keeps the search, and Esc clears it
m              show only your own
q              close this, or quit

A card is free, busy or unknown. Unknown is never free: its line says why.
A process's load is its own share of the card's time. CPU is in percent of a core.
"idle" marks one that the collector has long seen do no work. A ? marks an owner who is a guess.
"""
_HINTS = ("q quit", "? help", "↑↓ choose", "Enter open", "/ search", "s sort", "m mine", "x stop", "p park")
# What the cards leave for the tables, if they can: a title, the headings and a row.
_LEAST_TABLE_LINES = 3
# Of both tables, with their headings.
_TITLE_LINES = 4


class Setting(NamedTuple):
    """What is the same for every server."""

    columns: int
    height: int
    clock: str
    idle_after_s: float
    is_simulated: bool = False


class Frame(NamedTuple):
    lines: list[str]
    page_rows: int
    longest_scroll: int


def _title(servers: list[Server], setting: Setting, style: Style) -> str:
    states = [server.state_of(unit) for server in servers for unit in server.units]
    counts = [(states.count(state), state, color) for state, color in STATE_COLORS.items()]
    counts.append((sum(server.document["waiting"] or 0 for server in servers), "waiting", YELLOW))
    counts.append((sum(bool(server.trouble) for server in servers) * (len(servers) > 1), "not answering", RED))
    name = f"{len(servers)} hosts" if servers[1:] else inert(servers[0].name)[:24]
    pieces: list[Cell] = [
        (" gpuwho ", f"{BOLD};{REVERSE};{CYAN}"),
        (f" {name}", BOLD),
        (" SIMULATED" * setting.is_simulated, DIM),
    ]
    pieces += [(f"   {count} {word}", color) for count, word, color in counts if count or (word == "free" and states)]
    pieces.append(("   queue paused" * any(server.document["paused"] for server in servers), RED))
    room = setting.columns - sum(width(text) for text, _ in pieces)
    return painted(style, *pieces, (f"{setting.clock} ".rjust(room) * (room > len(setting.clock) + 2), DIM))


def _question(deed: str, row: Row) -> str:
    subject = (
        f"job {row.job['id']} of {row.job['user']}"
        if isinstance(row, JobRow)
        else f"pid {row.process.pid} of {inert(row.process.owner)[:16]}"
    )
    if deed != "stop":
        return f"{deed.title()} {subject}{', which freezes it' * (deed == 'park')}? y yes, n no"
    if not isinstance(row, JobRow):
        return f"Signal {subject}? y TERM, i INT, 9 KILL, n no"
    tasks = f", with {row.job['tasks']} tasks that wait" * (row.job["id"] == row.job["sweep"])
    return f"Cancel {subject}{tasks}? y yes, n no"


def _footer(view: View, style: Style) -> list[str]:
    """A long message takes several lines, as it may end with a reason."""
    if view.asking and view.asking.row:
        return [painted(style, (inert(f" {_question(view.asking.deed, view.asking.row)}"), f"{BOLD};{RED}"))]
    if view.is_typing:
        return [painted(style, (inert(f" /{view.search}_"), YELLOW))]
    if view.message:
        lines = textwrap.wrap(inert(view.message), max((style.columns or 0) - 1, 2))
        return [painted(style, (f" {line}", YELLOW)) for line in lines]
    hints = [hint.partition(" ") for hint in (("q back", "↑↓ scroll") if view.page else _HINTS)]
    pieces: list[Cell] = [piece for key, _, deed in hints for piece in ((f"  {key}", BOLD), (f" {deed}", DIM))]
    return [painted(style, (pieces[0][0][1:], BOLD), *pieces[1:])]


def _facts(row: Row) -> dict[str, str]:
    if isinstance(row, JobRow):
        job = row.job
        return {
            "job": f"{job['id']} {job['name'] or ''}",
            "owner": f"{job['user']}, as {job['label']}, class {job['class']}",
            "state": f"waiting: {job['why']}" if is_in_line(job) else job["why"],
            "parking": note("It", job["id"], job["parking"], row.server.document["t"])[0] if job["parking"] else "",
            "refusal": f"It could not be parked: {job['refusal']}" if job["refusal"] else "",
            "limit": format_span(job["time_s"]) if job["time_s"] else "",
            "command": job["cmd"],
        }
    p = row.process
    return {
        "process": f"{p.pid} on GPU {row.place} of {row.server.name}, for {format_clock(p.uptime_s)}",
        "owner": f"{p.owner}{' (a guess)' * p.guess}: {p.evidence}",
        "runs as": f"{p.user} (uid {p.uid}), by {access_of(p) or p.access}",
        "GPU": f"{format_size(p.mem)}, load {figure(p.util, '%')}"
        + f", idle for {format_span(p.idle_s or 0)}" * bool(p.idle_s),
        "host": f"{format_size(p.host_mem)} RAM, CPU {figure(p.cpu_percent, '%')}",
        "command": p.cmd,
    }


def _wrapped(text: str, columns: int) -> list[str]:
    if text.isascii():
        return [text[first : first + columns] for first in range(0, len(text) or 1, columns)]
    lines, used = [""], 0
    for character in text:
        if (used := used + width(character)) > columns:
            lines, used = [*lines, ""], width(character)
        lines[-1] += character
    return lines


def _page(view: View, rows: list[Row], columns: int) -> list[str]:
    texts = _HELP.splitlines()
    if view.page == "row" and view.selected:
        position = view.position_in(rows)
        facts = _facts(view.selected if position is None else rows[position])
        texts = ["It has gone."] * (position is None) + [f"{name:<8} {fact}" for name, fact in facts.items() if fact]
        texts += view.more
    return [f" {line}" for text in texts for line in _wrapped(inert(text), max(columns - 1, 2))]


def draw(servers: list[Server], view: View, setting: Setting) -> Frame:
    style = Style(False, (setting.columns, lambda _: None))
    (processes, jobs), room = view.tables(servers), max(setting.height - 2, 1)
    wanted = room if view.page else min(sum(server.most_rows for server in servers) + _TITLE_LINES, room * 2 // 5)
    needed = 1 + sum(len(server.with_slices) + bool(server.trouble) for server in servers)
    lines = draw_cards(servers, room if needed < room else max(room - _LEAST_TABLE_LINES, 1), room - wanted, style)
    left, longest_scroll = room - len(lines), 0
    if view.page:
        page = _page(view, processes + jobs, setting.columns)
        longest_scroll = max(len(page) - left + 1, 0)
        page = [painted(style, (line, None)) for line in page[min(view.scroll, longest_scroll) :][:left]]
        lines += [style.paint("─" * setting.columns, DIM), *page]
    elif left > 0:
        lines += Tables(view, len(servers) > 1, setting.idle_after_s, style).draw(processes, jobs, left)
    footer = _footer(view, style)[:room] or [""]
    lines = [_title(servers, setting, style), *(lines + [""] * room)[: room + 1 - len(footer)], *footer]
    return Frame(lines[: setting.height], max(left - 3, 1), longest_scroll)
