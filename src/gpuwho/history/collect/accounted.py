"""Which of the driver's accounting records have been dealt with, so that none becomes a second stay.

The checkpoint keeps a time for each recent pid of a card, and one for all the card's other pids. A record that began
by then has been dealt with.
"""

from gpuwho.history.collect.observation import AccountingRecord
from gpuwho.history.store.checkpoint import Checkpoint

# How far the driver's timestamps may be from ours.
TOLERANCE_S = 2.0
# After this long a pid's time is folded into its card's, so that the checkpoint grows only with what is running.
_PID_LIFE_S = 120.0


def note_seen(checkpoint: Checkpoint, card: str, pid: int, moment: float) -> None:
    """The driver may list a process's record only once it has closed the GPU, long after we last saw it."""
    checkpoint.accounted[f"{card}/{pid}"] = max(checkpoint.accounted.get(f"{card}/{pid}", 0.0), moment)


def note_record(checkpoint: Checkpoint, card: str, record: AccountingRecord, stay_begin: float = 0.0) -> None:
    """The record's own start needs no tolerance, which would hide the next process to get this pid.

    It may span several stays of a process that was parked, and no other record of those is to count either.
    """
    checkpoint.accounted[f"{card}/{record.pid}"] = max(record.start, stay_begin) - TOLERANCE_S + 1e-3


def is_dealt_with(checkpoint: Checkpoint, card: str, record: AccountingRecord) -> bool:
    moment = max(checkpoint.accounted.get(f"{card}/{pid}", 0.0) for pid in (record.pid, ""))
    return record.start <= max(moment + TOLERANCE_S, checkpoint.accounted_before)


def follow_clock(checkpoint: Checkpoint, card: str, records: list[AccountingRecord], last_tick: float) -> None:
    """After the clock went back, the card's time would hide every new record until the clock had caught up.

    Those of this one tick cannot be told from old ones, and are missed rather than counted twice.
    """
    if checkpoint.accounted.get(f"{card}/", 0.0) > last_tick:
        for record in [record for record in records if is_dealt_with(checkpoint, card, record)]:
            note_seen(checkpoint, card, record.pid, record.start)
        checkpoint.accounted[f"{card}/"] = last_tick - TOLERANCE_S


def forget_old_pids(checkpoint: Checkpoint, now: float) -> None:
    for key, moment in list(checkpoint.accounted.items()):
        if moment < now - _PID_LIFE_S and not key.endswith("/"):
            del checkpoint.accounted[key]
            every_pid = key[: key.rfind("/") + 1]
            checkpoint.accounted[every_pid] = max(checkpoint.accounted.get(every_pid, 0.0), moment)
