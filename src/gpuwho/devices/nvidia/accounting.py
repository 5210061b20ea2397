"""The driver's accounting mode, and its records of finished processes."""

from collections.abc import Collection

import pynvml

from gpuwho.devices import Device
from gpuwho.devices.nvidia.errors import describe_code
from gpuwho.devices.nvidia.session import ask, reason_for
from gpuwho.devices.readings import AccountingMode, Finished

PERSISTENCE_ADVICE = (
    "run `nvidia-smi -pm 1` as root; to keep it after a reboot, run nvidia-persistenced without Ubuntu's "
    "--no-persistence-mode (`systemctl edit --full nvidia-persistenced`)"
)
_RECHECKED_EACH_READ = 16

# By device: the pids that it last listed, and their records, the least recently read first.
_known: dict[str, tuple[list[int], dict[int, Finished]]] = {}


def accounting_mode(device: Device, enable: bool = False) -> AccountingMode:
    enabled, code = ask(device, pynvml.nvmlDeviceGetAccountingMode)
    mig_modes, _ = ask(device, pynvml.nvmlDeviceGetMigMode)
    # Under MIG the mode may read as merely off, but it cannot be turned on.
    if not enabled and mig_modes and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        code = pynvml.NVML_ERROR_NOT_SUPPORTED
    if enable and not enabled and not code:
        _, code = ask(device, pynvml.nvmlDeviceSetAccountingMode, pynvml.NVML_FEATURE_ENABLED)
        enabled, _ = ask(device, pynvml.nvmlDeviceGetAccountingMode)
    buffer_size, _ = ask(device, pynvml.nvmlDeviceGetAccountingBufferSize)
    persistent, _ = ask(device, pynvml.nvmlDeviceGetPersistenceMode)
    failure, cause = (reason_for(code), describe_code(code)) if code else (None, "")
    return AccountingMode(bool(enabled), buffer_size, None if persistent is None else bool(persistent), failure, cause)


def read_finished(device: Device, running_pids: Collection[int]) -> list[Finished] | None:
    listed_before, known = _known.pop(device.key, ([], {}))
    if not ask(device, pynvml.nvmlDeviceGetAccountingMode)[0]:
        return None
    pids, code = ask(device, pynvml.nvmlDeviceGetAccountingPids)
    if code:
        return None
    # A reused pid's record can replace the old one and leave the list as it was, so a few are always read again.
    records = dict(list(known.items())[_RECHECKED_EACH_READ:]) if pids == listed_before else {}
    records |= {pid: record for pid in set(pids) - records.keys() if (record := _read_record(device, pid))}
    _known[device.key] = pids, {pid: record for pid, record in records.items() if pid not in running_pids}
    return [records[pid] for pid in dict.fromkeys(pids) if pid in records]


def _read_record(device: Device, pid: int) -> Finished | None:
    stats, code = ask(device, pynvml.nvmlDeviceGetAccountingStats, pid)
    if code or stats.isRunning or not 0 < stats.startTime < 1 << 53 or stats.time >= 1 << 40:
        return None
    start = stats.startTime / 1e6
    util = stats.gpuUtilization if stats.gpuUtilization <= 100 else None
    # The driver gives a peak of 0 when it does not know.
    return Finished(pid, start, start + stats.time / 1e3, util, stats.maxMemoryUsage or None)
