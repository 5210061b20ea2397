"""The two lines of the event log that a stay becomes."""

from gpuwho.history import FORMAT_VERSION, Line
from gpuwho.history.collect.observation import AccountingRecord
from gpuwho.history.store.checkpoint import OpenStay
from gpuwho.units import MIB


def _head(kind: str, t: float, stay: OpenStay) -> Line:
    return {"v": FORMAT_VERSION, "ev": kind, "t": int(t), "gpu": stay.gpu, "pid": stay.pid, "pst": stay.pst}


def _known(**values: object) -> Line:
    return {key: value for key, value in values.items() if value is not None}


def start_event(stay: OpenStay) -> Line:
    booted = None if stay.booted is None else round(stay.booted, 1)
    identity = _known(id=stay.id, uuid=stay.uuid, boot=stay.boot, ticks=stay.ticks, booted=booted)
    return _head("start", stay.t0, stay) | stay.who.to_line() | identity


def _mib(size_bytes: int | None) -> int | None:
    return None if size_bytes is None else round(size_bytes / MIB)


def end_event(stay: OpenStay, now: float, record: AccountingRecord | None = None) -> Line:
    """The end repeats whose the stay was, so that it needs no start that was pruned or torn."""
    step_s = round(stay.step_s)
    sampled_util = round(stay.util_seconds / stay.sampled_s) if stay.sampled_s else None
    if record:
        # The record's times are on the clock as it was when the process opened the GPU.
        end = int(min(max(record.end + stay.step_s, stay.t0 + step_s), now))
        util = sampled_util if record.util is None else record.util
        peak_bytes = record.max_mem_bytes or (stay.peak_bytes if stay.sampled else None)
        outcome = _known(end=end, dur_s=round(record.end - record.start), avg_util=util, max_mem_mb=_mib(peak_bytes))
    else:
        end = max(int(stay.seen), stay.t0 + step_s)
        outcome = {"end": end, "dur_s": end - stay.t0 - step_s}
        if stay.sampled:
            outcome |= _known(avg_util=sampled_util, max_mem_mb=_mib(stay.peak_bytes))
    source = "acct" if record else "sampled" if stay.sampled else "tick"
    swing_s = round(stay.swing_s) if stay.swing_s > abs(stay.step_s) + 1 else None
    identity = _known(src=source, id=stay.id, t0=stay.t0, step_s=step_s or None, swing_s=swing_s, uuid=stay.uuid)
    if stay.swing_s and stay.booted:
        identity["booted"] = round(stay.booted - stay.step_s, 1)
    # Never in an earlier month than its start or its usage, even if the clock went back.
    return _head("end", max(now, stay.t0, stay.latest, stay.seen), stay) | outcome | identity | stay.who.to_line()
