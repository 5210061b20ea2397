"""How hard each process worked, from the driver's samples. This needs neither root nor accounting mode."""

import time

import pynvml

from gpuwho import _native
from gpuwho.devices.nvidia.session import ask
from gpuwho.live.model import Gpu

# The driver samples about five times a second: a shorter look back could find nothing, and call a busy job idle.
_SHORTEST_LOOK_BACK_S = 1.0


def read_activity(gpu: Gpu, look_back_s: float) -> dict[int, float]:
    """Percent utilization by pid, for those of the GPU's processes of which it is known. Call `within` a deadline."""
    pids = {process.pid for process in gpu.procs + gpu.ignored}
    if not pids or gpu.mig:
        return {}
    since_us = int((time.time() - max(look_back_s, _SHORTEST_LOOK_BACK_S)) * 1e6)
    samples, code = ask(gpu.index, pynvml.nvmlDeviceGetProcessUtilization, since_us)
    if code not in (0, _native.NOT_FOUND):
        return {}
    readings: dict[int, list[int]] = {}
    for sample in samples or ():
        if sample.smUtil <= 100:
            readings.setdefault(sample.pid, []).append(sample.smUtil)
    means = {pid: sum(values) / len(values) for pid, values in readings.items()}
    # A process that did no work has no sample. But neither has an MPS client: its work is put down to the server.
    if any(process.record.is_mps_server for process in gpu.ignored):
        return {pid: mean for pid, mean in means.items() if mean}
    return dict.fromkeys(pids, 0.0) | means
