"""Ignore rules: which processes do not count."""

from gpuwho import places, textfile
from gpuwho._native import fnmatch
from gpuwho.errors import InputError
from gpuwho.units import is_digits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gpuwho.live.model import Process

    Rule = tuple[str, bytes]


def parse_rule(text: str) -> "Rule":
    """The rule's kind (`cmd`, `user`, `uid` or bare) and its pattern."""
    kind, colon, pattern = text.strip().partition(":")
    if not colon or kind not in ("cmd", "user", "uid"):
        kind, pattern = "", text
    pattern = pattern.strip()
    if not pattern or "\0" in pattern:
        raise InputError(f"the ignore rule {text!r} has no pattern")
    if kind == "uid":
        if not is_digits(pattern):
            raise InputError(f"the ignore rule {text!r} needs a number after uid:")
        pattern = str(int(pattern))
    return kind, pattern.encode(errors="replace")


def _without_comment(line: str) -> str:
    for position, character in enumerate(line):
        if character == "#" and (position == 0 or line[position - 1].isspace()):
            return line[:position].strip()
    return line.strip()


def _parse_file(path: str) -> "list[Rule]":
    rules = []
    for number, line in enumerate(textfile.read_text(path).split("\n"), 1):
        if not line.startswith("#") and (text := _without_comment(line)):
            try:
                rules.append(parse_rule(text))
            except InputError as error:
                raise InputError(f"{path}:{number}: {error}") from None
    return rules


_latest_file: "tuple[object, list[Rule]]" = (None, [])


def _rules_in(path: str, warn: "Callable[[str], None] | None") -> "list[Rule]":
    global _latest_file
    fingerprint = textfile.fingerprint(path)
    seen, rules = _latest_file
    if seen != (fingerprint or path):
        rules = _parse_file(path) if fingerprint else []
        _latest_file = fingerprint or path, rules
        if warn and not fingerprint:
            warn(f"there is no rule file {path}, so none of its rules apply")
    return rules


class IgnoreRules:
    def __init__(self, rules: "list[Rule]", min_mem_bytes: int = 0) -> None:
        self._rules = rules
        self._min_mem_bytes = min_mem_bytes
        self.any = bool(rules or min_mem_bytes)

    def hide(self, process: "Process") -> bool:
        if process.mem is not None and process.mem < self._min_mem_bytes:
            return True
        line = process.cmd.encode()
        for kind, pattern in self._rules:
            if kind == "uid":
                matched = pattern == b"%d" % process.uid
            elif kind == "user":
                matched = fnmatch(pattern, process.user.encode())
            else:
                matched = fnmatch(pattern, line) or (
                    not kind and fnmatch(pattern, line.partition(b" ")[0].rpartition(b"/")[2])
                )
            if matched:
                return True
        return False


def load_rules(
    extra: "Iterable[str]" = (),
    path: str | None = None,
    min_mem_bytes: int | None = None,
    cancel: bool = False,
    warn: "Callable[[str], None] | None" = None,
) -> IgnoreRules:
    """The rule file's rules and the `extra` ones; none at all if `cancel`. Warns once if a named file is missing."""
    rules = [parse_rule(text) for text in extra]
    if cancel:
        return IgnoreRules([])
    named = path or places.variable("GPUWHO_IGNORE_FILE")
    return IgnoreRules(rules + _rules_in(named or places.ignore_file(), warn if named else None), min_mem_bytes or 0)
