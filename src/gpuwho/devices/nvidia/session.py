"""Calls of NVIDIA's binding. Each borrows the extension's session, which is then not shut down or forked under it."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import pynvml

from gpuwho import _native
from gpuwho.background import BackgroundCall
from gpuwho.devices import Device
from gpuwho.devices.interface import Result
from gpuwho.devices.nvidia.errors import driver_timeout
from gpuwho.devices.readings import DENIED, FAILED, UNSUPPORTED

_hung: BackgroundCall | None = None
_borrowers: list[None] = []  # a count that threads can change atomically
_fork_gate = threading.Lock()


def _before_fork() -> None:
    """The extension's own guard cannot wait for borrowers: it holds the GIL, which they need in order to finish."""
    _fork_gate.acquire()
    deadline = time.monotonic() + 1
    while _borrowers and time.monotonic() < deadline:
        time.sleep(0.001)


os.register_at_fork(before=_before_fork, after_in_parent=_fork_gate.release, after_in_child=_fork_gate.release)


@contextmanager
def borrowed() -> Iterator[int]:
    with _fork_gate:
        if not (session := _native.driver_borrow()):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
        _borrowers.append(None)
    try:
        # Not nvmlInit(): a second session would keep the extension from starting a reloaded driver afresh.
        pynvml.nvmlLib = pynvml.nvmlLib or ctypes.CDLL("libnvidia-ml.so.1")
        yield session
    finally:
        _native.driver_give_back()
        _borrowers.pop()


def within(timeout_s: float, function: Callable[[], Result]) -> Result:
    global _hung
    # While one call hangs, more would only pile up behind it.
    if _hung and not _hung.wait(0):
        raise driver_timeout(timeout_s)
    results = []
    _hung, call = None, BackgroundCall(lambda: results.append(function()))
    if not call.wait(timeout_s):
        _hung = call
        raise driver_timeout(timeout_s)
    return results[0]


@lru_cache
def _handle(device: Device, session: int) -> Any:
    """By index, and then checked: a lookup by UUID can fail while any other GPU is lost. It lasts for one session."""
    handle = pynvml.nvmlDeviceGetHandleByIndex(device.index)
    if device.id and pynvml.nvmlDeviceGetUUID(handle) != device.id:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
    return handle


def ask(device: Device, function: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    """The result of a call on this GPU and 0, or None and the driver's code."""
    try:
        with borrowed() as session:
            return function(_handle(device, session), *arguments), 0
    except pynvml.NVMLError as error:
        return None, error.value


def reason_for(code: int) -> str:
    if code in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND):
        return UNSUPPORTED
    return DENIED if code == pynvml.NVML_ERROR_NO_PERMISSION else FAILED
