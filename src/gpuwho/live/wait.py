"""Waiting for GPUs to become free."""

from collections.abc import Callable
from time import monotonic

from gpuwho.devices import Device
from gpuwho.errors import DriverError, DriverTimeout, WaitTimeout
from gpuwho.live.gpu_state import why_withheld
from gpuwho.live.model import Gpu
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.exits import ExitWatch
from gpuwho.units import format_size

# However little time is left, a healthy driver gets long enough for one answer.
_SHORTEST_LOOK_S = 0.2


class Wish:
    """The condition that `wait` waits for."""

    def __init__(self, names: list[int | str] | None, any_one: bool, mem_free_bytes: int | None) -> None:
        self.names, self.any_one, self.mem_free_bytes = names, any_one, mem_free_bytes
        self._devices: list[Device] = []

    def look(self, snapshotter: Snapshotter, timeout_s: float) -> list[Gpu]:
        """The selected GPUs. Names become devices at the first look, as indices shift when a card drops out."""
        if not self._devices:
            gpus = snapshotter.snapshot(self.names, timeout_s).gpus
            self._devices = [gpu.device for gpu in gpus] if self.names else []
            return gpus
        gpus = [g for g in snapshotter.snapshot(None, timeout_s).gpus if any(map(g.device.is_same, self._devices))]
        if len(gpus) < (1 if self.any_one else len(self._devices)):
            raise DriverError("the driver no longer lists a selected GPU")
        return gpus

    def obstacle(self, gpu: Gpu) -> str | None:
        """Why this GPU will not do yet."""
        if withheld := why_withheld(gpu):
            return f"GPU {gpu.index} is {withheld}"
        if gpu.state != "free":
            return f"GPU {gpu.index} is {gpu.state} ({gpu.reason})"
        if not self.mem_free_bytes:
            return None
        if gpu.mem_available is None:
            return f"GPU {gpu.index} does not report its free memory"
        if gpu.mem_available < self.mem_free_bytes:
            return f"GPU {gpu.index} has only {format_size(gpu.mem_free)} of {format_size(self.mem_free_bytes)} free"
        return None

    def granted_by(self, gpus: list[Gpu]) -> list[Gpu]:
        """The GPUs that will do, if they are enough."""
        free = [gpu for gpu in gpus if self.obstacle(gpu) is None]
        return free if self.any_one or len(free) == len(gpus) else []

    def lasting_obstacle(self, gpus: list[Gpu]) -> str | None:
        """An obstacle that no job's exit will remove, so the user is warned of it."""
        wanted = self.mem_free_bytes or 0
        stuck = [gpu for gpu in gpus if gpu.mig or not gpu.listed or why_withheld(gpu) or (gpu.mem_total or 0) < wanted]
        if not stuck or (self.any_one and len(stuck) < len(gpus)):
            return None
        gpu = stuck[0]
        if gpu.mem_total and gpu.mem_total < wanted:
            return f"GPU {gpu.index} has {format_size(gpu.mem_total)} in all, less than the {format_size(wanted)} asked"
        return self.obstacle(gpu)


def wait_until_free(
    snapshotter: Snapshotter,
    wish: Wish,
    interval_s: float,
    timeout_s: float | None,
    warn: Callable[[str], None] | None = None,
) -> list[Gpu]:
    """The free GPUs, once there are enough. A driver that fails after its first answer is waited for too."""
    deadline = monotonic() + (timeout_s or float("inf"))
    exits = ExitWatch(snapshotter.proc_root)
    gpus: list[Gpu] = []
    warned = None
    try:
        while True:
            patience_s = min(snapshotter.patience_s(), max(deadline - monotonic(), _SHORTEST_LOOK_S))
            try:
                gpus = wish.look(snapshotter, patience_s)
            except DriverError as error:
                if not gpus and not (isinstance(error, DriverTimeout) and monotonic() >= deadline):
                    raise
                trouble: str | None = str(error)
                obstacles = [str(error)]
            else:
                if not gpus:
                    raise DriverError("the driver lists no GPUs, so there is nothing to wait for")
                if free := wish.granted_by(gpus):
                    return free
                trouble = wish.lasting_obstacle(gpus)
                obstacles = [obstacle for gpu in gpus if (obstacle := wish.obstacle(gpu))]
                exits.follow([[process.record for process in gpu.procs + gpu.ignored] for gpu in gpus])

            if monotonic() >= deadline:
                more = f", and {len(obstacles) - 1} more" if len(obstacles) > 1 else ""
                raise WaitTimeout(f"timed out after {timeout_s:g} s: {obstacles[0]}{more}")
            if warn and trouble and trouble != warned:
                warn(f"{trouble}; still waiting")
            warned = trouble
            exits.sleep(min(interval_s, deadline - monotonic()))
    finally:
        exits.close()
