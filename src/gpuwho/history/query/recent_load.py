"""Each card's load and memory in the recent past, from the resident collector's gauges."""

from gpuwho.devices.readings import GAUGES
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import load_checkpoint_if_sound
from gpuwho.history.store.gauge_files import FIRST, FIRST_GAUGE, TOTAL_MIB, UNTIL, UUID
from gpuwho.units import MIB

_MEAN_LOAD = FIRST_GAUGE + 3 * GAUGES.index("sm_util") + 1
_LONGEST_ROW_S = 600

# From when and until when, the percent of load, and the bytes that its processes held.
Spell = tuple[int, int, float | None, float | None]


def _figure(value: object, scale: int = 1) -> float | None:
    return value * scale if isinstance(value, (int, float)) and 0 <= value < 1e9 else None


def recent_load(state_dir: str, since: float, now: float) -> dict[str, list[Spell]]:
    """By the card's id. Damaged lines only leave holes."""
    checkpoint, spells = load_checkpoint_if_sound(state_dir, lambda _: None), dict[str, list[Spell]]()
    for line in gauge_files.read_lines(state_dir, since, now, checkpoint.gauges if checkpoint else "", lambda _: None):
        for row in line.rows if since <= line.t <= now else ():
            begin, end = int(line.t + row[FIRST]), int(min(line.t + min(row[UNTIL], _LONGEST_ROW_S), now))
            if begin <= end:
                spell = begin, end, _figure(row[_MEAN_LOAD]), _figure(row[TOTAL_MIB], MIB)
                spells.setdefault(row[UUID], []).append(spell)
    return spells
