"""What the agent replies: the output of the snapshot or of `status`, made by those commands' own code."""

import time

from gpuwho.agent.likeness import Likeness
from gpuwho.agent.request import Declined, Request
from gpuwho.cli import parse_shortcut
from gpuwho.cli.commands import snapshot
from gpuwho.cli.commands.queue import status
from gpuwho.cli.terminal import Style
from gpuwho.devices import ask_ahead
from gpuwho.errors import GpuwhoError
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue.state import QueueReader

# The launcher goes alone after this long.
_PATIENCE_S = 0.05
# After an answer that came too late, such requests are declined for this many times as long as it took.
_REST_FACTOR = 10
_LONGEST_REST_S = 5.0


class Answers:
    def __init__(self, likeness: Likeness) -> None:
        self._likeness = likeness
        self._reader: QueueReader | None = None
        self._resting_until: dict[str, float] = {}

    def answer(self, request: Request) -> bytes:
        options, began = parse_shortcut(request.arguments), time.monotonic()
        if not isinstance(options, (snapshot.Options, status.Options)):
            raise Declined("it answers only the snapshot and status, with their usual flags")
        if began < self._resting_until.get(options.command, 0):
            raise Declined("it was too slow just now")
        ask_ahead(isinstance(options, snapshot.Options) and options.long)
        try:
            self._likeness.check_caller(request)
            style = Style(options.no_color, (request.columns, request.variables.get))
            snapshotter = options.snapshotter(quiet=True)
            snapshotter.read_processes_afresh()
            if isinstance(options, status.Options):
                return self._status(request, options, snapshotter, style).encode(errors="replace")
            lines = snapshot.framer(options, snapshotter)(style)
            self._likeness.check_reading(request, snapshotter.states)
            return ("\n".join(lines) + "\n").encode(errors="replace")
        except (GpuwhoError, OSError) as error:
            # The caller meets it too, and says it in its own way.
            raise Declined(str(error)) from None
        finally:
            if (spent_s := time.monotonic() - began) > _PATIENCE_S:
                self._resting_until[options.command] = began + spent_s + min(spent_s * _REST_FACTOR, _LONGEST_REST_S)

    def _status(self, request: Request, options: status.Options, snapshotter: Snapshotter, style: Style) -> str:
        self._reader = reader = QueueReader(snapshotter, tickets_from=self._reader)
        now = time.time()
        state = status.read_state(options, reader, now)
        if state.driver_error:
            raise state.driver_error
        if state.pause and not options.json:
            self._likeness.check_time_zone(request)
        output = status.output(options, reader, state, now, style)
        self._likeness.check_reading(request, snapshotter.states)
        return output
