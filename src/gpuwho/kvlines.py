"""Lines of tab-separated `key=value`: the queue's files, which must be read faster than a JSON parser imports."""

from gpuwho.text import inert

# Every release reads numbers below 1e18.
LARGEST = 9e17


def encode(fields: dict[str, object]) -> bytes:
    """One line, without the fields that are None. Control characters, and so tabs and line ends, are escaped."""
    pairs = [f"{key}={inert(_as_text(value))}" for key, value in fields.items() if value is not None]
    return ("\t".join(pairs) + "\n").encode()


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{min(value, LARGEST):.4f}"
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def decode(content: bytes) -> list[dict[str, str]]:
    """The fields of each line. A last line with no line end is still being written, and is left out."""
    lines = content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").split("\n")[:-1]
    return [
        {key: value for pair in line.split("\t") for key, _, value in (pair.partition("="),)} for line in lines if line
    ]


def number(text: str) -> float:
    """Raises ValueError unless the number is finite and not negative."""
    value = float(text)
    if not 0 <= value < 1e18:
        raise ValueError(f"{text} is out of range")
    return value


def items(text: str) -> list[str]:
    return text.split(",") if text else []
