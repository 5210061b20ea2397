"""User names through NSS, which may be a directory server that is slow or down."""

import pwd
from time import monotonic

from gpuwho.background import BackgroundCall
from gpuwho.files import note_if_denied

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # A function that finds a user name and may hang, followed by its arguments.
    Query = tuple[Any, ...]

PATIENCE_S = 2.0
_NAME_LIFE_S = 600.0
_MISS_LIFE_S = 15.0
_CACHE_LIMIT = 10_000


class _CachedName:
    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.lookup: BackgroundCall | None = None
        self.patience_ends = monotonic() + PATIENCE_S
        self.expires = 0.0 if name is None else float("inf")

    def _fetch(self, query: "Query") -> None:
        try:
            name = query[0](*query[1:])
        except (KeyError, ValueError):
            name = None
        except OSError as error:
            name = None
            note_if_denied(error)
        # After a miss the old name stays, because an outage looks the same as a deleted user.
        self.name = name.encode(errors="surrogateescape").decode(errors="replace") if name else self.name
        self.expires = monotonic() + (_NAME_LIFE_S if name else _MISS_LIFE_S)

    def renew(self, query: "Query") -> None:
        self.expires = monotonic() + _NAME_LIFE_S
        self.lookup = BackgroundCall(lambda: self._fetch(query))


_cache: "dict[Query, _CachedName]" = {}


def look_up(queries: "list[Query]", deadline: float) -> list[str | None]:
    """Each query's cached answer. Only a query's first lookup is waited for, and for PATIENCE_S at most."""
    if len(_cache) > _CACHE_LIMIT:
        _cache.clear()
    now = monotonic()
    entries = [_cache.get(query) or _cache.setdefault(query, _CachedName()) for query in queries]
    for query, entry in zip(queries, entries, strict=True):
        if entry.expires <= now:
            entry.renew(query)
    for entry in entries:
        if entry.name is None and entry.lookup:
            entry.lookup.wait(min(entry.patience_ends, deadline) - monotonic())
    return [entry.name for entry in entries]


def _name_of(uid: int) -> str:
    return pwd.getpwuid(uid).pw_name


def user_names(uids: set[int], deadline: float = float("inf")) -> dict[int, str]:
    """Each uid's name, or its digits."""
    names = look_up([(_name_of, uid) for uid in uids], deadline)
    return {uid: name or str(uid) for uid, name in zip(uids, names, strict=True)}


def forget() -> None:
    _cache.clear()


def assume_names(names: dict[int, str]) -> None:
    """Use these names without asking NSS: the demo's users have no accounts."""
    _cache.update({(_name_of, uid): _CachedName(name) for uid, name in names.items()})
