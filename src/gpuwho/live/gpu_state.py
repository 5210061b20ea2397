"""Whether a GPU is free, busy or unknown, and why."""

from gpuwho.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho._native import DeviceState
    from gpuwho.live.model import Gpu, State

# How `Gpu.drained` begins when the drains cannot be read. Otherwise it begins with "by".
PRECAUTION = "as a precaution"


def why_withheld(gpu: "Gpu") -> str:
    """Why the card is not to be used, whoever is or is not on it. Empty if nothing is against it."""
    causes = [gpu.failing and f"failing: {gpu.failing}", gpu.drained and f"drained {gpu.drained}"]
    return "; ".join(filter(None, causes))


def withhold(gpu: "Gpu") -> None:
    """A failing or drained card is never free."""
    if gpu.state == "free":
        is_unknown = gpu.failing or (gpu.drained or "").startswith(PRECAUTION)
        gpu.state, gpu.reason = "unknown" if is_unknown else "busy", why_withheld(gpu)


def judge(gpu: "Gpu", found: "DeviceState", unattributed_limit_bytes: int, proc_root: str) -> "tuple[State, str]":
    if found.failure:
        return "unknown", f"cannot be read: {found.failure}"
    if gpu.procs:
        return "busy", "1 process" if len(gpu.procs) == 1 else f"{len(gpu.procs)} processes"
    if found.doubt:
        return "unknown", found.doubt
    if found.unattributed is not None and found.unattributed < unattributed_limit_bytes + found.allowance:
        return "free", "only ignored processes" if gpu.ignored else "no processes"

    # Where memory is not reported, or outlasts its process, utilization is the only other sign of a hidden process.
    is_idle = gpu.util == 0 or (gpu.util is not None and (gpu.ignored or found.has_graphics))
    if found.unattributed is None:
        if is_idle:
            return "free", "no processes; this GPU does not report its memory"
        if gpu.util is None:
            return "unknown", "reports neither its memory nor its utilization"
        return "unknown", f"{gpu.util}% active, but no process is listed"
    size = format_size(found.unattributed)
    if not found.keeps_pages:
        return "unknown", f"{size} in use but unattributed: no listed process holds it"
    from gpuwho.procs.host import sees_every_pid

    if is_idle and sees_every_pid(proc_root):
        return "free", f"no processes; the system keeps {size} of earlier ones' pages"
    return "unknown", f"{size} in use but unattributed: if earlier processes left it, raise snapshot.unattributed_limit"
