"""Reads processes through the extension without ever being stuck behind one of them.

Reading a command line waits for that process's memory lock, which a hung driver or file system can hold for ever.
"""

import os
from time import monotonic

from gpuwho._native import ProcessFacts, ProcessReader

_STALL_S = 0.25


class Reading:
    """A batch under way."""

    def __init__(self, reader: ProcessReader, pids: list[int]) -> None:
        self.reader = reader
        self.pids = pids
        self.started = monotonic()


class ProcReader:
    """Safe to share between threads: each batch has a native reader to itself."""

    def __init__(self, root: str) -> None:
        self._root = os.fsencode(root)
        self._idle: list[ProcessReader] = []
        self._stuck: dict[int, tuple[ProcessReader, int]] = {}

    def start(self, pids: list[int], commands: bool = True) -> Reading:
        for pid, (reader, position) in list(self._stuck.items()):
            if len(reader.finish(0)) > position:
                self._stuck.pop(pid, None)
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = ProcessReader(self._root)
        reader.start(pids, self._stuck if commands else set(pids))
        return Reading(reader, pids)

    def finish(self, reading: Reading, retry: bool = True) -> dict[int, ProcessFacts | None]:
        """Each pid's facts, or None. After a stall, the rest are read without their command lines."""
        pids, done_before = reading.pids, -1
        while len(facts := reading.reader.finish(_STALL_S)) < len(pids):
            if len(facts) == done_before:
                self._stuck[pids[len(facts)]] = reading.reader, len(facts)
                rest = pids[len(facts) :]
                late = self.finish(self.start(rest, commands=False), retry=False) if retry else dict.fromkeys(rest)
                return dict(zip(pids, facts, strict=False)) | late
            done_before = len(facts)
        self._idle.append(reading.reader)
        return dict(zip(pids, facts, strict=True))
