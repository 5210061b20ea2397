"""Record who is on the GPUs, once or continually."""

import contextlib
import signal
import socket
import time
from functools import partial

from gpuwho import places
from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import InputError
from gpuwho.history import Line
from gpuwho.history.collect.collector import Collector
from gpuwho.jsonline import encode
from gpuwho.procs.signal_pipe import SignalPipe
from gpuwho.queue.job_files import sweep
from gpuwho.units import is_digits


class Options(GlobalOptions):
    follow: bool = switch("-f --follow", "stay resident, and sample utilization too")
    interval: float = flag("-i --interval", "with --follow: tick this often (default: 5)", 5.0, type="interval")
    keep_accounting: bool = switch("--keep-accounting", "with --follow, as root: keep the accounting mode on")
    verbose: bool = switch("-v --verbose", "echo the events written")


def _notify_systemd(message: str) -> None:
    """As sd_notify(3). Does nothing where systemd is not listening."""
    if address := places.variable("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def _stop_requested_within(signals: SignalPipe, seconds: float) -> bool:
    """The collector's sleep between ticks. Pings systemd's watchdog three times in each of its periods."""
    deadline, period = time.monotonic() + seconds, places.variable("WATCHDOG_USEC") or ""
    ping_every_s = int(period) / 3e6 if is_digits(period) and int(period) else 86400.0
    # Every snapshot would search /proc for what is left of a killed job, until its owner came back to the queue.
    sweep(places.runtime_dir())
    while True:
        _notify_systemd("READY=1\nWATCHDOG=1")
        if signals.take(min(deadline - time.monotonic(), ping_every_s)):
            _notify_systemd("STOPPING=1")
            return True
        if time.monotonic() >= deadline:
            return False


def main(options: Options) -> None:
    if ("interval" in vars(options) or options.keep_accounting) and not options.follow:
        raise InputError(f"{'--keep-accounting' if options.keep_accounting else '--interval'} needs --follow")

    def echo(events: list[Line]) -> None:
        if options.verbose and events:
            write("".join(f"{encode(event)}\n" for event in events))

    # Stop signals are acted on only between ticks. An ignored SIGHUP stays so, for nohup.
    hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    signals = SignalPipe([signal.SIGTERM, signal.SIGINT, *hang_up]) if options.follow else None
    collector = Collector(options.state_dir, options.snapshotter, options.log_max_size, warn, echo)
    if signals:
        collector.run_resident(options.interval, partial(_stop_requested_within, signals), options.keep_accounting)
    else:
        collector.run_once()
