"""Whose a card's energy between two ticks is."""

from gpuwho.history.collect.observation import Listing

# No card draws this much, so a counter that says so has been misread.
_MOST_WATTS = 10_000


def mean_watts(before_mj: float | None, after_mj: float | None, seconds: float) -> float | None:
    """None also where the counter was reset in between."""
    if before_mj is None or after_mj is None or seconds <= 0:
        return None
    watts = (after_mj - before_mj) / 1000 / seconds
    return watts if 0 <= watts < _MOST_WATTS else None


def shares(listing: Listing) -> dict[int, float]:
    """By pid, among those that may have worked: by utilization, or by memory if any one's is unknown."""
    sharers = [sighting for sighting in listing.sightings if listing.has_unnamed_work or sighting.util != 0]
    if all(sighting.util for sighting in sharers):
        weights = {sighting.pid: sighting.util or 0 for sighting in sharers}
    elif all(sighting.mem_bytes for sighting in sharers):
        weights = {sighting.pid: sighting.mem_bytes or 0 for sighting in sharers}
    else:
        weights = {sighting.pid: 1 for sighting in sharers}
    total = sum(weights.values()) or 1
    return {sighting.pid: weights.get(sighting.pid, 0) / total for sighting in listing.sightings}
