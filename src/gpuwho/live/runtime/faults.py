"""What makes a card failing, beside its ECC count: the fatal faults that the collector heard, less what was cleared.

Both are in the runtime directory, and hold for one boot and one load of the driver. docs/formats.md has the files.
"""

import posix
import time

from gpuwho import devices, files, kvlines
from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.orders import read_orders, write_order
from gpuwho.live.runtime.shared_folders import CLEARED, FAULTS, names_in, refuse_flood
from gpuwho.procs.boot import read_boot_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gpuwho.live.model import Gpu

_FILE_LIMIT = 1 << 20


class FatalFault:
    """A card's latest."""

    def __init__(self, device: devices.Device, code: int, heard_ns: int, energy_mj: int | None = None) -> None:
        self.device, self.code = device, code
        self.heard_ns = heard_ns
        """Counts from boot, so a later fault has a larger one whatever is done to the clock."""
        self.energy_mj = energy_mj
        """The card's energy counter, as last read."""


class Clearance:
    """The errors of a card that an administrator has acknowledged."""

    def __init__(self, path: str, ecc_count: int, heard_ns: int, energy_mj: int = 0) -> None:
        self.path, self.ecc_count, self.heard_ns = path, ecc_count, heard_ns
        self.energy_mj = energy_mj
        """The card's energy counter at the time, or 0."""


def _stamps() -> dict[str, str]:
    return {"v": "1", "boot": read_boot_id("/proc") or "", "driver": devices.backend().driver_stamp() or ""}


def _current_lines(content: bytes) -> list[dict[str, str]]:
    stamps = _stamps() if content else {}
    return [fields for fields in kvlines.decode(content) if stamps.items() <= fields.items()]


def read_faults(runtime_dir: str) -> dict[str, FatalFault]:
    """By the card's id."""
    try:
        content = files.read_trusted(f"{runtime_dir}/{FAULTS}", _FILE_LIMIT, posix.stat(runtime_dir).st_uid)
    except OSError:
        return {}
    faults = {}
    for line in _current_lines(content or b""):
        try:
            device = devices.Device(line["gpu"], int(line["index"]))
            energy_mj = int(line["energy_mj"]) if "energy_mj" in line else None
            faults[device.key] = FatalFault(device, int(line["xid"]), int(line["heard_ns"]), energy_mj)
        except (KeyError, ValueError):
            continue
    return faults


def write_faults(runtime_dir: str, faults: "Collection[FatalFault]") -> None:
    """With no fault there is no file, which is all that a snapshot then has to check."""
    path, stamps = f"{runtime_dir}/{FAULTS}", _stamps()
    lines: list[dict[str, object]] = [
        {"gpu": f.device.id, "index": f.device.index, "xid": f.code, "heard_ns": f.heard_ns, "energy_mj": f.energy_mj}
        for f in faults
    ]
    if lines:
        files.make_folder(runtime_dir)
        files.replace(path, b"".join([kvlines.encode({**stamps, **line}) for line in lines]))
    else:
        files.remove(path)


def read_clearances(runtime_dir: str, group: str | None) -> dict[str, list[Clearance]]:
    """By the card's id, oldest first. In a folder that is flooded or cannot be read, none counts."""
    folder, clearances = f"{runtime_dir}/{CLEARED}", dict[str, list[Clearance]]()
    try:
        orders = read_orders(folder, refuse_flood(runtime_dir, CLEARED, names_in(folder)), group)
    except (GpuwhoError, OSError):
        return {}
    for order in orders:
        for line in _current_lines(order.content):
            try:
                numbers = map(int, (line["ecc"], line["heard_ns"], line.get("energy_mj", "0")))
                card_id, clearance = line["gpu"], Clearance(order.path, *numbers)
            except (KeyError, ValueError):
                continue
            clearances.setdefault(card_id, []).append(clearance)
    return clearances


def clear(runtime_dir: str, gpu: "Gpu", energy_mj: int | None, group: str | None) -> None:
    """Acknowledges the card's ECC count as the snapshot has it, and the faults recorded so far."""
    card_id = gpu.device.key
    fault = read_faults(runtime_dir).get(card_id)
    fields = {**_stamps(), "gpu": card_id, "ecc": gpu.ecc_uncorrected or 0, "heard_ns": fault.heard_ns if fault else 0}
    folder, content = f"{runtime_dir}/{CLEARED}", kvlines.encode(fields | {"energy_mj": energy_mj})
    write_order(folder, f"{card_id}.", content, group, time.time_ns(), "clear a failing GPU")


def mark_failing(gpus: "list[Gpu]", runtime_dir: str, group: str | None) -> None:
    faults, clearances = read_faults(runtime_dir).values(), read_clearances(runtime_dir, group)
    for gpu in gpus:
        count = gpu.ecc_uncorrected
        # A card that fell off the bus often gives no id any more, and is then matched by its index.
        fault = next((fault for fault in faults if fault.device.is_same(gpu.device)), None)
        cleared = clearances.get((fault.device if fault else gpu.device).key, [Clearance("", 0, 0)])[-1]
        causes = []
        # A lower count is new errors too, after a reset.
        if count and count != cleared.ecc_count:
            causes.append(f"{count} uncorrected ECC error{'s' * (count != 1)}")
        if fault and fault.heard_ns > cleared.heard_ns:
            causes.append(devices.backend().explain_fault(fault.code)[1])
        gpu.failing = "; ".join(causes) or None
