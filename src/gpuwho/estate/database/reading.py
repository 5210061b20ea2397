"""Servers' histories as the database has them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any

from gpuwho.errors import GpuwhoError
from gpuwho.estate.database.connection import Database, connect
from gpuwho.estate.database.schema import epoch, utc, version_of
from gpuwho.estate.database.summing import HOUR_S, MOMENT, sum_hours, sum_minutes, within
from gpuwho.estate.use import Amounts, Holder, Record, Span
from gpuwho.history.gaps import Gap
from gpuwho.history.identity import Device, Server

# A server that has been silent for longer than a few pushes is missing from the bill, which must say so.
_SILENCE_S = 1800


def _split(edges: list[int]) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The stretches of whole hours that no edge cuts, and the minutes that are left."""
    hours: list[tuple[int, int]] = []
    minutes = []
    for since, until in pairwise(edges):
        first, last = -(-since // HOUR_S) * HOUR_S, until // HOUR_S * HOUR_S
        if first >= last:
            minutes.append((since, until))
            continue
        hours.append((hours.pop()[0] if hours and hours[-1][1] == first else first, last))
        minutes += [stretch for stretch in ((since, first), (last, until)) if stretch[0] < stretch[1]]
    return hours, minutes


class _Stored:
    def __init__(self, database: Database, row: tuple[Any, ...], users: dict[int, str], now: float) -> None:
        self._database, self._users, self._now = database, users, now
        self._id, self.observed_until, *facts = row
        self.state_dir: str | None = None
        gpus = database.ask(
            "SELECT gpu_id, uuid, gpu_index, model, mem_total_bytes, present FROM gpus WHERE server_id = %s", self._id
        )
        self._models: dict[int, str] = {gpu[0]: gpu[3] or "" for gpu in gpus}
        self.server = Server(*facts)
        self.server.gpus = [Device(*gpu[1:]) for gpu in gpus if gpu[3]]
        firsts = database.ask(
            f"SELECT {epoch('MIN(`timestamp`)')} FROM gpu_user_history WHERE server_id = %s "
            f"UNION ALL SELECT {epoch('MIN(since)')} FROM unmetered_use WHERE server_id = %s",
            *(self._id, self._id),
        )
        self.begins: float | None = min((first // 60 * 60 for (first,) in firsts if first is not None), default=None)

    def _amounts(self, edges: list[int]) -> Amounts:
        # Cards of one model are summed together, under the id of the first.
        firsts = {model: gpu_id for gpu_id, model in reversed(self._models.items())}
        cases = "".join(f" WHEN {gpu_id} THEN {firsts[model]}" for gpu_id, model in self._models.items())
        card, period = (
            f"CASE gpu_id{cases} END" if cases else "gpu_id",
            f"INTERVAL({MOMENT}, {', '.join(map(str, edges))}) - 1",
        )
        amounts = Amounts()
        for index, gpu_id, user_id, access, amount in chain.from_iterable(
            summed(self._database, within(self._id, stretches), period, card)
            for summed, stretches in zip((sum_hours, sum_minutes), _split(edges), strict=True)
            if stretches
        ):
            amounts[index, self._users.get(user_id, "unknown"), access, self._models.get(gpu_id, "")].add(amount)
        return amounts

    def read(self, edges: list[int]) -> Record:
        where = f"WHERE server_id = {self._id} AND since < '{utc(edges[-1])}' AND until > '{utc(edges[0])}'"
        spans = [
            Span(Holder(self._users.get(user_id, "unknown"), access, False, "", gpu), pid, begin, end)
            for user_id, access, gpu, pid, begin, end in self._database.ask(
                f"SELECT user_id, access, gpu_index, pid, {epoch('since')}, {epoch('until')} FROM unmetered_use {where}"
            )
        ]
        moments = ", ".join(f"{epoch(end)} + MICROSECOND({end}) / 1e6" for end in ("since", "until"))
        gaps = [
            Gap(since, until, reason, None if gpu < 0 else gpu)
            for since, until, reason, gpu in self._database.ask(
                f"SELECT {moments}, reason, gpu_index FROM gaps {where}"
            )
        ]
        if self.observed_until and self._now - self.observed_until > _SILENCE_S:
            explained_until = max([self.observed_until, *(gap.until for gap in gaps if gap.gpu is None)])
            gaps.append(Gap(explained_until, self._now, "nothing later has been pushed", None))
        return Record(self._amounts(edges), spans, gaps)


@contextmanager
def histories_at(url: str, now: float) -> Iterator[list[_Stored]]:
    with connect(url) as database:
        if not version_of(database):
            raise GpuwhoError(f"{database.label} holds no history: has `gpuwho push` run yet?")
        database.ask("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        database.ask("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")
        users = {user_id: name for user_id, name in database.ask("SELECT user_id, username FROM users")}  # noqa: C416
        servers = database.ask(
            "SELECT server_id, observed_until, identity, hostname, cores, threads, memory_bytes FROM servers"
        )
        yield [_Stored(database, row, users, now) for row in servers]
