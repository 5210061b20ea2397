"""The driver's accounting mode, and its records of finished processes. Call these `within` a deadline."""

from collections import Counter
from typing import NamedTuple

import pynvml

from gpuwho.devices.nvidia.session import ask
from gpuwho.live.model import Gpu


class Mode(NamedTuple):
    enabled: bool
    buffer_size: int | None
    persistent: bool | None
    failure: int
    """The driver's code, if the mode could not be read or set."""


def read_mode(index: int, enable: bool = False) -> Mode:
    enabled, code = ask(index, pynvml.nvmlDeviceGetAccountingMode)
    if enable and not enabled and not code:
        _, code = ask(index, pynvml.nvmlDeviceSetAccountingMode, pynvml.NVML_FEATURE_ENABLED)
        enabled, _ = ask(index, pynvml.nvmlDeviceGetAccountingMode)
    buffer_size, _ = ask(index, pynvml.nvmlDeviceGetAccountingBufferSize)
    persistent, _ = ask(index, pynvml.nvmlDeviceGetPersistenceMode)
    return Mode(bool(enabled), buffer_size, None if persistent is None else bool(persistent), code)


class Finished(NamedTuple):
    pid: int
    start: float
    """Epoch seconds of opening the GPU, which is often long after the process began."""
    end: float
    util: int | None
    max_mem_bytes: int | None


class RecordReader:
    """Asks for a finished process's record once, not for all 128 of them at every tick."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, str | None], dict[tuple[int, int], Finished]] = {}

    def read(self, gpu: Gpu) -> list[Finished] | None:
        """None: accounting is off, or its records cannot be read."""
        known = self._known.pop((gpu.index, gpu.uuid), {})
        if not ask(gpu.index, pynvml.nvmlDeviceGetAccountingMode)[0]:
            return None
        pids, code = ask(gpu.index, pynvml.nvmlDeviceGetAccountingPids)
        if code:
            return None
        live = {process.pid for process in gpu.procs + gpu.ignored}
        # A reused pid is listed once more than before, so its count is part of the key.
        records = {
            (pid, count): record
            for pid, count in Counter(pids).items()
            if (record := known.get((pid, count)) or self._read_one(gpu.index, pid))
        }
        self._known[gpu.index, gpu.uuid] = {key: record for key, record in records.items() if record.pid not in live}
        return list(records.values())

    @staticmethod
    def _read_one(index: int, pid: int) -> Finished | None:
        stats, code = ask(index, pynvml.nvmlDeviceGetAccountingStats, pid)
        if code or stats.isRunning or not 0 < stats.startTime < 1 << 53 or stats.time >= 1 << 40:
            return None
        start = stats.startTime / 1e6
        util = stats.gpuUtilization if stats.gpuUtilization <= 100 else None
        # A peak of 0 is the driver's way of not knowing.
        return Finished(pid, start, start + stats.time / 1e3, util, stats.maxMemoryUsage or None)
