"""The command line: arguments in, text out. The only package that prints or exits."""

import gc
import posix
import sys

from gpuwho.cli.options import Options, parse_hot_form

# Starting the driver takes as long as starting Python, so these commands begin it before their imports.
_STARTS_DRIVER_EARLY = ("snapshot", "wait", "run", "status")


def parse(arguments: list[str]) -> Options:
    options = parse_hot_form(arguments)
    if options is None:
        gc.enable()
        from gpuwho.cli.parser import parse_arguments

        options = parse_arguments(arguments)
    return options


def dispatch(options: Options) -> int:
    if options.command in _STARTS_DRIVER_EARLY:
        from gpuwho._native import ask_ahead

        ask_ahead()
    exit_code: int = __import__(f"gpuwho.cli.{options.command}", fromlist=["main"]).main(options)
    return exit_code


def _without_password(message: str) -> str:
    """A database URL that was put in the wrong place is named in the complaint."""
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
    # The hot forms make next to no garbage.
    gc.disable()
    try:
        exit_code = dispatch(parse(sys.argv[1:]))
    except (Exception, KeyboardInterrupt) as error:
        exit_code = _explain(error)
    # Nothing is buffered, and an orderly exit would wait on a driver that may have hung.
    posix._exit(exit_code)
