"""Whether a GPU is free, busy or unknown, and why."""

from __future__ import annotations

from gpuwho import _native
from gpuwho.devices.nvidia.errors import describe_code
from gpuwho.units import MIB, format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho.live.model import Gpu, State

# The older memory call counts the driver's reservation as used: 480 MiB on an idle H100.
_RESERVATION_ALLOWANCE = 512 * MIB


def judge(gpu: Gpu, card: _native.Card, unattributed_limit_bytes: int) -> tuple[State, str]:
    if card.failure:
        return "unknown", f"cannot be read: {describe_code(card.failure)}"
    if gpu.procs:
        return "busy", "1 process" if len(gpu.procs) == 1 else f"{len(gpu.procs)} processes"
    if gpu.mig:
        return "unknown", "MIG is on, so the whole card is never free"
    if gpu.mem_unattributed is None:
        return _judge_without_memory(gpu, card)
    if gpu.mem_reserved is None:
        unattributed_limit_bytes += _RESERVATION_ALLOWANCE
    if gpu.mem_unattributed >= unattributed_limit_bytes:
        return "unknown", f"{format_size(gpu.mem_unattributed)} in use but unattributed: no listed process holds it"
    return "free", "only ignored processes" if gpu.ignored else "no processes"


def _judge_without_memory(gpu: Gpu, card: _native.Card) -> tuple[State, str]:
    # A unified-memory GPU never reports memory. Its utilization is the only other sign of a hidden process.
    if card.memory_failure != _native.NOT_SUPPORTED:
        cause = describe_code(card.memory_failure) if card.memory_failure else "the driver gave no figure"
        return "unknown", f"its memory cannot be read: {cause}"
    if gpu.util is None:
        return "unknown", "reports neither its memory nor its utilization"
    if gpu.util and not gpu.ignored and not card.graphics:
        return "unknown", f"{gpu.util}% active, but no process is listed"
    return "free", "no processes; this GPU does not report its memory"
