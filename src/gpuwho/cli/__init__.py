"""The command line: arguments in, text out. The only package that prints or exits."""

import gc
import posix
import sys

from gpuwho.cli.commands import load
from gpuwho.cli.options import GlobalOptions

# The driver takes as long to start as Python does, so these commands start it in the background first.
_STARTS_DRIVER_EARLY = (["top"], ["wait"], ["run"], ["submit"], ["status"], ["job", "start"], ["job", "stop"])


def _is_index(text: str) -> bool:
    return len(text) < 5 and text.isascii() and text.isdigit()


def parse_shortcut(arguments: list[str]) -> GlobalOptions | None:
    """Parses, without importing argparse, the few forms that run in prompts and loops. None for any other form."""
    command, given = "snapshot", dict[str, object]()
    if arguments in (["prompt"], ["turn"]):
        command = arguments[0]
    elif arguments[:-1] == ["prompt", "--format"] and not arguments[2].startswith("-"):
        command, given["format"] = "prompt", arguments[2]
    else:
        words, gpus = iter(arguments), list[int]()
        for word in words:
            if word in ("--json", "--no-color", "--no-ignore"):
                given[word[2:].replace("-", "_")] = True
            elif word in ("-l", "--long"):
                given["long"] = True
            elif word in ("-g", "--gpu") and all(map(_is_index, indices := next(words, "").split(","))):
                gpus += map(int, indices)
            elif word == "status" != command:
                command = word
            else:
                return None
        if (gpus or "long" in given) and command == "status":
            return None
        given |= {"gpu": gpus} if gpus else {}
    options: GlobalOptions = load(command).Options()
    vars(options).update(given, command=command)
    return options


def parse(arguments: list[str]) -> GlobalOptions:
    if options := parse_shortcut(arguments):
        return options
    gc.enable()
    from gpuwho.cli.parser import parse_arguments

    return parse_arguments(arguments)


def dispatch(options: GlobalOptions) -> int:
    return load(options.command).main(options) or 0


def _without_password(message: str) -> str:
    """An error may quote a misplaced database URL, password included."""
    if "@" not in message:
        return message
    import re

    return re.sub(r"(?<=\w):(?!/)\S+@", ":***@", message)


def _explain(error: BaseException) -> int:
    from gpuwho.cli.terminal import warn
    from gpuwho.errors import GpuwhoError

    if isinstance(error, BrokenPipeError):
        return 0
    if isinstance(error, GpuwhoError):
        warn(_without_password(str(error)))
        return error.exit_code
    if isinstance(error, OSError):
        warn(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    elif isinstance(error, KeyboardInterrupt):
        warn("interrupted")
    else:
        raise error
    return 1


def main() -> None:
    # The commands that take the shortcut are too brief to need the garbage collector.
    gc.disable()
    try:
        if sys.argv[1:2] in _STARTS_DRIVER_EARLY or sys.argv[1:3] in _STARTS_DRIVER_EARLY:
            from gpuwho.devices import ask_ahead

            ask_ahead(sys.argv[1] == "top")
        exit_code = dispatch(parse(sys.argv[1:]))
    except (Exception, KeyboardInterrupt) as error:
        exit_code = _explain(error)
    # Nothing is buffered, and an orderly exit would wait on a driver that may have hung.
    posix._exit(exit_code)
