"""Telling systemd that the collector is ready and still ticking, as sd_notify(3) describes."""

import contextlib
import socket

from gpuwho import places
from gpuwho.units import is_digits


class Supervisor:
    """Does nothing where systemd is not listening."""

    def __init__(self) -> None:
        self._address = places.variable("NOTIFY_SOCKET")
        period = places.variable("WATCHDOG_USEC") or ""
        self.longest_silence_s = int(period) / 3e6 if is_digits(period) and int(period) else 86400.0

    def tell(self, news: str) -> None:
        if self._address:
            address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(news.encode(), socket.MSG_DONTWAIT, address)
