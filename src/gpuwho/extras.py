"""The optional extras (`db`, `notify`, `web`): the error when one is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuwho.errors import GpuwhoError


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wrap the imports of an optional extra, so that a missing module gives advice on installing it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GpuwhoError(
            f"this needs the `{name}` extra, as {error.name} is not installed: "
            f"install gpuwho again with it, as in `pip install '.[{name}]'` in its source"
        ) from None
