"""`gpuwho prompt`."""

from gpuwho.cli.options import Options
from gpuwho.cli.terminal import write
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.runtime.published import FIELDS, read_summary, summarise

# Someone is waiting to type.
_PATIENCE_S = 1.0


def _split_format(template: str) -> list[tuple[str, str | None]]:
    """Pieces of plain text, each with the field that follows it."""
    pieces: list[tuple[str, str | None]] = []
    text, rest = "", template
    while rest:
        field, closed, after = rest[1:].partition("}")
        if rest[:2] in ("{{", "}}"):
            text, rest = text + rest[0], rest[2:]
        elif rest[0] != "{":
            text, rest = text + rest[0], rest[1:]
        elif closed and field in FIELDS:
            pieces.append((text, field))
            text, rest = "", after
        else:
            raise InputError(f"--format has no field {{{field}{closed}; there are {', '.join(FIELDS)}")
    return [*pieces, (text, None)]


def _own_summary(options: Options) -> dict[str, str]:
    from gpuwho._native import ask_ahead

    ask_ahead()
    from gpuwho.cli.observing import snapshotter_for

    return summarise(snapshotter_for(options).snapshot(timeout_s=_PATIENCE_S))


def main(options: Options) -> int:
    pieces = _split_format(options.format)
    if options.init:
        from gpuwho.cli.prompt_functions import shell_function

        write(shell_function(options.init, pieces))
        return 0
    # What the collector published went by its own rules.
    has_own_rules = options.ignore or options.ignore_file or options.min_mem or options.no_ignore
    try:
        summary = (not has_own_rules and read_summary()) or _own_summary(options)
        write("".join([text + (summary[field] if field else "") for text, field in pieces]) + "\n")
    except (GpuwhoError, OSError):
        pass  # `gpuwho` says why; a prompt would say it after every command
    return 0
