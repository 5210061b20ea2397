"""Several servers as one: the bill, the database, the board and the metrics."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuwho.errors import GpuwhoError


def is_url(source: str) -> bool:
    """Whether this source is a database, and not a state directory."""
    return "://" in source


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports that need this optional extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GpuwhoError(
            f"this needs the `{name}` extra, as {error.name} is not installed: "
            f"install gpuwho again with it, as in `pip install '.[{name}]'` in its source"
        ) from None
