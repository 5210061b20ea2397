"""Put drained or failing GPUs back into use.

It needs root or the queue's admin group.
"""

from gpuwho import places
from gpuwho.cli.commands.queue.drain import check_may_drain
from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.terminal import warn, write
from gpuwho.devices import Device, select
from gpuwho.errors import DriverError, GpuwhoError
from gpuwho.live.gpu_state import why_withheld
from gpuwho.live.model import Gpu, Slice, with_slices
from gpuwho.live.runtime import drains, faults
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.state import QueueReader
from gpuwho.text import inert


class Options(GlobalOptions):
    gpus: list[list[int | str]] = flag("", "an index, a slice such as 0:2, a UUID or a list", nargs="+", type="gpu")


def _choose(
    names: list[int | str], snapshotter: Snapshotter, drained: dict[str, str]
) -> tuple[dict[Device, Gpu | None], list[Gpu]]:
    """The named ones, and every card. A drained one that the driver does not list has no Gpu, and goes by its id."""
    indices = [name for name in names if isinstance(name, int) or ":" in name]
    try:
        listed = {gpu.device: gpu for gpu in with_slices(snapshotter.snapshot(with_leases=False).gpus)}
    except DriverError as error:
        if indices or not drained:
            raise
        warn(str(error))
        listed = {}
    for device in select(indices, list(listed)):
        if not device.id:
            raise GpuwhoError(f"GPU {device.label} gives no UUID: name it by the one that `gpuwho doctor` shows")
    gone = [Device(card_id, -1) for card_id in drained.keys() - {device.id for device in listed}]
    cards = [gpu for gpu in listed.values() if not isinstance(gpu, Slice)]
    return {device: listed.get(device) for device in select(names, [*listed, *gone])}, cards


def main(options: Options) -> None:
    snapshotter = options.lenient_snapshotter()
    group = snapshotter.settings.queue_admin_group
    check_may_drain(options, group)
    drained = drains.read_drains(options.state_dir, group)
    (chosen, cards), lines = _choose([name for names in options.gpus for name in names], snapshotter, drained), []
    for device, gpu in chosen.items():
        label = f"GPU {gpu.label}" if gpu else device.key
        drains.undrain(options.state_dir, device.key, group)
        if device.key in drained:
            lines.append(f"{label} is no longer drained")
        if gpu and gpu.failing and not isinstance(gpu, Slice):
            energies = snapshotter.energies([device], snapshotter.patience_s())
            faults.clear(places.runtime_dir(), gpu, energies.get(device.key), group)
            lines.append(f"{label} no longer counts as failing, until a new error: acknowledged {gpu.failing}")
        elif device.key not in drained and not (gpu and (gpu.drained or gpu.failing)):
            lines.append(f"{label} was neither drained nor failing")
    write("".join(f"{inert(line)}\n" for line in lines))
    wake_successors(QueueReader(snapshotter))

    snapshotter.mark_withheld(cards)
    for gpu in filter(None, chosen.values()):
        if isinstance(gpu, Slice) and (cause := why_withheld(cards[gpu.index])):
            raise GpuwhoError(f"GPU {gpu.label} stays out of use while GPU {gpu.index} is {cause}")
        if gpu.drained:
            raise GpuwhoError(f"GPU {gpu.label} is still drained in another state directory, {gpu.drained}")
        for part in [part for part in gpu.slices if part.drained]:
            warn(f"GPU {part.label} is still drained {part.drained}")
