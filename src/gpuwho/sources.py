"""Opening the state directories and databases that a command names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gpuwho.extras import extra
from gpuwho.history import Warn
from gpuwho.history.query.servers import ServerHistory, Source, group_by_server
from gpuwho.history.store.lines import quietly
from gpuwho.history.summaries.summarised_folder import SummarisedFolder


def is_url(name: str) -> bool:
    """Whether this source is a database, and not a state directory."""
    return "://" in name


@contextmanager
def opened(
    names: Sequence[str], now: float, warn: Warn, progress: Callable[[float], None] = quietly
) -> Iterator[list[ServerHistory]]:
    with ExitStack() as stack:
        folders = [name for name in dict.fromkeys(names) if not is_url(name)]
        sources: list[Source] = [SummarisedFolder(name, now, warn, progress) for name in folders]
        for url in filter(is_url, dict.fromkeys(names)):
            with extra("db"):
                from gpuwho.database.source import sources_at
            sources += stack.enter_context(sources_at(url, now))
        yield group_by_server(sources)
