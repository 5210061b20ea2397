"""The parsed command line, and a shortcut past argparse for the forms that sit in prompts and loops.

parser.py is the one definition of the command line. A property test holds this shortcut equal to it.
"""


class Options:
    """Every option, with the value that it has when it is not given."""

    command = "snapshot"

    state_dir: str | None = None
    ignore: list[str] | None = None
    ignore_file: str | None = None
    no_ignore = False
    min_mem: int | None = None
    log_max_size = 10 << 20
    no_color = False

    gpu: list[int] | None = None
    json = False
    watch: float | None = None

    any = False
    mem_free: int | None = None
    interval: float | None = None
    timeout: float | None = None
    ntfy: list[str] | None = None
    webhook: list[str] | None = None

    follow = False
    verbose = False
    reach = "week"
    since: str | None = None
    until: str | None = None
    by = "user"
    user: list[str] | None = None
    csv = False
    keep: int | None = None
    older_than: str | None = None
    dry_run = False
    yes = False
    check = False
    quiet = False

    format = "{free}/{total} free"
    init: str | None = None

    words: list[str] | None = None
    simulated = False


_SWITCHES = {"--json": "json", "--no-color": "no_color", "--no-ignore": "no_ignore"}


def parse_hot_form(arguments: list[str]) -> Options | None:
    """The options, if the arguments are of a form that is known here."""
    options = Options()
    if arguments[:1] == ["prompt"]:
        options.command = "prompt"
        if len(arguments) == 3 and arguments[1] == "--format" and not arguments[2].startswith("-"):
            options.format = arguments[2]
            return options
        return options if len(arguments) == 1 else None
    words = iter(arguments)
    for word in words:
        if word in _SWITCHES:
            setattr(options, _SWITCHES[word], True)
        elif word in ("-g", "--gpu") and len(index := next(words, "")) < 5 and index.isascii() and index.isdigit():
            options.gpu = [*(options.gpu or ()), int(index)]
        else:
            return None
    return options
