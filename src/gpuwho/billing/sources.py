"""Opening state directories and databases, so that each minute of each server is taken from just one of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from gpuwho.extras import extra, is_url
from gpuwho.history import Warn
from gpuwho.history.query.amounts import History
from gpuwho.history.query.folder import Folder
from gpuwho.history.times import LATEST


class Part(NamedTuple):
    """The stretch for which a history is the one to go by."""

    history: History
    since: float
    until: float


class Tracked(NamedTuple):
    """One server."""

    name: str
    parts: list[Part]
    """The freshest first."""


def _parts(histories: list[History]) -> list[Part]:
    """An older route still serves for the time before a fresher one begins, as after a prune."""
    parts: list[Part] = []
    until = float(LATEST)
    for history in sorted(histories, key=lambda each: (each.observed_until or 0, bool(each.state_dir)), reverse=True):
        if not parts or (history.begins is not None and history.begins < until):
            since = until if history.begins is None else history.begins
            parts.append(Part(history, since, until))
            until = since
    # A gap, or a minute after the clock went back, can precede the first record.
    return [*parts[:-1], parts[-1]._replace(since=0)]


@contextmanager
def opened(sources: Sequence[str], now: float, warn: Warn) -> Iterator[list[Tracked]]:
    with ExitStack() as stack:
        routes: dict[str, list[History]] = {}
        for source in dict.fromkeys(sources):
            found: Sequence[History]
            if is_url(source):
                with extra("db"):
                    from gpuwho.database.source import histories_at
                found = stack.enter_context(histories_at(source, now))
            else:
                found = [Folder(source, now, warn)]
            for history in found:
                routes.setdefault(history.server.id, []).append(history)
        servers = [(parts[0].history.server, parts) for parts in map(_parts, routes.values())]
        namesakes = Counter(server.hostname for server, _ in servers)
        tracked = [
            Tracked(server.hostname + f" ({server.id[:6]})" * (namesakes[server.hostname] > 1), parts)
            for server, parts in servers
        ]
        yield sorted(tracked, key=lambda each: each.name)
