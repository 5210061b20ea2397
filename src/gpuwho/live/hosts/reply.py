"""What a server last said, and for how long that holds."""

import time
from typing import Any, NamedTuple

PATIENCE_S = 5.0
TOO_OLD = "its gpuwho is too old for --hosts (0.2.0 or earlier): upgrade it"

Document = dict[str, Any]


def now_s() -> float:
    """A clock that runs on while a laptop sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Reply(NamedTuple):
    """It has a document or an error."""

    host: str
    document: Document | None
    error: str | None
    expires: float = float("inf")
    """By `now_s`. After this, it no longer describes the host."""

    def current(self) -> "Reply":
        return self if now_s() < self.expires else Reply(self.host, None, f"no answer within {PATIENCE_S:g} s")

    def to_json(self) -> Document:
        head: Document = {"host": self.host, "error": self.error}
        return head | (self.document or {}) | head
