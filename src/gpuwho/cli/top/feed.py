"""What `top` shows of this server, and the documents that `top --json` prints."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpuwho._native import stop_spinning
from gpuwho.cli.commands.queue.status import read_state
from gpuwho.cli.options import GlobalOptions
from gpuwho.errors import GpuwhoError
from gpuwho.live.hosts.reply import Document
from gpuwho.live.model import Snapshot
from gpuwho.procs.user_names import user_names
from gpuwho.queue.state import QueueReader
from gpuwho.queue.status import describe
from gpuwho.queue.submitted.pending import list_waiting

PAST_S = 2 * 3600


class Look(NamedTuple):
    snapshot: Snapshot
    rest: Document
    """The document, but for its cards."""

    def to_document(self) -> Document:
        document: Document = self.snapshot.to_dict() | self.rest
        for gpu, fields in zip(self.snapshot.gpus, document["gpus"], strict=True):
            for process, process_fields in zip(gpu.procs, fields["procs"], strict=True):
                process_fields["start_ticks"] = process.record.start_ticks
        return document


class Feed:
    def __init__(self, options: GlobalOptions, gpus: list[int | str] | None) -> None:
        self._options, self._gpus = options, gpus
        self._snapshotter = options.snapshotter().with_details()
        self._reader = QueueReader(options.snapshotter(quiet=True), options.rules)

    def _queue(self) -> Document:
        """Judged by the cards of the snapshot just taken: asking the driver is most of what a look costs."""
        reader, now, pendings = self._reader, time.time(), list_waiting(self._options.state_dir)
        if self._options.simulated:
            state = read_state(self._options, reader, now)
        else:
            state = reader.read_waiters(reader.read_holders([]))
            reader.drop_the_dead(state)
            if not (state.holders or state.waiters or state.parked or pendings):
                return {"paused": bool(state.pause), "waiting": 0}
            reader.describe_cards(state, self._snapshotter.without_leases())
        status = describe(state, state.verdicts(reader.settings.queue_aging_s), [], now, pendings)
        return {key: status[key] for key in ("jobs", "paused", "waiting")}

    def _look(self, past: Document) -> Look:
        self._reader.reload()
        self._snapshotter.settings, self._snapshotter.rules = self._reader.settings, self._reader.snapshotter.rules
        snapshot, uid = self._snapshotter.snapshot(self._gpus), os.geteuid()
        rest: Document = {"t": snapshot.t, "waiting": snapshot.waiting, "uid": uid, "user": user_names({uid})[uid]}
        rest |= {"jobs": [], "paused": False}
        # A flooded queue must not hide the cards.
        with contextlib.suppress(GpuwhoError, OSError):
            rest |= self._queue()
        return Look(snapshot, rest | past)

    def _past(self) -> Document:
        from gpuwho.history.query.recent_load import recent_load

        with contextlib.suppress(GpuwhoError, OSError):
            return recent_load(self._options.state_dir, time.time() - PAST_S, time.time())
        return {}

    def looks(self, interval_s: float, sleep: Callable[[float], object]) -> Iterator[Look | GpuwhoError]:
        """Without end. The second has the past as well, for which the first is not to wait."""
        stop_spinning()
        due, count = time.monotonic(), 0
        while True:
            try:
                yield self._look({"past": self._past()} if count == 1 else {})
                if (count := count + 1) == 1:
                    continue
            except GpuwhoError as error:
                yield error
            now = time.monotonic()
            due += interval_s * ((now - due) // interval_s + 1)
            sleep(min(due - now, 3600))
