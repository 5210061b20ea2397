"""A snapshot as text."""

from gpuwho.cli.render.columns import Cell, lay_out
from gpuwho.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Style
from gpuwho.live.gpu_state import why_withheld
from gpuwho.live.model import Gpu, Process, Snapshot, short_name
from gpuwho.procs.owners.cgroups import is_container_id
from gpuwho.text import cut, inert
from gpuwho.units import GIB, format_clock, format_size

_STATE_COLORS = {"free": GREEN, "busy": YELLOW, "unknown": RED}
# On a narrow terminal the GPU's name is shortened, so that its state stays visible.
_HEADING_BESIDE_NAME = len("GPU 0    10.0/80.0 GiB  100%  unknown")


def _gib(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else f"{size_bytes / GIB:.1f}"


def _leases(gpu: Gpu) -> str:
    labels = [lease.user + f" ({lease.label})" * (lease.label != lease.user) for lease in gpu.leases]
    return f"leased to {', '.join(labels)}" if labels else ""


def _heading(gpu: Gpu, columns: int | None) -> list[Cell]:
    nearly_full = gpu.mem_used is not None and gpu.mem_total and gpu.mem_used > 0.9 * gpu.mem_total
    return [
        (f"GPU {gpu.index}", BOLD),
        (cut(inert(short_name(gpu.name)), columns and max(columns - _HEADING_BESIDE_NAME, 0)), None),
        (f"{_gib(gpu.mem_used)}/{_gib(gpu.mem_total)} GiB", RED if nearly_full else None),
        (f"{'-' if gpu.util is None else f'{gpu.util}%':>4}", None if gpu.util else DIM),
        (gpu.state, _STATE_COLORS[gpu.state]),
        ("MIG" if gpu.mig else _leases(gpu), None),
    ]


def _access(process: Process) -> str:
    """The process's access path, unless that is a plain shell or service."""
    if process.container:
        return f"container:{process.container[: 12 if is_container_id(process.container) else 64]}"
    if process.job:
        return f"slurm:{process.job}"
    return process.access if process.access in ("slurm", "jupyter") else ""


def _process_row(process: Process) -> list[Cell]:
    return [
        (process.owner + "?" * process.guess, CYAN),
        (str(process.pid), DIM),
        (format_size(process.mem), None),
        (format_clock(process.uptime_s) if process.start else "-", None),
        (" ".join(filter(None, ["MIG" * process.mig, _access(process)])), DIM),
        (process.cmd, None),
    ]


def _remark(gpu: Gpu, unattributed_limit_bytes: int) -> Cell | None:
    if gpu.state == "free":
        return "(idle)", DIM
    if gpu.kept_for or (gpu.state == "unknown" and gpu.reason != why_withheld(gpu)):
        return f"({gpu.reason})", _STATE_COLORS[gpu.state]
    if (gpu.mem_unattributed or 0) >= unattributed_limit_bytes:
        return f"({format_size(gpu.mem_unattributed)} unattributed)", YELLOW
    return None


def render(snapshot: Snapshot, style: Style, unattributed_limit_bytes: int) -> list[str]:
    if not snapshot.gpus:
        return ["(the driver lists no GPUs)"]
    headings = lay_out([_heading(gpu, style.columns) for gpu in snapshot.gpus], "<<>><<", style)
    rows = [_process_row(process) for gpu in snapshot.gpus for process in gpu.procs]
    process_lines = iter(lay_out(rows, "<>>><<", style, indent="  "))
    lines = []
    for gpu, heading in zip(snapshot.gpus, headings, strict=True):
        lines += [heading, *[next(process_lines) for _ in gpu.procs]]
        if remark := _remark(gpu, unattributed_limit_bytes):
            lines += lay_out([[remark]], "<", style, indent="  ")
        if withheld := why_withheld(gpu):
            lines += lay_out([[(f"({withheld})", RED if gpu.failing else YELLOW)]], "<", style, indent="  ")
    return lines
