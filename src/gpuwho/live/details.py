"""What `gpuwho -l` adds to a snapshot."""

import posix

from gpuwho._native import DeviceState
from gpuwho.live.model import Gpu
from gpuwho.procs.boot import TICKS_PER_S

_PAGE_SIZE = posix.sysconf("SC_PAGE_SIZE")


def add_details(gpus: list[Gpu], states: list[DeviceState]) -> None:
    for gpu, found in zip(gpus, states, strict=True):
        vars(gpu).update(found.gauges or {}, has_details=True)
        # If the card works and the driver names nobody, any of them may be the one.
        utils = {} if gpu.util and not found.activity else gpu.utils_from(found.activity)
        for process in dict.fromkeys([process for each in (gpu, *gpu.slices) for process in each.procs]):
            # A first look cannot tell how long ago a process used the CPU, but the collector has watched it.
            util = utils.get(process.pid, 0 if utils and process.idle_s is not None else None)
            process.has_details, process.util = True, None if util is None else round(util)
            process.idle_s = process.idle_s if util == 0 else None
            if load := process.record.load:
                process.cpu_s, process.host_mem = load[0] / TICKS_PER_S, load[1] * _PAGE_SIZE
                process.cpu_percent = process.record.cpu_percent
