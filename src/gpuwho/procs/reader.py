"""Reads processes through the extension with a timeout, so that one hung process cannot block the rest.

Reading a command line waits for that process's memory lock, which a hung driver or file system can hold for ever.
"""

from gpuwho._native import ProcessFacts, ProcessReader

_STALL_S = 0.25


class ProcReader:
    """Safe to share between threads: each batch has a native reader to itself."""

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._idle: list[ProcessReader] = []
        self._stuck: dict[int, tuple[ProcessReader, int]] = {}

    def read(self, pids: list[int], commands: bool = True) -> dict[int, ProcessFacts | None]:
        """Each pid's facts, or None. After a stall, the rest are read without their command lines."""
        for pid, (reader, position) in list(self._stuck.items()):
            if len(reader.finish(0)) > position:
                self._stuck.pop(pid, None)
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = ProcessReader(self._root)
        reader.start(pids, self._stuck if commands else set(pids))

        done_before = -1
        while len(facts := reader.finish(_STALL_S)) < len(pids):
            if len(facts) == done_before:
                self._stuck[pids[len(facts)]] = reader, len(facts)
                rest = pids[len(facts) :]
                late = self.read(rest, commands=False) if commands else dict.fromkeys(rest)
                return dict(zip(pids, facts, strict=False)) | late
            done_before = len(facts)
        if not reader.in_use:
            self._idle.append(reader)
        return dict(zip(pids, facts, strict=True))
