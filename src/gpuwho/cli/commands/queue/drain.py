"""Take GPUs out of use, and let their jobs finish.

It needs root or the queue's admin group.
"""

import os

from gpuwho import places
from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.terminal import warn, write
from gpuwho.devices import select
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.model import with_slices
from gpuwho.live.runtime import drains
from gpuwho.live.runtime.orders import check_entitled
from gpuwho.live.runtime.shared_folders import DRAINS, create_where_entitled
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.state import QueueReader
from gpuwho.text import inert


class Options(GlobalOptions):
    gpus: list[list[int | str]] = flag("", "an index, a slice such as 0:2, a UUID or a list", nargs="+", type="gpu")
    reason: str = flag("--reason", "why, for everyone to read", "", metavar="TEXT")


def check_may_drain(options: GlobalOptions, group: str | None) -> None:
    create_where_entitled(options.given_state_dir)
    check_entitled(f"{options.state_dir}/{DRAINS}", group, drains.DEED)


def main(options: Options) -> None:
    reason = inert(options.reason.strip())
    if len(reason) > drains.REASON_LIMIT:
        raise InputError(f"--reason takes at most {drains.REASON_LIMIT} characters, not {len(reason)}")
    snapshotter = options.lenient_snapshotter()
    group = snapshotter.settings.queue_admin_group
    check_may_drain(options, group)
    listed = {gpu.device: gpu for gpu in with_slices(snapshotter.snapshot(with_leases=False).gpus)}
    gpus = [listed[device] for device in select([name for names in options.gpus for name in names], list(listed))]
    for gpu in gpus:
        if not gpu.uuid:
            raise GpuwhoError(f"GPU {gpu.label} gives no UUID, so it cannot be drained ({gpu.reason})")
    for gpu in gpus:
        drains.drain(options.state_dir, gpu.device.key, reason or None, group)
    write("".join(f"GPU {gpu.label} is drained; running jobs carry on\n" for gpu in gpus))
    if places.shares_runtime_dir() and os.path.realpath(options.state_dir) != os.path.realpath(places.SHARED_STATE_DIR):
        warn(f"only commands whose state directory is {options.state_dir} will see this")
    wake_successors(QueueReader(snapshotter))
