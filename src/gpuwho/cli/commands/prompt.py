"""Print a short line for a shell prompt or a status bar."""

from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.terminal import write
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.runtime.published import FIELDS, read_summary, summarise

_DEFAULT = "{free}/{total} free"
_FIELD_LIST = "{free}, {busy}, {unknown}, {total}, {util} and {free_gpus}"
_SHELLS = ("bash", "zsh", "fish")
_DRIVER_TIMEOUT_S = 1.0  # short, because the user cannot type until the prompt is drawn


class Options(GlobalOptions):
    format: str = flag("--format", f"text with any of {_FIELD_LIST} (default: '{_DEFAULT}')", _DEFAULT, metavar="TEXT")
    init: str | None = flag("--init", "print shell functions that do the same without a fork", choices=_SHELLS)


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
    from gpuwho.devices import ask_ahead

    ask_ahead()
    return summarise(options.snapshotter(quiet=True).snapshot(timeout_s=_DRIVER_TIMEOUT_S))


def main(options: Options) -> None:
    pieces = _split_format(options.format)
    if options.init:
        from gpuwho.cli.render.prompt import shell_function

        write(shell_function(options.init, pieces))
        return
    # The collector's published summary follows the collector's ignore rules, not the caller's.
    has_own_rules = options.ignore or options.ignore_file or options.min_mem or options.no_ignore
    try:
        summary = (not has_own_rules and read_summary()) or _own_summary(options)
        write("".join([text + (summary[field] if field else "") for text, field in pieces]) + "\n")
    except (GpuwhoError, OSError):
        pass  # a prompt would repeat the error after every command; plain `gpuwho` reports it
