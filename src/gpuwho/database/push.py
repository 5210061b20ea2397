"""Sending a state directory's history to the database.

The database remembers how far each month's file was sent. Each transaction replaces a stretch of minutes and moves
that mark, so a push can be repeated or cut off anywhere.
"""

import calendar
import heapq
import time
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from gpuwho.database.connection import Database, connect
from gpuwho.database.ids import Names
from gpuwho.database.rows import rows_of
from gpuwho.database.schema import migrate, utc
from gpuwho.database.sums import roll_up, within
from gpuwho.history import Line, Warn
from gpuwho.history.query.folder import Folder
from gpuwho.history.store.months import month_of

_STAYS_A_TRANSACTION = 8000
_ROWS_A_STATEMENT = 2000
_NEVER = float("inf")
# An accounting record dates a job from its own start, which may precede the last push.
_LATE_SPANS_S = 86400


class _Progress(NamedTuple):
    first_minute: int
    line_count: int
    size_bytes: int
    reaches: float
    """The end of its last line, which may be the minute in progress."""
    resume_from: int | None


class _Survey(NamedTuple):
    progress: _Progress
    first_new: float
    late_lines: list[Line]
    """Those that lie before an earlier one, because the clock went back."""


def _bounds(month: str) -> tuple[int, int]:
    first = calendar.timegm((int(month[:4]), int(month[5:]), 1, 0, 0, 0))
    return first, first + 86400 * calendar.monthrange(int(month[:4]), int(month[5:]))[1]


class _Push:
    def __init__(self, database: Database, folder: Folder) -> None:
        self._database, self._folder = database, folder
        self._names = Names(database, folder.server)
        self._id = self._names.server_id
        self.row_count = 0

    def run(self) -> None:
        database, folder = self._database, self._folder
        ((observed_until, open_stays),) = database.ask(
            "SELECT observed_until, open_stays FROM servers WHERE server_id = %s", self._id
        )
        marks = database.ask(
            f"SELECT month, {', '.join(_Progress._fields)} FROM push_progress WHERE server_id = %s", self._id
        )
        progress = {month: _Progress(*figures) for month, *figures in marks}
        self._names.check_is_no_clone()
        # An older copy of the folder must not undo what the server itself has sent, unless its clock was ahead.
        is_current = not (folder.observed_until or 0) < (observed_until or 0) <= time.time() + 60
        if is_current:
            self._names.describe_server()
        renamed_from = self._first_renamed(orjson.loads(open_stays or "{}")) if is_current else _NEVER
        touched = [m for m in sorted(folder.months) if self._push_month(m, progress.get(m), renamed_from)]
        if is_current:
            self._push_spans(0 if open_stays is None else (observed_until or 0) - _LATE_SPANS_S)
            since = min([observed_until or 0, *(_bounds(month)[0] for month in touched[:1])])
            self._replace_gaps(max(since, folder.begins or 0))
            database.ask(
                "UPDATE servers SET observed_until = %s, open_stays = %s WHERE server_id = %s",
                *(folder.observed_until, orjson.dumps(folder.open_stays()).decode(), self._id),
            )

    def _first_renamed(self, sent: dict[str, list[object]]) -> float:
        """A running job's owner can be found late, and its minutes then move to that user."""
        begins = {stay_id: entry[0] for stay_id, entry in sent.items() if isinstance(entry[0], int)}
        still_open = self._folder.open_stays()
        if all(still_open.get(stay_id) == entry for stay_id, entry in sent.items()):
            return _NEVER
        holders, _ = self._folder.stays(min(begins.values()), _NEVER)
        changed = [i for i, entry in sent.items() if i in holders and list(holders[i]) != entry[1:]]
        return min((begins[stay_id] for stay_id in changed), default=_NEVER)

    def _survey(self, month: str, size_bytes: int, sent: _Progress | None) -> _Survey | None:
        first = count = 0
        first_new, latest, reaches, late_lines = _NEVER, 0.0, 0.0, []
        is_open = False
        for line in self._folder.lines(month):
            if line["ev"] == "gap":
                continue
            first = first or int(line["t"])
            # A file that begins elsewhere is another one, begun after everything was pruned.
            if not sent or sent.first_minute != first or count >= sent.line_count:
                first_new = min(first_new, line["t"])
            if line["t"] < latest:
                late_lines.append(line)
            is_open, latest, reaches = line is self._folder.in_progress, max(latest, line["t"]), line["t"] + line["to"]
            count += not is_open
        # An older copy has nothing to add.
        if not first or (sent and sent.first_minute == first and (count, reaches) < (sent.line_count, sent.reaches)):
            return None
        resume_from = int(self._folder.in_progress["t"]) if is_open and self._folder.in_progress else None
        return _Survey(_Progress(first, count, size_bytes, reaches, resume_from), first_new, late_lines)

    def _in_order(self, month: str, survey: _Survey, since: float) -> Iterator[Line]:
        def punctual() -> Iterator[Line]:
            latest = 0.0
            for line in self._folder.lines(month, lambda _: None):
                if line["ev"] == "minute" and line["t"] >= latest:
                    latest = line["t"]
                    yield line

        def moment(line: Line) -> float:
            return float(line["t"])

        first, last = _bounds(month)
        merged = heapq.merge(punctual(), sorted(survey.late_lines, key=moment), key=moment)
        return (line for line in merged if max(since, first) <= line["t"] < last)

    def _push_month(self, month: str, sent: _Progress | None, renamed_from: float) -> bool:
        """Whether its files have changed."""
        first, last = _bounds(month)
        size_bytes = sum(file.size() for file in self._folder.months[month])
        in_progress = self._folder.in_progress
        is_live = in_progress is not None and month_of(in_progress["t"]) == month
        if sent and sent.size_bytes == size_bytes and sent.resume_from is None and renamed_from >= last and not is_live:
            return False
        if not (survey := self._survey(month, size_bytes, sent)):
            return False
        resumes = _NEVER if not sent or sent.resume_from is None else sent.resume_from
        # What precedes the file's first minute may have been pruned from it, and is the database's to keep.
        first_filed = min([survey.progress.first_minute, *(line["t"] for line in survey.late_lines)])
        earliest = max(min(survey.first_new, resumes, renamed_from), first_filed, first)
        if earliest >= last:
            self._mark(month, survey.progress)
            return True
        since = int(earliest // 60 * 60)
        holders, _ = self._folder.stays(since, last)

        def send(lines: list[Line], until: int, progress: _Progress) -> None:
            rows, database = rows_of(lines, holders, self._names), self._database
            with database.transaction():
                database.ask(f"DELETE FROM gpu_user_history WHERE {within(self._id, [(since, until)])}")
                for start in range(0, len(rows), _ROWS_A_STATEMENT):
                    database.ask(
                        f"INSERT INTO gpu_user_history VALUES {','.join(rows[start : start + _ROWS_A_STATEMENT])}"
                    )
                roll_up(database, self._id, since, until)
                self._mark(month, progress)
            self.row_count += len(rows)

        batch: list[Line] = []
        weight = 0
        for line in self._in_order(month, survey, since):
            minute = int(line["t"] // 60 * 60)
            if weight >= _STAYS_A_TRANSACTION and minute > batch[-1]["t"]:
                send(batch, minute, survey.progress._replace(resume_from=minute))
                batch, weight, since = [], 0, minute
            batch.append(line)
            weight += len(line["id"]) or 1
        send(batch, last, survey.progress)
        return True

    def _mark(self, month: str, progress: _Progress) -> None:
        self._database.ask("REPLACE INTO push_progress VALUES (%s, %s, %s, %s, %s, %s, %s)", self._id, month, *progress)

    def _replace_gaps(self, since: float) -> None:
        def exact(moment: float) -> str:
            seconds, milliseconds = divmod(round(moment * 1000), 1000)
            return f"{utc(seconds)}.{milliseconds:03}"

        database, gaps = self._database, self._folder.gaps_since(since)
        with database.transaction():
            database.ask("DELETE FROM gaps WHERE server_id = %s AND until > %s", self._id, exact(since))
            database.ask_for_each(
                "REPLACE INTO gaps VALUES (%s, %s, %s, %s, %s)",
                [
                    (self._id, exact(g.since), exact(g.until), -1 if g.gpu is None else g.gpu, g.reason[:255])
                    for g in gaps
                ],
            )

    def _push_spans(self, since: float) -> None:
        _, spans = self._folder.stays(since, _NEVER, with_holders=False)
        self.row_count += sum(span.end > since for span in spans)
        self._database.ask_for_each(
            "REPLACE INTO unmetered_use VALUES (%s, %s, %s, %s, %s, %s, %s)",
            [
                (self._id, utc(begin), utc(end), holder.gpu, pid, self._names.user_id(holder.user), holder.access)
                for holder, pid, begin, end in spans
            ],
        )


def push(url: str, state_dir: str, now: float, warn: Warn) -> int:
    """Returns how many rows of use it sent."""
    server_id = Folder(state_dir, now, warn).server.id
    with connect(url) as database:
        # Deleting a range would otherwise lock the gap beside it, where the next server's rows go.
        database.ask("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        migrate(database)
        with database.lock(server_id):
            # Read under the lock, so that it is no older than what another push has just sent.
            sending = _Push(database, Folder(state_dir, now, warn))
            sending.run()
    return sending.row_count
