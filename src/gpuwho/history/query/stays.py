"""Every stay that may touch a window, from the event log and the state, reading no older months than it must."""

from collections.abc import Callable, Iterator

from gpuwho.history import Line, Warn
from gpuwho.history.query.usage_totals import Tallies
from gpuwho.history.store.checkpoint import ONE_SHOT_ALLOWANCE_S, Checkpoint, Stay
from gpuwho.history.store.event_files import Joiner, Key, Pair, end_time, id_of, key_of
from gpuwho.history.store.months import CARRIED_NAME, EVENTS, MonthFile, list_files, month_of

# Its begin, its end, the line that says whose it is, and the line that has its metrics and id.
Interval = tuple[float, float, Line, Line]

_EVERY_MONTH = "9999-99"


class IntervalReader:
    def __init__(
        self,
        state_dir: str,
        since: float,
        now: float,
        checkpoint: Checkpoint | None,
        tallies: Tallies,
        warn: Warn,
        progress: Callable[[int], None] | None,
    ) -> None:
        self._since, self._now, self._ledger, self._tallies = since, now, checkpoint, tallies
        self._warn, self._progress = warn, progress
        self._carried = MonthFile("", True, EVENTS, f"{state_dir}/{CARRIED_NAME}")
        # An older job that touches the window has its end in these months or later, or else the state lists it.
        first = month_of(since - 60) if checkpoint else ""
        files = [self._carried, *list_files(state_dir, EVENTS)]
        self._older = [file for file in files if file.month < first]
        self._files = files[len(self._older) :]
        self.file_count = sum(file is not self._carried for file in self._files)
        self.size_bytes = sum(file.size() for file in self._files)

    def batches(self) -> Iterator[list[Interval]]:
        """Each batch comes once the tallies hold all its stays' usage."""
        joiner, month = Joiner(), None
        listed = {stay.id: stay for stay in self._ledger.open} if self._ledger else {}
        for file in self._files:
            if file.month != month:
                joiner.begin_month()
            month = file.month
            self._tallies.read_through(month)
            for pairs in joiner.read(file.path, self._warn, self._progress):
                yield _closed(pairs)
            # The state was read before the log, so what it lists may have ended since.
            listed = {stay.id: stay for stay in listed.values() if not _has_ended(joiner, stay)}
        self._tallies.read_through(_EVERY_MONTH)
        yield _closed(self._find_older_starts(joiner.startless))
        yield [self._open(start, listed.pop(identity, None)) for identity, start in joiner.displaced.items()]
        # 0.1.2's state may differ from its log in when a job began, and so in its id.
        by_key = {(stay.gpu, stay.pid, stay.pst): stay.id for stay in listed.values()}
        yield [
            self._open(start, listed.pop(start.get("id") or by_key.get(key, ""), None))
            for key, start in joiner.open.items()
        ]
        yield [self._open(None, stay) for stay in listed.values()]

    def _find_older_starts(self, ends: dict[Key, Line]) -> list[Pair]:
        wanted = [end for end in ends.values() if end_time(end) >= self._since]
        earliest = min((min(end["pst"], end_time(end) - (end.get("dur_s") or 0)) for end in wanted), default=None)
        joiner = Joiner()
        for file in self._older if earliest is not None else ():
            if file is self._carried or file.month >= month_of((earliest or 0) - 86400):
                joiner.begin_month()
                for _ in joiner.read(file.path, self._warn):
                    pass
        # One that an older month has closed already is a repeat.
        return [
            (joiner.open.get(key), end)
            for end in wanted
            if (key := key_of(end)) in joiner.open or not joiner.has_closed(key, 0, None)
        ]

    def _open(self, start: Line | None, stay: Stay | None) -> Interval:
        checkpoint, now = self._ledger, self._now
        if stay and checkpoint:
            # While the collector keeps seeing it, it runs until now.
            end = now if now - stay.seen <= checkpoint.allowance_s else stay.seen
            who = stay.who.to_line() | {"gpu": stay.gpu, "pid": stay.pid, "pst": stay.pst}
            begin = min(stay.t0, start["t"]) if start else stay.t0
            return begin + round(stay.step_s), end, who, {"id": stay.id}
        assert start
        # A start whose end was lost stops at the last sign of it.
        begin, last_sign = start["t"], max(start["t"], self._tallies.last_seen.get(id_of(start), 0))
        if checkpoint and begin <= (checkpoint.observed_until or 0):
            runs_on = False
        else:
            runs_on = "id" not in start or now - last_sign <= ONE_SHOT_ALLOWANCE_S
        return begin, now if runs_on else last_sign, start, {"id": id_of(start)}


def _has_ended(joiner: Joiner, stay: Stay) -> bool:
    key = stay.gpu, stay.pid, stay.pst
    return joiner.has_closed(key, stay.t0, stay.id) or (stay.boot is None and joiner.has_closed(key, stay.t0, None))


def _closed(pairs: list[Pair]) -> list[Interval]:
    intervals: list[Interval] = []
    for start, end in pairs:
        ended = end.get("end") or end["t"]
        if "t0" in end:
            intervals.append(((start["t"] if start else end["t0"]) + end.get("step_s", 0), ended, end, end))
        elif start:
            intervals.append((start["t"], ended, start, end))
        else:
            intervals.append((ended - (end.get("dur_s") or 0), ended, end, end))
    return intervals
