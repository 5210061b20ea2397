"""Who is on the GPUs of a shared NVIDIA server, and when one frees up.

The names in `__all__` are the public API. Every submodule is internal.
"""

__version__ = "0.2.0"

__all__ = [
    "DriverError",
    "DriverTimeout",
    "Gpu",
    "GpuwhoError",
    "InputError",
    "JobWindow",
    "Lease",
    "Process",
    "Snapshot",
    "WaitTimeout",
    "job",
    "snapshot",
    "turn",
    "wait",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho.errors import DriverError, DriverTimeout, GpuwhoError, InputError, WaitTimeout
    from gpuwho.history.windows.api import JobWindow, job
    from gpuwho.live.api import snapshot, wait
    from gpuwho.live.model import Gpu, Lease, Process, Snapshot
    from gpuwho.queue.turn import turn
else:
    # Each name is imported on first use, because every command pays for what this file imports.
    _HOMES = {
        "gpuwho.errors": ("DriverError", "DriverTimeout", "GpuwhoError", "InputError", "WaitTimeout"),
        "gpuwho.live.model": ("Gpu", "Lease", "Process", "Snapshot"),
        "gpuwho.queue.turn": ("turn",),
        "gpuwho.history.windows.api": ("JobWindow", "job"),
        "gpuwho.live.api": ("snapshot", "wait"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(__import__(module, fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'gpuwho' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
