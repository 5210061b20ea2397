"""The driver's rarer calls, through NVIDIA's own binding, on the session that the extension opened."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from gpuwho.background import BackgroundCall
from gpuwho.devices.nvidia.errors import driver_timeout

Result = TypeVar("Result")

_hung: BackgroundCall | None = None


def within(timeout_s: float, function: Callable[[], Result]) -> Result:
    """Run calls of the binding under a deadline. Take a snapshot first: that starts the driver."""
    global _hung
    # Not nvmlInit(): a second session would keep the extension from starting a reloaded driver afresh.
    pynvml.nvmlLib = pynvml.nvmlLib or ctypes.CDLL("libnvidia-ml.so.1")
    # While one call hangs, more would only pile up behind it.
    if _hung and not _hung.wait(0):
        raise driver_timeout(timeout_s)
    results = []
    _hung, call = None, BackgroundCall(lambda: results.append(function()))
    if not call.wait(timeout_s):
        _hung = call
        raise driver_timeout(timeout_s)
    return results[0]


def ask(index: int, function: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    """The result of a call on this GPU and 0, or None and the driver's code."""
    try:
        return function(pynvml.nvmlDeviceGetHandleByIndex(index), *arguments), 0
    except pynvml.NVMLError as error:
        return None, error.value
