"""`gpuwho wait`."""

from __future__ import annotations

import os

from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import GpuwhoError
from gpuwho.live.model import Gpu, short_name
from gpuwho.live.wait import Wish, wait_until_free
from gpuwho.text import inert
from gpuwho.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho.live.notify import Ntfy, Webhook


def _destinations(options: Options) -> list[Ntfy | Webhook]:
    if options.ntfy is None and options.webhook is None:
        return []
    from gpuwho.live.notify import Ntfy, Webhook

    return [*map(Ntfy, options.ntfy or ()), *map(Webhook, options.webhook or ())]


def _message(free: list[Gpu], any_one: bool, host: str) -> str:
    if len(free) > 1 and not any_one:
        return f"all {len(free)} selected GPUs are free on {host}"
    gpu = free[0]
    memory = "unknown memory" if gpu.mem_free is None else format_size(gpu.mem_free)
    return f"GPU {gpu.index} ({short_name(gpu.name)}) is free on {host} -- {memory} available"


def main(options: Options) -> int:
    stop_like_interrupt()
    destinations = _destinations(options)
    wish = Wish(options.gpu, options.any, options.mem_free)
    free = wait_until_free(snapshotter_for(options), wish, options.interval or 1.0, options.timeout, warn)

    host = "simulated-server" if options.simulated else os.uname().nodename
    message = inert(_message(free, options.any, host))
    failed = False
    try:
        write(message + "\n")
    except BrokenPipeError:
        pass
    except GpuwhoError as error:
        # The terminal may be long gone, and the notice is what the user is waiting for.
        warn(str(error))
        failed = True
    for destination in destinations:
        try:
            destination.announce(message, host, free[0].index)
        except GpuwhoError as error:
            warn(str(error))
            failed = True
    return int(failed)
