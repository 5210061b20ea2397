"""`gpuwho collect`."""

import signal
import time

from gpuwho import places
from gpuwho._native import await_signal
from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.supervision import Supervisor
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import InputError
from gpuwho.history import Line
from gpuwho.history.collect.collector import Collector
from gpuwho.jsonline import encode

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def _stop_requested_within(seconds: float) -> bool:
    """The collector's wait between ticks, and so its sign of life."""
    supervisor, deadline = Supervisor(), time.monotonic() + seconds
    while True:
        supervisor.tell("READY=1\nWATCHDOG=1")
        if await_signal(_STOP_SIGNALS, min(deadline - time.monotonic(), supervisor.longest_silence_s)):
            supervisor.tell("STOPPING=1")
            return True
        if time.monotonic() >= deadline:
            return False


def main(options: Options) -> int:
    if options.interval and not options.follow:
        raise InputError("--interval needs --follow")

    def echo(events: list[Line]) -> None:
        if options.verbose and events:
            write("".join(f"{encode(event)}\n" for event in events))

    if options.follow:
        # Taken between ticks only. Blocked before any thread starts, so that none of them takes one.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            _STOP_SIGNALS.add(signal.SIGHUP)
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    state_dir = options.state_dir or places.state_dir()
    collector = Collector(state_dir, lambda: snapshotter_for(options), options.log_max_size, warn, echo)
    if options.follow:
        collector.run_resident(options.interval or 5.0, _stop_requested_within)
    else:
        collector.run_once()
    return 0
