"""Asking the driver through the extension, and saying in words what went wrong."""

from gpuwho import _native
from gpuwho.errors import DriverError, DriverTimeout

_CAUSES = {
    _native.NOT_SUPPORTED: "not supported",
    _native.NO_PERMISSION: "permission denied",
    _native.INSUFFICIENT_SIZE: "the process list kept growing",
    _native.DRIVER_NOT_LOADED: "the driver is not loaded",
    _native.FUNCTION_NOT_FOUND: "this driver lacks the call",
    _native.GPU_IS_LOST: "the GPU is lost",
    _native.RESET_REQUIRED: "the GPU needs a reset",
    _native.BLOCKED_BY_SYSTEM: "blocked by the operating system",
    _native.VERSION_MISMATCH: "the library and the driver differ",
    _native.UNKNOWN_ERROR: "unknown error, the GPU may be lost",
}

_ADVICE = {
    _native.LIBRARY_NOT_FOUND: "cannot load the NVIDIA library ({detail}): install the NVIDIA driver, "
    "give this container the GPUs, or try `gpuwho demo`",
    _native.FUNCTION_NOT_FOUND: "libnvidia-ml.so.1 lacks {detail}: reinstall the NVIDIA driver",
    _native.DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded: load it with `modprobe nvidia`, or reboot",
    _native.VERSION_MISMATCH: "the NVIDIA library and the loaded driver are different versions (a mismatch "
    "follows a driver upgrade): reboot, or reload the nvidia kernel modules",
    _native.NO_PERMISSION: "the NVIDIA driver denied access: check the permissions of /dev/nvidia*",
    _native.FORKED_MID_CALL: "this process was forked during a driver call that hung, and cannot use the "
    "driver: start it with spawn or exec",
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


def read_cards(timeout_s: float, always_read_mps: bool) -> list[_native.Card]:
    try:
        return _native.read_cards(timeout_s, always_read_mps)
    except _native.DriverFailure as failure:
        raise driver_error(*failure.args) from None
    except TimeoutError:
        raise driver_timeout(timeout_s) from None
