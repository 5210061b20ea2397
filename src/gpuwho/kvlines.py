"""Lines of tab-separated `key=value`: the queue's files, which must be read faster than a JSON parser imports."""

from gpuwho.text import inert

_LARGEST = 1e18


def encode(fields: dict[str, object]) -> bytes:
    """None is left out. Text is made inert, which also rids it of tabs and line ends."""
    pairs = [f"{key}={inert(_as_text(value))}" for key, value in fields.items() if value is not None]
    return ("\t".join(pairs) + "\n").encode()


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def decode(content: bytes) -> list[dict[str, str]]:
    """The finished lines."""
    lines = content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").split("\n")[:-1]
    return [
        {key: value for pair in line.split("\t") for key, _, value in (pair.partition("="),)} for line in lines if line
    ]


def number(text: str) -> float:
    """Raises ValueError unless it is finite and not negative."""
    value = float(text)
    if not 0 <= value < _LARGEST:
        raise ValueError(f"{text} is out of range")
    return value


def items(text: str) -> list[str]:
    return text.split(",") if text else []
