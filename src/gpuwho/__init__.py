"""Who is on the GPUs of a shared server, and when one frees up.

The names in `__all__` are the public API. Every submodule is internal.
"""

__version__ = "0.3.0"

__all__ = [
    "DriverError",
    "DriverTimeout",
    "Gpu",
    "GpuLease",
    "GpuwhoError",
    "InputError",
    "JobWindow",
    "Lease",
    "Parked",
    "Process",
    "Slice",
    "Snapshot",
    "WaitTimeout",
    "current_lease",
    "job",
    "lease",
    "snapshot",
    "turn",
    "wait",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho.errors import DriverError, DriverTimeout, GpuwhoError, InputError, WaitTimeout
    from gpuwho.history.windows.api import JobWindow, job
    from gpuwho.live.api import snapshot, wait
    from gpuwho.live.model import Gpu, Lease, Parked, Process, Slice, Snapshot
    from gpuwho.queue.lease import GpuLease, current_lease, lease
    from gpuwho.queue.turns.api import turn
else:
    # Each name is imported on first use, because every command pays for what this file imports.
    _HOMES = {
        "gpuwho.errors": ("DriverError", "DriverTimeout", "GpuwhoError", "InputError", "WaitTimeout"),
        "gpuwho.live.model": ("Gpu", "Lease", "Parked", "Process", "Slice", "Snapshot"),
        "gpuwho.queue.lease": ("GpuLease", "current_lease", "lease"),
        "gpuwho.queue.turns.api": ("turn",),
        "gpuwho.history.windows.api": ("JobWindow", "job"),
        "gpuwho.live.api": ("snapshot", "wait"),
    }

    def _forget_unfinished_imports() -> None:
        """After a fork: a module that another thread was importing is half made, and locked for ever."""
        import _thread
        import sys

        locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
        for name, reference in list(locks.items()):
            if getattr(reference(), "owner", None) not in (None, _thread.get_ident()):
                del locks[name]
                if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                    del sys.modules[name]

    __import__("posix").register_at_fork(after_in_child=_forget_unfinished_imports)

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(__import__(module, fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'gpuwho' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
