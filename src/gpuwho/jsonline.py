"""Compact JSON for commands that must start fast: importing json or orjson takes longer than such a command runs."""


def _escape(character: str) -> str:
    units = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    return "\\u" + "\\u".join(units)


def _string(text: str) -> str:
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    if not (text.isascii() and text.isprintable()):
        text = "".join([character if " " <= character <= "~" else _escape(character) for character in text])
    return f'"{text}"'


def encode(value: object) -> str:
    """One line of printable ASCII, which is safe on a terminal and valid in any locale."""
    if type(value) is int:
        return repr(value)
    if isinstance(value, str):
        return _string(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, float)):
        return repr(value) if value - value == 0 else "null"  # JSON has no infinity
    if isinstance(value, dict):
        is_plain = (keys := "".join(value)).isascii() and keys.isidentifier()
        pairs = [f'"{key if is_plain else _string(key)[1:-1]}":{encode(item)}' for key, item in value.items()]
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join([encode(item) for item in value]) + "]"
    raise TypeError(f"{type(value).__name__} has no JSON form")
