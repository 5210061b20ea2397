"""Asking several hosts at once. Each has a thread, so that none holds up another."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.hosts.reply import PATIENCE_S, Reply, now_s
from gpuwho.live.hosts.schema import parse_reply
from gpuwho.live.hosts.ssh import Connection
from gpuwho.settings import Settings

_HOST_LIMIT = 200
# Frequent failed logins get a client banned.
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2.0, 120.0


def expand_hosts(names: Iterable[str], settings: Settings) -> list[str]:
    hosts = list(dict.fromkeys(host for name in names for host in settings.host_lists.get(name, (name,))))
    if not 0 < len(hosts) <= _HOST_LIMIT:
        raise InputError(f"--hosts takes from 1 to {_HOST_LIMIT} hosts, not {len(hosts)}")
    return hosts


class Lab:
    """Use it in a `with`. Given an `interval_s`, the command prints a line that often, and is restarted if it ends."""

    def __init__(self, hosts: list[str], arguments: list[str], kind: Any, interval_s: float | None = None) -> None:
        self.hosts, self._arguments, self._kind, self._interval_s = hosts, arguments, kind, interval_s
        self._connections: dict[str, Connection] = {}
        self._closing = threading.Event()
        self.replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self.on_reply: Callable[[Reply], None] = self.replies.put

    def __enter__(self) -> "Lab":
        for host in self.hosts:
            threading.Thread(target=self._follow, args=(host,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for connection in list(self._connections.values()):
            connection.stop()

    def _follow(self, host: str) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._closing.is_set():
            began = now_s()
            try:
                self._connections[host] = connection = Connection(host, self._arguments)
                try:
                    self._listen(host, connection)
                finally:
                    del self._connections[host]
                    connection.close()
            except (GpuwhoError, OSError) as error:
                self.on_reply(Reply(host, None, str(error)))
            if self._interval_s is None:
                return
            retry_s = _FIRST_RETRY_S if now_s() - began > _LONGEST_RETRY_S else retry_s
            self._closing.wait(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    def _read(self, host: str, connection: Connection, wait_s: float) -> bytes:
        """A stream that is late is kept for a while, as a slow login would otherwise never get through."""
        if line := connection.read_line(now_s() + wait_s):
            return line
        error = ": ".join(filter(None, [f"no answer within {PATIENCE_S:g} s", connection.last_words]))
        if self._interval_s is not None:
            self.on_reply(Reply(host, None, error))
            if line := connection.read_line(now_s() + 6 * PATIENCE_S):
                return line
        raise GpuwhoError(error)

    def _listen(self, host: str, connection: Connection) -> None:
        wait_s, least_lag_s = PATIENCE_S, float("inf")
        while not self._closing.is_set():
            document = parse_reply(self._read(host, connection, wait_s), self._kind)
            if self._interval_s is None:
                self.on_reply(Reply(host, document, None))
                return
            # Lines pile up while this process is suspended. The clocks differ, so the quickest line sets the measure.
            lag_s, wait_s = now_s() - document["t"], self._interval_s + PATIENCE_S
            least_lag_s = min(least_lag_s, lag_s)
            if lag_s - least_lag_s > PATIENCE_S:
                raise GpuwhoError("its replies came late, so it is being asked anew")
            self.on_reply(Reply(host, document, None, now_s() + wait_s))
            time.sleep(min(self._interval_s / 4, 0.25))
