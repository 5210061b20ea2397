"""Minutes as rows of `gpu_user_history`, written as SQL: they hold only numbers and names of our own."""

from collections import defaultdict
from collections.abc import Mapping

import orjson

from gpuwho.database.ids import Names
from gpuwho.database.schema import utc
from gpuwho.database.sums import MIXED, SPLIT_KEYS
from gpuwho.history import Line
from gpuwho.history.query.amounts import Amount, Holder
from gpuwho.history.query.minutes import card_uses, runs
from gpuwho.units import MIB


def _values(shares: dict[str, Amount], peak_bytes: int) -> str:
    if len(shares) == 1:
        ((access, total),), split = shares.items(), "NULL"
    else:
        access, total = MIXED, Amount()
        for share in shares.values():
            total.add(share)
        figures = {name: dict(zip(SPLIT_KEYS, share.figures(), strict=True)) for name, share in shares.items()}
        split = f"'{orjson.dumps(figures).decode()}'"
    memory = f"{total.byte_minutes},{peak_bytes}" if total.metered_ms else "NULL,NULL"
    seconds = f"{total.card_ms / 1000},{total.metered_ms / 1000},{total.guessed_ms / 1000}"
    return f"{memory},{seconds},'{access}',{split}"


def rows_of(lines: list[Line], holders: Mapping[str, Holder], names: Names) -> list[str]:
    """A minute that was interrupted, or lived through twice, has several lines and still one row."""
    minutes: dict[tuple[int, int, int], dict[str, Amount]] = defaultdict(dict)
    peaks: dict[tuple[int, int, int], int] = defaultdict(int)
    for run in runs(lines, (0, float("inf"))):
        for holder, times, byte_minutes, peak_mib, total_peak_mib in card_uses(run, holders):
            gpu_id, user_id = names.gpu_id(holder), names.user_id(holder.user)
            for access, time in times.items():
                for position, line in enumerate(run):
                    key, amount = (int(line["t"] // 60 * 60), gpu_id, user_id), Amount(*time.figures())
                    if access in byte_minutes:
                        amount.byte_minutes = byte_minutes[access][position]
                        amount.peak_bytes = int(peak_mib[access][position] * MIB)
                        peaks[key] = max(peaks[key], int(total_peak_mib[position] * MIB))
                    if (earlier := minutes[key].setdefault(access, amount)) is not amount:
                        earlier.add(amount)
    stamps = {moment: utc(moment) for moment in {key[0] for key in minutes}}
    return [
        f"('{stamps[key[0]]}',{names.server_id},{key[1]},{key[2]},{_values(minutes[key], peaks[key])})"
        for key in sorted(minutes)
    ]
