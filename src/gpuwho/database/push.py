"""Sending a state directory's history to the database.

A push compares the folder's sums for each hour with the database's, and sends the minutes of those that differ. Of
two versions of a minute the fuller one stays. So it can be repeated or cut off anywhere, and takes nothing away when
the folder was pruned, damaged or restored from a backup.
"""

from itertools import pairwise
from operator import attrgetter

import orjson

from gpuwho.database import reassignments, rows, unmetered
from gpuwho.database.backfill import backfill
from gpuwho.database.connection import Database, connect
from gpuwho.database.ids import Ids, Names
from gpuwho.database.layout import DETAILED_MARK, epoch, utc
from gpuwho.database.schema import migrate
from gpuwho.database.source import UNFINISHED, DatabaseSource
from gpuwho.history import Line, Warn
from gpuwho.history.query import spans
from gpuwho.history.query.amounts import HOUR_MS
from gpuwho.history.query.folder import Folder
from gpuwho.history.query.gaps import Timeline, outside
from gpuwho.history.query.minutes import MINUTE_MS, Run
from gpuwho.history.query.stays import Stay
from gpuwho.history.query.totals import Query, Totals
from gpuwho.history.store.lines import collection_paused
from gpuwho.history.store.months import list_files, month_start
from gpuwho.history.store.reassignments import Reassignments
from gpuwho.history.store.records import Gap
from gpuwho.history.times import LAST_DAY, LATEST

_BY_CARD_AND_OWNER = Query(attrgetter("device", "owner"), by_access=True)
# A transaction has up to a day. An accounting record, too, dates a stay from up to a day before the tick that wrote it.
_DAY_S = 86400
# Their minutes are held in memory together. Fewer would mean reading the month's file more often.
_DAYS_A_READING = 11


class _Push:
    def __init__(self, database: Database, folder: Folder, now: float) -> None:
        self._database, self._folder = database, folder
        self._ids = Ids(database, folder.server)
        self._ids.check_is_no_clone()
        backfill(database, self._ids.server_id)
        self._stored = stored = DatabaseSource(database, self._ids.server_id, Names(database), now)
        self._observed_until = folder.observed_until or folder.last_minute_end()
        # An older copy of the folder only adds what is missing, unless the server's clock was ahead at the last push.
        self._is_current = not (self._observed_until or 0) < (stored.observed_until or 0) <= now + 60
        # A folder that was restored from a backup may lack some corrections, and must not undo them.
        sent = stored.reassignments.records
        self._corrections = reassignments.unsent(folder.reassignments.records, sent) if self._is_current else []
        folder.reassignments = Reassignments(sent + self._corrections)
        self._timeline = Timeline()
        self._stored_observed: list[spans.Span] = []
        self.row_count = 0

    def run(self) -> None:
        database, folder, stored, server_id = self._database, self._folder, self._stored, self._ids.server_id
        if self._is_current:
            self._ids.describe_server()
        sizes = dict.fromkeys(folder.usage.months, 0)
        for file in list_files(folder.state_dir):
            sizes[file.month] = sizes.get(file.month, 0) + file.size()
        open_stays = {
            stay.id: [int(stay.t0 - 60 - stay.swing_s), stay.who.owner, stay.who.access, stay.who.guess, stay.uuid]
            for stay in (folder.checkpoint.open if folder.checkpoint else ())
        }
        starts = sorted(map(month_start, sizes)) or [0]
        # What precedes the first file was pruned. If the database reaches back so far, it has a better account of it.
        starts[0] *= not stored.is_incomplete and (stored.begins or LATEST) < starts[0]
        # What `prune --db` deleted stays deleted.
        for (kept_from,) in database.ask(f"SELECT {epoch('until')} FROM pruned WHERE server_id = %s", server_id):
            starts = sorted({max(start, kept_from) for start in starts})
            sizes = {month: size for month, size in sizes.items() if month_start(month) >= kept_from}
        changed_from = 0 if self._corrections else self._changed_from(sizes, open_stays)
        stretches = [(since, until) for since, until in pairwise([*starts, LAST_DAY]) if until > changed_from]
        self._stored_observed = stored.observed(stretches[0][0], LAST_DAY)
        for since, until in stretches:
            self._push_stretch(since, until)
        with database.transaction():
            self._replace_gaps(stretches[0][0])
            if self._is_current:
                marks = [(server_id, month, size) for month, size in sizes.items()]
                database.ask("DELETE FROM push_progress WHERE server_id = %s AND month != %s", server_id, DETAILED_MARK)
                reassignments.append(database, server_id, len(stored.reassignments.records), self._corrections)
                database.ask_for_each("INSERT INTO push_progress VALUES (%s, %s, 0, 0, %s, 0, NULL)", marks)
                database.ask(
                    "UPDATE servers SET observed_until = %s, open_stays = %s WHERE server_id = %s",
                    *(self._observed_until, orjson.dumps(open_stays).decode(), server_id),
                )

    def _changed_from(self, sizes: dict[str, int], open_stays: Line) -> float:
        """The earliest time of which the folder may say something new."""
        marks = "SELECT month, size_bytes FROM push_progress WHERE server_id = %s"
        sent_sizes = {row[0]: row[1] for row in self._database.ask(marks, self._ids.server_id)}
        moments = [month_start(month) for month, size in sizes.items() if sent_sizes.get(month) != size]
        # A running stay's owner can be found late, and its minutes then move to that user.
        sent = orjson.loads(self._stored.open_stays or "{}")
        moments += [entry[0] for stay_id, entry in sent.items() if entry != open_stays.get(stay_id)]
        return min([(self._stored.observed_until or 0) - _DAY_S, self._observed_until or 0, *moments])

    def _push_stretch(self, since: int, until: int) -> None:
        folder, stays = self._folder, list[Stay]()
        hourly = Totals(_BY_CARD_AND_OWNER, range(since * 1000, until * 1000 + 1, HOUR_MS))
        for record in folder.records(since, until, self._timeline):
            if isinstance(record, Run):
                hourly.add(record)
                stays += record.holders
            else:
                stays += [stay for stay in record if stay.presence or (stay.begin < until and stay.seen > since)]
        metered_from = min(folder.metered_from, (self._stored.first_minute or LATEST) + 60)
        pruned_until, known = self._pruned_until(), self._better_known(since, until)
        reassigned = {name for record in folder.reassignments.records for name in (record.to, *record.owners)}
        whole, by_minute = unmetered.split(stays, max(since, pruned_until), until, int(metered_from), known, reassigned)
        hourly.add(by_minute)
        hourly.finish()

        days = self._differing_hours(hourly, since, until)
        if self._is_current and len(days) > 2:
            unfinished = "REPLACE INTO push_progress VALUES (%s, %s, 0, 0, 0, 0, NULL)"
            self._database.ask(unfinished, self._ids.server_id, UNFINISHED)
        replaced = stays if self._is_current else []
        self.row_count += unmetered.send(self._database, self._ids, whole, replaced, max(since, pruned_until), until)
        for first in range(0, len(days), _DAYS_A_READING):
            self._send_days(days[first : first + _DAYS_A_READING], by_minute)

    def _pruned_until(self) -> int:
        """The start of the folder's first minute, if the database has earlier ones that were observed."""
        first = min([self._folder.metered_from, *(begin for begin, _ in self._timeline.observed())])
        is_pruned = self._stored.has_usage(0, min(first, LAST_DAY))
        return int(min(first, self._stored.observed_until or 0)) if is_pruned else 0

    def _better_known(self, since: int, until: int) -> list[spans.Span]:
        """Of the folder's gaps, what the database observed, as after a restore."""
        only_stored, known = spans.merged(self._only_stored()), []
        for gap in self._folder.gaps(since, until, self._timeline):
            span = gap.since, gap.until
            parts = spans.without(span, spans.without(span, only_stored)) if gap.gpu is None else []
            # The timeline has been followed only up to `until`.
            if parts and parts[-1][1] > until:
                later = spans.merged(self._folder.observed(until, gap.until))
                parts = [rest for part in parts for rest in spans.without(part, later)]
            # Time that a stepped clock skipped looks observed too, but has no usage.
            if any(end - begin > 60 and self._stored.has_usage(begin, end) for begin, end in parts):
                known.append((gap.since, parts[-1][1]))
        return known

    def _only_stored(self) -> list[spans.Span]:
        observed = spans.merged(self._timeline.observed())
        return [part for span in self._stored_observed for part in spans.without(span, observed)]

    def _differing_hours(self, hourly: Totals, since: int, until: int) -> list[tuple[int, int]]:
        """For each day that has any, from the first to the last of them."""
        ours = rows.rows_of(hourly, since, 3600, self._ids)
        theirs = rows.read_rows(self._database, "detail_hours", self._ids.server_id, since, until)
        days: dict[int, tuple[int, int]] = {}
        # With a steady job, different minutes can have the same sums.
        new = [part for span in self._timeline.observed() for part in spans.without(span, self._stored_observed)]
        new_s = spans.length_before(new)
        for hour in sorted(h for h in ours if ours[h] != theirs[h] or new_s(h + 3600) - new_s(h) > 1):
            days[hour // _DAY_S] = days.get(hour // _DAY_S, (hour, 0))[0], hour + 3600
        return list(days.values())

    def _send_days(self, days: list[tuple[int, int]], stays: list[Stay]) -> None:
        first, last, server_id = days[0][0], days[-1][1], self._ids.server_id
        records = self._folder.records(first, last, Timeline())
        runs = [run for run in records if isinstance(run, Run) and run.begin < last and run.end > first]
        for since, until in days:
            totals = Totals(_BY_CARD_AND_OWNER, range(since * 1000, until * 1000 + 1, MINUTE_MS))
            for run in [run for run in runs if run.begin < until and run.end > since]:
                totals.add(run)
            totals.add(stays)
            totals.finish()
            stored, newer = rows.read_rows(self._database, "detail_minutes", server_id, since, until), {}
            for moment, ours in rows.rows_of(totals, since, 60, self._ids).items():
                if (theirs := stored.get(moment)) != ours and (not theirs or self._prevails(ours, theirs)):
                    newer[moment] = ours
            if newer:
                joint_peaks = rows.joint_peaks_of(totals, since, self._ids)
                self.row_count += rows.replace_minutes(self._database, server_id, newer, joint_peaks)

    def _prevails(self, ours: rows.Rows, theirs: rows.Rows) -> bool:
        unknown = self._ids.unknown_gpu_id
        return not rows.has_more(theirs, ours, unknown) if self._is_current else rows.has_more(ours, theirs, unknown)

    def _replace_gaps(self, since: int) -> None:
        """A gap is left only where neither side observed the time."""
        folder, stored = self._folder, self._stored
        ours, theirs = folder.gaps(since, LAST_DAY, self._timeline), stored.gaps(since, LAST_DAY)
        observed = self._timeline.observed()
        # Those that had not ended are known only from the fresher side.
        if self._is_current:
            theirs = [gap for gap in theirs if gap.until <= (stored.observed_until or 0) + 1e-3]
            begins = min([folder.begins or 0, *(begin for begin, _ in observed)])
            if stored.observed_until and begins > stored.observed_until + 60:
                theirs.append(Gap(stored.observed_until, begins, "it was pruned before it was pushed"))
        else:
            ours = [gap for gap in ours if gap.until <= (self._observed_until or 0)]
        gaps = outside(theirs, [*observed, *((gap.since, gap.until) for gap in ours if gap.gpu is None)])
        gaps += outside(ours, self._only_stored())

        def exact(moment: float) -> str:
            seconds, milliseconds = divmod(round(moment * 1000), 1000)
            return f"{utc(seconds)}.{milliseconds:03}"

        server_id = self._ids.server_id
        self._database.ask("DELETE FROM gaps WHERE server_id = %s AND until > %s", server_id, exact(since))
        self._database.ask_for_each(
            "REPLACE INTO gaps VALUES (%s, %s, %s, %s, %s)",
            [(server_id, exact(g.since), exact(g.until), -1 if g.gpu is None else g.gpu, g.reason[:255]) for g in gaps],
        )


def push(url: str, state_dir: str, now: float, warn: Warn) -> int:
    """Returns how many rows of use it sent."""
    server_id = Folder(state_dir, now, warn).server.id
    with connect(url) as database:
        # Deleting a range would otherwise lock the gap beside it, where the next server's rows go.
        database.ask("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        migrate(database)
        with database.lock(server_id), collection_paused():
            # Read under the lock, so that it is no older than what another push has just sent.
            sending = _Push(database, Folder(state_dir, now, warn), now)
            sending.run()
    return sending.row_count
