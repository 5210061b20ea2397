"""User names through NSS, which may be a directory server that is slow or down."""

import pwd
from time import monotonic

from gpuwho.background import BackgroundCall

_PATIENCE_S = 2.0
_NAME_LIFE_S = 600.0
_MISS_LIFE_S = 15.0
_REMEMBERED_LIMIT = 10_000


class _Account:
    def __init__(self, uid: int, name: str | None = None) -> None:
        self.uid = uid
        self.name = name
        self.lookup: BackgroundCall | None = None
        self.patience_ends = monotonic() + _PATIENCE_S
        self.expires = 0.0 if name is None else float("inf")

    def _look_up(self) -> None:
        try:
            name = pwd.getpwuid(self.uid).pw_name
        except (KeyError, OSError):
            # A name that we had stays: an outage looks the same as a deleted user.
            self.expires = monotonic() + _MISS_LIFE_S
        else:
            self.name = name.encode(errors="surrogateescape").decode(errors="replace")
            self.expires = monotonic() + _NAME_LIFE_S

    def renew(self, now: float) -> None:
        self.expires = now + _NAME_LIFE_S
        self.lookup = BackgroundCall(self._look_up)


_accounts: dict[int, _Account] = {}


def user_names(uids: set[int], deadline: float = float("inf")) -> dict[int, str]:
    """Each uid's name, or its digits. Only a uid's first lookup is waited for, and only for a while."""
    if len(_accounts) > _REMEMBERED_LIMIT:
        _accounts.clear()
    now = monotonic()
    accounts = [_accounts.get(uid) or _accounts.setdefault(uid, _Account(uid)) for uid in uids]
    for account in accounts:
        if account.expires <= now:
            account.renew(now)
    for account in accounts:
        if account.name is None and account.lookup:
            account.lookup.wait(min(account.patience_ends, deadline) - monotonic())
    return {account.uid: account.name or str(account.uid) for account in accounts}


def assume_names(names: dict[int, str]) -> None:
    """Use these names without asking NSS: the demo's users have no accounts."""
    _accounts.update({uid: _Account(uid, name) for uid, name in names.items()})
