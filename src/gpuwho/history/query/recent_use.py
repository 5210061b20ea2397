"""Each user's card-hours, of which a week-old one counts as half."""

import contextlib
import pwd
from collections import defaultdict
from datetime import date, timedelta
from operator import attrgetter

from gpuwho.history.query.amounts import HOUR_MS
from gpuwho.history.query.folder import Folder
from gpuwho.history.query.periods import midnight
from gpuwho.history.query.totals import Query
from gpuwho.units import is_digits

_HALF_LIFE_S = 7 * 86400
# What is older would count for under half a percent.
_DAYS = 56


def recent_use(folder: Folder, now: float) -> dict[int, float]:
    """By uid. A day's use is dated by the middle of that day."""
    today = date.fromtimestamp(now)
    edges = [*(midnight(today - timedelta(back)) for back in range(_DAYS, -1, -1)), now + 1]
    by_owner: dict[str, float] = defaultdict(float)
    for (day, owner, _), amount in folder.read(Query(attrgetter("owner"), is_coarse=True), edges).amounts.items():
        age_s = now - (edges[day] + edges[day + 1]) / 2
        by_owner[owner] += amount.card_ms / HOUR_MS * 0.5 ** (age_s / _HALF_LIFE_S)
    by_uid: dict[int, float] = defaultdict(float)
    for owner, hours in by_owner.items():
        # An owner without an account has no jobs in the queue.
        with contextlib.suppress(KeyError, ValueError):
            by_uid[int(owner) if is_digits(owner) else pwd.getpwnam(owner).pw_uid] += hours
    return by_uid
