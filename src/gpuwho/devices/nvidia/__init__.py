"""NVIDIA's cards, through libnvidia-ml.so.1. This module is a `Backend`, and every snapshot imports it."""

import posix

from gpuwho import _native, places
from gpuwho.devices import Device
from gpuwho.errors import InputError
from gpuwho.units import is_digits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gpuwho.devices.interface import Monitor

DAEMON_NAMES: tuple[str, ...] = ("nvidia-cuda-mps-server", "nvidia-cuda-mps")  # the kernel keeps 15 bytes of a name
is_started = _native.driver_started


def _describe_code(code: int) -> str:
    from gpuwho.devices.nvidia.errors import describe_code

    return describe_code(code)


def read(timeout_s: float, with_clients: bool, with_details: bool) -> list[_native.DeviceState]:
    try:
        return _native.read_nvidia(timeout_s, with_clients, with_details, Device, _describe_code)
    except (_native.DriverFailure, TimeoutError) as error:
        from gpuwho.devices.nvidia.errors import driver_error, driver_timeout

        raise (driver_timeout(timeout_s) if isinstance(error, TimeoutError) else driver_error(*error.args)) from None


def is_in_use_here() -> bool:
    import ctypes

    try:
        cuda = ctypes.CDLL("libcuda.so.1", posix.RTLD_NOLOAD)
    except OSError:
        return False
    # This fails until cuInit, which is what reads the variables. Importing PyTorch only loads the library.
    return bool(cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def driver_stamp() -> str | None:
    try:
        return str(posix.stat("/sys/module/nvidia").st_ino)
    except OSError:
        return None


def job_variables(devices: "Sequence[Device]", by_index: bool = False) -> dict[str, str]:
    if by_index:
        indices = ",".join([str(device.index) for device in devices])
        return {"CUDA_VISIBLE_DEVICES": indices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return {"CUDA_VISIBLE_DEVICES": ",".join([device.key for device in devices])}


def visible(find: "Callable[[str], Device]", warn: "Callable[[str], None]") -> list[Device] | None:
    names = [name.strip() for name in (places.variable("CUDA_VISIBLE_DEVICES") or "").split(",") if name.strip()]
    try:
        # CUDA counts the fastest card first, unless it is told to count as the driver does.
        if any(map(is_digits, names)) and places.variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            raise InputError("its numbers need CUDA_DEVICE_ORDER=PCI_BUS_ID")
        return [find(name) for name in names] or None
    except InputError as error:
        warn(f"CUDA_VISIBLE_DEVICES is ambiguous: {error}")
        return None


def explain_fault(code: int) -> tuple[bool, str]:
    from gpuwho.devices.nvidia.errors import FATAL_XIDS, OTHER_XIDS

    meaning = FATAL_XIDS.get(code) or OTHER_XIDS.get(code)
    return code in FATAL_XIDS, f"XID {code}: {meaning}" if meaning else f"XID {code}"


def monitor() -> "Monitor":
    from gpuwho.devices.nvidia import binding

    return binding
