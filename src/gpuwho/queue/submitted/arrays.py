"""The numbers of a sweep's tasks, written as in Slurm: `0-39`, `1,5,7`, `0-100:10`."""

from gpuwho.errors import InputError
from gpuwho.units import is_digits

TASK_LIMIT = 100_000
_NUMBER_LIMIT = 10**9


def parse_array(text: str) -> list[int]:
    """In the order given, each once."""
    numbers: list[int] = []
    for part in text.removesuffix(",").split(","):
        span, colon, step = part.partition(":")
        first, dash, last = span.partition("-")
        words = [word.strip() for word in (first, last if dash else first, step if colon else "1")]
        if not all(map(is_digits, words)) or (colon and not dash):
            raise InputError(f"{part!r:.40} is no number or range: write an array like 0-39, 1,5,7 or 0-100:10")
        low, high, stride = map(int, words)
        if not (low <= high < _NUMBER_LIMIT and stride):
            raise InputError(f"{part!r:.40} must count upwards, by at least 1, and stay below {_NUMBER_LIMIT:,}")
        if len(numbers) + len(range(low, high + 1, stride)) > TASK_LIMIT:
            raise InputError(f"a sweep has at most {TASK_LIMIT:,} tasks")
        numbers += range(low, high + 1, stride)
    return list(dict.fromkeys(numbers))
