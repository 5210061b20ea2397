"""The driver's error codes and XIDs, in words."""

from gpuwho.errors import DriverError, DriverTimeout

# By nvmlReturn_t; -1 is the extension's own.
_CAUSES = {
    3: "not supported",
    4: "permission denied",
    7: "the process list kept growing",
    9: "the driver is not loaded",
    13: "this driver lacks the call",
    15: "the GPU is lost",
    16: "the GPU needs a reset",
    17: "blocked by the operating system",
    18: "the library and the driver differ",
    999: "unknown error, the GPU may be lost",
}
_ADVICE = {
    12: "cannot load the NVIDIA library ({detail}): install the NVIDIA driver, "
    "give this container the GPUs, or try `gpuwho demo`",
    13: "libnvidia-ml.so.1 lacks {detail}: reinstall the NVIDIA driver",
    9: "the NVIDIA driver is not loaded: load it with `modprobe nvidia`, or reboot",
    18: "the NVIDIA library and the loaded driver are different versions (a mismatch "
    "follows a driver upgrade): reboot, or reload the nvidia kernel modules",
    4: "the NVIDIA driver denied access: check the permissions of /dev/nvidia*",
    -1: "this process was forked during a driver call that hung, and cannot use the "
    "driver: start it with spawn or exec",
}
FATAL_XIDS = {
    48: "an uncorrectable memory error",
    62: "an internal controller halted",
    64: "bad memory could not be taken out of use",
    74: "an NVLink error",
    79: "the card fell off the bus",
    95: "a memory error that was not contained",
    119: "its firmware did not answer",
    120: "a firmware error",
}
OTHER_XIDS = {
    13: "an exception in a kernel, usually the program's",
    31: "a bad memory access, usually the program's",
    43: "a program's fault stopped its work",
    45: "work was aborted, as when a program is killed",
    63: "bad memory was taken out of use",
    94: "a memory error that was contained",
}


def describe_code(code: int) -> str:
    return f"{_CAUSES.get(code, 'driver error')} (NVML code {code})"


def driver_error(code: int, detail: str | None = None) -> DriverError:
    advice = _ADVICE.get(code)
    if advice:
        return DriverError(advice.format(detail=detail or "a call that we need"))
    return DriverError(f"the NVIDIA driver failed: {describe_code(code)}; see `dmesg` and `nvidia-smi`")


def driver_timeout(waited_s: float) -> DriverTimeout:
    return DriverTimeout(f"the NVIDIA driver did not answer within {waited_s:.3g} s: see `dmesg` and `nvidia-smi`")
