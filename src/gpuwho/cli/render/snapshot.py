"""A snapshot as text."""

from gpuwho.cli.render.columns import Cell, cells, lay_out, wrapped_note
from gpuwho.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Style
from gpuwho.live.gpu_state import why_withheld
from gpuwho.live.model import Gpu, Process, Slice, Snapshot, short_name, with_slices
from gpuwho.procs.owners.cgroups import is_container_id
from gpuwho.settings import Settings
from gpuwho.text import cut, inert
from gpuwho.units import GIB, format_clock, format_size, format_span

STATE_COLORS = {"free": GREEN, "busy": YELLOW, "unknown": RED}
# On a narrow terminal the GPU's name is shortened, so that its state stays visible.
_HEADING_BESIDE_NAME = len("GPU 0    10.0/80.0 GiB  100%  unknown")
_WARM_C, _HOT_C = 75, 85


def figure(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:.0f}{unit}"


def _gib(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else f"{size_bytes / GIB:.1f}"


def _leases(gpu: Gpu) -> str:
    labels = [lease.user + f" ({lease.label})" * (lease.label != lease.user) for lease in gpu.leases]
    return f"leased to {', '.join(labels)}" if labels else ""


def name_of(gpu: Gpu) -> str:
    return f"  {gpu.profile or 'slice'}" if isinstance(gpu, Slice) else short_name(gpu.name)


def free_slices(gpu: Gpu) -> str:
    free, count = sum([each.state == "free" for each in gpu.slices]), len(gpu.slices)
    return f"{free} of {count} {'named ' * gpu.has_other_slices}slice{'s' * (count > 1)} free" if count else ""


def _heading(gpu: Gpu, columns: int | None) -> list[Cell]:
    nearly_full = gpu.mem_used is not None and gpu.mem_total and gpu.mem_used > 0.9 * gpu.mem_total
    return [
        (f"GPU {gpu.label}", BOLD),
        (cut(inert(name_of(gpu)), columns and max(columns - _HEADING_BESIDE_NAME, 0)), None),
        (f"{_gib(gpu.mem_used)}/{_gib(gpu.mem_total)} GiB", RED if nearly_full else None),
        (f"{figure(gpu.util, '%'):>4}", None if gpu.util else DIM),
        ("MIG", None) if gpu.slices else (gpu.state, STATE_COLORS[gpu.state]),
        (free_slices(gpu) or ("MIG" if gpu.mig and not isinstance(gpu, Slice) else _leases(gpu)), None),
    ]


def temperature(gpu: Gpu) -> Cell:
    celsius = gpu.temperature_c or 0
    is_hot = celsius >= _HOT_C or "thermal" in (gpu.throttled or ())
    return figure(gpu.temperature_c, "°C"), RED if is_hot else YELLOW if celsius >= _WARM_C else None


def throttling(gpu: Gpu) -> Cell:
    """Hard work reaches the power limit, so that alone is no alarm."""
    reasons = ", ".join(gpu.throttled or ()).replace("_", " ")
    return f"throttled: {reasons}" * bool(reasons), YELLOW if reasons == "power" else RED


def _gauges(gpu: Gpu) -> list[Cell]:
    return [
        temperature(gpu),
        (f"{figure(gpu.power_w)}/{figure(gpu.power_limit_w)} W", None),
        (f"{figure(gpu.sm_clock_mhz)} MHz", DIM),
        (f"memory {figure(gpu.mem_clock_mhz)} MHz", DIM),
        ("" if gpu.fan_percent is None else f"fan {gpu.fan_percent}%", DIM),
        throttling(gpu),
    ]


def idle_mark(process: Process, idle_after_s: float) -> Cell:
    is_idle = process.idle_s is not None and process.idle_s >= idle_after_s
    return f"idle {format_span(process.idle_s or 0).replace('.0', '')}" * is_idle, YELLOW


def load_cells(process: Process) -> list[Cell]:
    util = figure(process.util, "%"), None if process.util else DIM
    return [util, *cells(figure(process.cpu_percent, "%"), format_size(process.host_mem))]


def access_of(process: Process) -> str:
    """The process's access path, unless that is a plain shell or service."""
    if process.container:
        return f"container:{process.container[: 12 if is_container_id(process.container) else 64]}"
    if process.job:
        return f"slurm:{process.job}"
    return process.access if process.access in ("slurm", "jupyter") else ""


def _process_row(process: Process, idle_after_s: float, is_long: bool) -> list[Cell]:
    return [
        (process.owner + "?" * process.guess, CYAN),
        (str(process.pid), DIM),
        (format_size(process.mem), None),
        *(load_cells(process) if is_long else ()),
        (format_clock(process.uptime_s) if process.start else "-", None),
        idle_mark(process, idle_after_s),
        (access_of(process), DIM),
        (process.cmd, None),
    ]


def _remark(gpu: Gpu, unattributed_limit_bytes: int) -> Cell | None:
    if gpu.slices:
        return None if gpu.listed else (f"({gpu.reason})", RED)
    if gpu.state == "free":
        return None if isinstance(gpu, Slice) or gpu.parked else ("(idle)", DIM)
    is_empty_but_taken = gpu.kept_for or (gpu.slurm_jobs and not gpu.procs)
    if is_empty_but_taken or (gpu.state == "unknown" and gpu.reason != why_withheld(gpu)):
        return f"({gpu.reason})", STATE_COLORS[gpu.state]
    if (gpu.mem_unattributed or 0) >= unattributed_limit_bytes:
        return f"({format_size(gpu.mem_unattributed)} unattributed)", YELLOW
    return None


def _process_lines(gpus: list[Gpu], style: Style, idle_after_s: float, is_long: bool) -> list[str]:
    """With details, the first line has the columns' names."""
    rows = [_process_row(process, idle_after_s, is_long) for gpu in gpus if not gpu.slices for process in gpu.procs]
    if not is_long:
        return lay_out(rows, "<>>><<$", style, indent="  ")
    names = cells("owner", "pid", "memory", "GPU", "CPU", "RAM", "time", "", "", "command", color=DIM)
    return lay_out([names, *rows], "<>>>>>><<$", style, indent="  ")


def _parked_lines(gpu: Gpu, now: int, style: Style) -> list[str]:
    """One that is moving is listed by the driver too, and so has its row already."""
    from gpuwho.cli.render.parking import note

    lines, listed = [], {process.pid for process in gpu.procs}
    for each in gpu.parked:
        row: list[Cell] = [(each.user, CYAN), (str(each.pid), DIM), (each.step, YELLOW), (each.cmd, None)]
        lines += lay_out([row] * (each.pid not in listed), "<><$", style, indent="  ")
        lines += wrapped_note(note(f"pid {each.pid}", each.id, each.to_dict(), now), style)
    return lines


def render(snapshot: Snapshot, style: Style, settings: Settings) -> list[str]:
    """What belongs to a card is indented. A partitioned card's processes are under its slices."""
    if not (gpus := with_slices(snapshot.gpus)):
        return ["(the driver lists no GPUs)"]
    is_long = any(process.has_details for gpu in gpus for process in gpu.procs)
    columns = style.columns and style.columns - len(":0") * (len(gpus) > len(snapshot.gpus))
    headings = lay_out([_heading(gpu, columns) for gpu in gpus], "<<>><<", style)
    gauges = iter(lay_out([_gauges(gpu) for gpu in gpus if gpu.has_details], ">>>><<", style, indent="  "))
    process_lines = iter(_process_lines(gpus, style, settings.idle_after_s, is_long))
    names, lines = [next(process_lines)] if is_long else [], []
    cards_withheld = ""
    for gpu, heading in zip(gpus, headings, strict=True):
        lines += [heading, next(gauges)] if gpu.has_details else [heading]
        if gpu.procs and not gpu.slices:
            lines, names = lines + names + [next(process_lines) for _ in gpu.procs], []
        remarks = [_remark(gpu, settings.unattributed_limit_bytes)]
        if gpu.filtered_out and not gpu.slices:
            remarks.append((f"({gpu.filtered_out} other process{'es' * (gpu.filtered_out > 1)})", DIM))
        withheld = why_withheld(gpu)
        if not isinstance(gpu, Slice):
            cards_withheld = withheld
        if withheld and not (isinstance(gpu, Slice) and withheld == cards_withheld):
            remarks.append((f"({withheld})", RED if gpu.failing else YELLOW))
        lines += lay_out([[remark] for remark in remarks if remark], "<", style, indent="  ")
        lines += _parked_lines(gpu, snapshot.t, style) if gpu.parked else []
    if snapshot.waiting:
        jobs = "1 job is" if snapshot.waiting == 1 else f"{snapshot.waiting} jobs are"
        lines += lay_out([[(f"{jobs} waiting: see `gpuwho status`", YELLOW)]], "<", style)
    return lines
