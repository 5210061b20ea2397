"""Time that nobody observed."""

from typing import NamedTuple

from gpuwho.history import Line
from gpuwho.history.store.checkpoint import Checkpoint
from gpuwho.history.times import format_moment
from gpuwho.units import format_span


class Gap(NamedTuple):
    since: float
    until: float
    reason: str
    gpu: int | None

    @classmethod
    def from_line(cls, line: Line) -> "Gap":
        return cls(line["since"], line["t"], line["reason"], line.get("gpu"))

    def within(self, since: float, until: float) -> "Gap | None":
        clipped = self._replace(since=max(self.since, since), until=min(self.until, until))
        return clipped if clipped.since < clipped.until else None

    def to_json(self) -> Line:
        return {"from": int(self.since), "to": int(self.until), "gpu": self.gpu, "reason": self.reason}


def ongoing_gaps(checkpoint: Checkpoint, now: float) -> list[Gap]:
    gaps = [Gap(b.since, now, b.reason, int(key) if key.isdigit() else None) for key, b in checkpoint.blind.items()]
    if (
        "" not in checkpoint.blind
        and checkpoint.observed_until
        and now - checkpoint.observed_until > checkpoint.allowance_s
    ):
        gaps.append(Gap(checkpoint.observed_until, now, "the collector is not running", None))
    return gaps


def unobserved_s(gaps: list[Gap]) -> float:
    """The time that any of them covers."""
    total_s = reached = 0.0
    for gap in sorted(gaps, key=lambda gap: gap.since):
        total_s, reached = total_s + max(gap.until - max(gap.since, reached), 0), max(reached, gap.until)
    return total_s


def describe_gaps(gaps: list[Gap]) -> str:
    longest = max(gaps, key=lambda gap: gap.until - gap.since)
    count = "1 gap," if len(gaps) == 1 else f"{len(gaps)} gaps, the longest"
    where = "" if longest.gpu is None else f"GPU {longest.gpu}: "
    return (
        f"{format_span(unobserved_s(gaps))} went unobserved and has no GiB-hours: "
        f"{count} from {format_moment(longest.since)} ({where}{longest.reason})"
    )
