"""Servers' histories as the database has them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from gpuwho.database.connection import Database, connect
from gpuwho.database.schema import ROLL_UPS, epoch, utc, version_of
from gpuwho.database.sums import MOMENT, Stretches, Sum, sum_minutes, sum_roll_up, within
from gpuwho.errors import GpuwhoError
from gpuwho.history.query.amounts import Amounts, Holder, Record, Span
from gpuwho.history.query.gaps import Gap
from gpuwho.history.store.server_file import Device, Server

# A server that has been silent for longer than a few pushes is missing from the bill, which must say so.
_SILENCE_S = 1800


def _split(stretches: Stretches, step_s: int) -> tuple[Stretches, Stretches]:
    """The runs of whole steps within the stretches, and what is left."""
    whole: Stretches = []
    rest = []
    for since, until in stretches:
        first, last = -(-since // step_s) * step_s, until // step_s * step_s
        if first >= last:
            rest.append((since, until))
            continue
        whole.append((whole.pop()[0] if whole and whole[-1][1] == first else first, last))
        rest += [stretch for stretch in ((since, first), (last, until)) if stretch[0] < stretch[1]]
    return whole, rest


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
        amounts, rest = Amounts(), list(pairwise(edges))
        sums: list[Sum] = []
        for table, step_s in ROLL_UPS.items():
            whole, rest = _split(rest, step_s)
            sums += sum_roll_up(self._database, table, within(self._id, whole), period, card) if whole else ()
        sums += sum_minutes(self._database, within(self._id, rest), period, card) if rest else ()
        for index, gpu_id, user_id, access, amount in sums:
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
