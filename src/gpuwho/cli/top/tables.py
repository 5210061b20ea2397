"""Drawing the processes and the queue."""

from gpuwho.cli.render.columns import Cell, cells, heading_row, lay_out, painted
from gpuwho.cli.render.parking import step_of
from gpuwho.cli.render.snapshot import access_of, idle_mark, load_cells
from gpuwho.cli.render.status import gpus_of, is_in_line, needs_of, waits_for
from gpuwho.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, REVERSE, YELLOW, Style
from gpuwho.cli.top.rows import JobRow, ProcessRow, Row
from gpuwho.cli.top.view import View
from gpuwho.live.hosts.reply import Document
from gpuwho.text import cut, inert, width
from gpuwho.units import format_clock, format_size, format_span

_PROCESS_HEADINGS = "host|>GPU|owner|>pid|>memory|>load|>CPU|>RAM|>time|||command"
_JOB_HEADINGS = "host|>#|id|owner|name|state|GPUs|>time|command"
# Below this, the columns that matter least give their room to the command.
_WIDE_COLUMNS = 110


def _name(text: str, style: Style) -> str:
    return cut(inert(text), (style.columns or 0) // 8)


def _process_cells(row: ProcessRow, idle_after_s: float, style: Style) -> list[Cell]:
    process, is_wide = row.process, (style.columns or 0) >= _WIDE_COLUMNS
    age = (format_clock if is_wide else format_span)(process.uptime_s) if process.start else "-"
    idle, idle_color = idle_mark(process, idle_after_s)
    moving = "".join([step_of(each.to_dict()) for each in row.gpu.parked if each.pid == process.pid][:1])
    return [
        (row.place, BOLD),
        (_name(process.owner, style) + "?" * process.guess, CYAN),
        (str(process.pid), DIM),
        (format_size(process.mem), None),
        *load_cells(process),
        (age, None),
        (moving or ("idle" if idle and not is_wide else idle), idle_color),
        (access_of(process) * is_wide, DIM),
        (process.cmd, None),
    ]


def _state(job: Document) -> Cell:
    if not (parking := job["parking"]):
        return (f"waits: {waits_for(job)}", YELLOW) if is_in_line(job) else ("running", GREEN)
    is_in_trouble = parking["trouble"] or not parking["attended"]
    return step_of(parking) + ", in line" * is_in_line(job), RED if is_in_trouble else YELLOW


def _job_cells(row: JobRow, style: Style) -> list[Cell]:
    job, has_gpus = row.job, row.job["state"] != "waiting"
    parked_s = job["parking"] and max(row.server.document["t"] - job["parking"]["since"], 0)
    name = job["name"] or ("" if job["label"] == job["user"] else job["label"])
    return [
        (str(job["place"] or ""), BOLD),
        (job["id"], DIM),
        (_name(job["user"], style), CYAN),
        (_name(name, style) + f" x{job['tasks']}" * (job["tasks"] > 1), None),
        _state(job),
        (gpus_of(job, 8) if has_gpus else needs_of(job), None),
        (format_span(parked_s if job["parking"] else job["held_s"] if has_gpus else job["waited_s"] or 0), None),
        (job["cmd"], None),
    ]


class Tables:
    def __init__(self, view: View, has_hosts: bool, idle_after_s: float, style: Style) -> None:
        self._view, self._has_hosts, self._idle_after_s, self._style = view, has_hosts, idle_after_s, style

    def _cells(self, row: Row) -> list[Cell]:
        style = self._style
        own = _job_cells(row, style) if isinstance(row, JobRow) else _process_cells(row, self._idle_after_s, style)
        found = [(_name(row.server.name, style) * self._has_hosts, BOLD), *own]
        return [(text, DIM) for text, _ in found] if row.server.trouble else found

    def _table(self, title: str, headings: str, rows: list[Row], height: int) -> list[str]:
        style, view, room = self._style, self._view, max(height - 2, 0)
        position = view.position_in(rows)
        first = min(max((position or 0) - room // 2, 0), max(len(rows) - room, 0))
        shown = list(map(self._cells, rows[first : first + room]))
        part = f" {first + 1}-{first + len(shown)} of {len(rows)} " if 0 < len(shown) < len(rows) else ""
        rule = "─" * ((style.columns or 0) - width(title) - len(part) - 6)
        lines = [painted(style, ("── ", DIM), (title, BOLD), (f" {rule}", DIM), (part, YELLOW), ("──", DIM))]
        if not shown:
            return lines[:height]
        heading, alignment = heading_row(headings, shown)
        if view.order != "GPU" or view.is_reversed:
            mark = "▲" if view.is_reversed else "▼"
            heading = [(text + mark * (text == view.order), color) for text, color in heading]
        if position is not None:
            shown[position - first] = cells(*[text for text, _ in shown[position - first]])
        lines += lay_out([heading, *shown], alignment, style, " ")
        if position is not None:
            line = lines[2 + position - first][1:]
            lines[2 + position - first] = style.paint(
                f">{line}" + " " * ((style.columns or 0) - width(line) - 1), REVERSE
            )
        return lines

    def draw(self, processes: list[Row], jobs: list[Row], height: int) -> list[str]:
        """Each table gets half of the height, or what the other leaves."""
        view, for_processes, for_jobs = self._view, len(processes) + 1 + bool(processes), len(jobs) + 2 * bool(jobs)
        for_jobs = min(for_jobs, max(height // 2, height - for_processes))
        # Half of so little holds no row, so the table with the selection gets all but the other's title.
        if jobs and height < 6:
            for_jobs = height - 1 if view.position_in(jobs) is not None or not processes else min(1, height - 1)
        filters = ", only mine" * view.only_mine + f", with {inert(view.search)}" * bool(view.search)
        count = [row.job["state"] for row in jobs if isinstance(row, JobRow)].count
        parked = f", {count('parked')} parked" * bool(count("parked"))
        lines = self._table(f"Processes: {len(processes)}{filters}", _PROCESS_HEADINGS, processes, height - for_jobs)
        title = f"Queue: {count('running')} running, {count('waiting')} waiting{parked}{filters}"
        return lines + (self._table(title, _JOB_HEADINGS, jobs, for_jobs) if for_jobs > 0 else [])
