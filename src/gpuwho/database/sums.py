"""Sums over the tables of use, and the roll-ups that are made from the minutes."""

from collections.abc import Iterator

import orjson

from gpuwho.database.connection import Database
from gpuwho.database.layout import BASICS, DETAIL_FIGURES, DETAILS, epoch, utc
from gpuwho.history.query.amounts import Amount

# What `access` holds in a minute with several paths. `access_split` then has each one's figures.
MIXED = "mixed"
SPLIT_KEYS = ("active_ms", "metered_ms", "guessed_ms", "vram_bytes", "peak_bytes")
MOMENT = epoch("`timestamp`")

Stretches = list[tuple[int, int]]
# The value of the caller's bucket, then that of its card, the user's id, the access path, the account's id, the sums.
Sum = tuple[int, int, int, str, int, Amount]


def _in_any(stretches: Stretches) -> str:
    """Halved again and again, because the server tries the terms of a flat list one by one on every row."""
    if len(stretches) == 1:
        return f"`timestamp` >= '{utc(stretches[0][0])}' AND `timestamp` < '{utc(stretches[0][1])}'"
    half = len(stretches) // 2
    middle, earlier, later = utc(stretches[half][0]), _in_any(stretches[:half]), _in_any(stretches[half:])
    return f"(`timestamp` < '{middle}' AND {earlier} OR `timestamp` >= '{middle}' AND {later})"


def within(server_id: int, stretches: Stretches) -> str:
    """The stretches are in order, and do not overlap."""
    return f"server_id = {server_id} AND {_in_any(stretches)}"


def _summed(table: str) -> str:
    names = DETAIL_FIGURES if table in DETAILS.values() else DETAIL_FIGURES[:5]
    return ", ".join(f"MAX({name})" if name == "peak_bytes" else f"SUM({name})" for name in names)


def _sum_history(database: Database, where: str, bucket: str, card: str) -> Iterator[Sum]:
    seconds = ", ".join(f"SUM({kind}_seconds) * 1000" for kind in ("active", "metered", "guessed"))
    table = "gpu_user_history FORCE INDEX (PRIMARY)"
    sums = database.ask(
        f"SELECT {bucket}, {card}, user_id, access, {seconds}, SUM(vram_bytes), MAX(peak_bytes) "
        f"FROM {table} WHERE {where} GROUP BY 1, 2, 3, 4 ORDER BY NULL"
    )
    for bucket_value, card_value, user_id, access, *figures in sums:
        if access != MIXED:
            yield bucket_value, card_value, user_id, access, 0, Amount(*[int(figure or 0) for figure in figures])
    if any(row[3] == MIXED for row in sums):
        mixed = f"SELECT {bucket}, {card}, user_id, access_split FROM {table} WHERE {where} AND access = '{MIXED}'"
        for bucket_value, card_value, user_id, split in database.ask(mixed):
            for access, share in orjson.loads(split).items():
                yield bucket_value, card_value, user_id, access, 0, Amount(*[share[key] for key in SPLIT_KEYS])


def sum_table(database: Database, table: str, where: str, bucket: str, card: str) -> Iterator[Sum]:
    """`bucket` and `card` are SQL for whole numbers to group by."""
    if table == BASICS[60]:
        yield from _sum_history(database, where, bucket, card)
        return
    account = "account_id" if table in DETAILS.values() else "0"
    # The figures come as one column, because PyMySQL takes each value apart in Python, which is slow.
    for bucket_value, card_value, user_id, access, account_id, figures in database.ask(
        f"SELECT {bucket}, {card}, user_id, access, {account}, CONCAT_WS(',', {_summed(table)}) "
        f"FROM {table} WHERE {where} GROUP BY 1, 2, 3, 4, 5 ORDER BY NULL"
    ):
        yield bucket_value, card_value, user_id, access, account_id, Amount(*map(int, figures.split(",")))


def _hours(server_id: int, since: int, until: int) -> str:
    return within(server_id, [(since // 3600 * 3600, -(-until // 3600) * 3600)])


def roll_up_details(database: Database, server_id: int, since: int, until: int) -> None:
    """Makes the hours that this stretch touches afresh."""
    where = _hours(server_id, since, until)
    for step_s, finer_s in ((900, 60), (3600, 900)):
        table, start = DETAILS[step_s], f"`timestamp` - INTERVAL (MINUTE(`timestamp`) MOD {step_s // 60}) MINUTE"
        database.ask(f"DELETE FROM {table} WHERE {where}")
        database.ask(
            f"INSERT INTO {table} SELECT {start}, server_id, gpu_id, user_id, access, account_id, {_summed(table)} "
            f"FROM {DETAILS[finer_s]} WHERE {where} GROUP BY 1, 2, 3, 4, 5, 6"
        )


def roll_up_basics(database: Database, server_id: int, since: int, until: int) -> None:
    """The same for the basic tables, from the details' roll-ups."""
    where = _hours(server_id, since, until)
    for step_s in (3600, 900):
        table = BASICS[step_s]
        database.ask(f"DELETE FROM {table} WHERE {where}")
        database.ask(
            f"INSERT INTO {table} SELECT `timestamp`, server_id, gpu_id, user_id, access, {_summed(table)} "
            f"FROM {DETAILS[step_s]} WHERE {where} AND (active_ms OR byte_minutes) GROUP BY 1, 2, 3, 4, 5"
        )
