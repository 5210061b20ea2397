"""`top`'s loop. Whatever can block runs on another thread, and hands its result to this one."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from gpuwho.cli.options import HostOptions
from gpuwho.cli.top.frame import Setting, draw
from gpuwho.cli.top.rows import Row
from gpuwho.cli.top.screen import Screen
from gpuwho.cli.top.servers import Server
from gpuwho.cli.top.view import Request, View
from gpuwho.errors import GpuwhoError
from gpuwho.live.hosts.reply import Reply
from gpuwho.live.model import Snapshot
from gpuwho.settings import load_settings

# How long the first frame waits for something to show.
_FIRST_PATIENCE_S = 0.15
# For each deed: what is said while it is under way, and before the reason why it failed.
_WORDS = {
    "open": ("", "No summary"),
    "stop": ("Stopping it…", "Not stopped"),
    "park": ("Parking it…", "Not parked"),
    "unpark": ("Asking it back…", "Not unparked"),
}


def in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()


class Session:
    def __init__(self, options: HostOptions, screen: Screen, servers: list[Server], view: View) -> None:
        self._options, self._screen, self._servers, self._view = options, screen, servers, view
        self._idle_after_s = load_settings().idle_after_s
        self._changes: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._woken_at, self._limits = 0.0, (1, 0)

    def post(self, change: Callable[[], object]) -> None:
        """From any thread: has this one make a change."""
        self._changes.put(change)
        self._screen.wake()

    def take_reply(self, reply: Reply, snapshot: Snapshot | None = None) -> None:
        """From any thread. Many hosts' replies share a frame."""
        server = next(each for each in self._servers if each.name == reply.host)
        self._changes.put(partial(server.update, reply, snapshot))
        if len(self._servers) == 1 or time.monotonic() - self._woken_at > 0.5:
            self._woken_at = time.monotonic()
            self._screen.wake()

    def run(self) -> None:
        keys = list(self._screen.keys(_FIRST_PATIENCE_S))
        while True:
            while not self._changes.empty():
                self._changes.get()()
            for server in self._servers:
                server.check_age()
            for key in keys:
                if request := self._view.press(key, self._servers, *self._limits):
                    if request.deed == "quit":
                        return
                    self._carry_out(request)
                if self._view.asking:
                    break  # what came with the key, as in pasted text, is no answer to a question that nobody has seen
            setting = Setting(
                *self._screen.size(), time.strftime("%H:%M:%S"), self._idle_after_s, self._options.simulated
            )
            frame = draw(self._servers, self._view, setting)
            self._limits = frame.page_rows, frame.longest_scroll
            self._screen.show(frame.lines)
            keys = list(self._screen.keys(0.6 if self._servers[1:] else 1.1))

    def _carry_out(self, request: Request) -> None:
        if request.row and not self._options.hosts:
            self._view.message = _WORDS[request.deed][0]
            in_background(partial(self._act, request, request.row))

    def _act(self, request: Request, row: Row) -> None:
        from gpuwho.cli.top import actions

        try:
            if request.deed == "open":
                lines = actions.more_about(row, self._options)
            elif request.deed == "stop":
                lines = [actions.stop(row, request.signal, self._options)]
            else:
                lines = [actions.move(row, request.deed, self._options)]
        except (GpuwhoError, OSError) as error:
            lines = ["", f"{_WORDS[request.deed][1]}: {getattr(error, 'strerror', error)}"]

        def show() -> None:
            if request.deed != "open":
                self._view.message = lines[-1]
            elif self._view.selected is row:
                self._view.more = lines

        self.post(show)
