"""Taking requests and sending replies, so that no caller holds up another. Nothing here ever waits for a caller."""

import os
import select
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable

from gpuwho.agent.listener import Listener
from gpuwho.agent.request import DECLINED, OUTPUT, REQUEST_LIMIT, Declined, Request

_CALLER_LIMIT = 256
_ACCEPTED_AT_ONCE = 64
_CREDENTIALS = struct.Struct("iII")


class _Caller:
    def __init__(self, connection: socket.socket) -> None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, self.uid, _ = _CREDENTIALS.unpack(credentials)
        self.connection, self.process, self.message = connection, (self.uid, pid), b""


class Server:
    def __init__(self, listener: Listener, answer: Callable[[Request], bytes]) -> None:
        """`answer` returns the output, or raises Declined."""
        self._listener, self._answer = listener, answer
        self._callers: dict[int, _Caller] = {}
        """By descriptor, oldest first."""
        self._served: dict[object, float] = {}
        """When each uid and each process last had a turn, since nobody was waiting."""
        self._poller = select.epoll()
        listener.socket.setblocking(False)
        self._poller.register(listener.socket, select.EPOLLIN)
        self._helped_at = time.monotonic()

    def run(self, idle_s: float) -> None:
        """Returns once nobody has been given an output for that long: holding the driver then helps nobody."""
        has_work = False
        while (left_s := self._helped_at + idle_s - time.monotonic()) > 0:
            ready = [descriptor for descriptor, _ in self._poller.poll(0 if has_work else min(left_s, 86400))]
            for descriptor in self._callers.keys() & ready:
                self._receive(descriptor)
            if self._listener.socket.fileno() in ready:
                self._accept()
            has_work = self._serve_one()

    def _accept(self) -> None:
        for _ in range(_ACCEPTED_AT_ONCE):
            try:
                caller = _Caller(self._listener.socket.accept()[0])
            except BlockingIOError:
                break
            self._callers[descriptor := caller.connection.fileno()] = caller
            self._poller.register(descriptor, select.EPOLLIN)
            if caller.uid != os.geteuid() and not self._listener.is_shared:
                self._drop(descriptor)
            else:
                self._receive(descriptor)
        if (excess := len(self._callers) - _CALLER_LIMIT) > 0:
            self._drop_the_greediest(excess)

    def _drop_the_greediest(self, count: int) -> None:
        held = Counter[object](key for caller in self._callers.values() for key in (caller.uid, caller.process))
        ranked = sorted(self._callers.items(), key=lambda entry: (-held[entry[1].uid], -held[entry[1].process]))
        for descriptor, _ in ranked[:count]:
            self._drop(descriptor)

    def _receive(self, descriptor: int) -> None:
        caller = self._callers[descriptor]
        try:
            message = caller.connection.recv(REQUEST_LIMIT + 1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        # It has left, or has sent a second request.
        if caller.message or not message:
            self._drop(descriptor)
        caller.message = message

    def _drop(self, descriptor: int) -> None:
        self._callers.pop(descriptor).connection.close()

    def _serve_one(self) -> bool:
        """The user, and of theirs the process, that was served longest ago. False: nobody is left waiting."""
        waiting, served = {key: caller for key, caller in self._callers.items() if caller.message}, self._served
        if not waiting or len(served) > 16 * _CALLER_LIMIT:
            served.clear()
        if not waiting:
            return False
        first = min(waiting.values(), key=lambda caller: (served.get(caller.uid, 0), served.get(caller.process, 0)))
        try:
            reply = OUTPUT + self._answer(Request(first.message, first.uid))
            self._helped_at = time.monotonic()
        except Declined as declined:
            reply = DECLINED + str(declined).encode(errors="replace")
        # The same request from the same user came before the driver was asked too, so this answer is fresh for it.
        for descriptor, caller in waiting.items():
            if (caller.uid, caller.message) == (first.uid, first.message):
                served[caller.uid] = served[caller.process] = time.monotonic()
                try:
                    caller.connection.send(reply, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                except OSError:
                    pass  # it has left, or the reply is too large for one message: it goes alone
                self._drop(descriptor)
        return True
