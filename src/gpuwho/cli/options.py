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
    month: str | None = None
    keep: int | None = None
    older_than: str | None = None
    dry_run = False
    yes = False
    check = False
    quiet = False

    bill = False
    rate: str | None = None
    source: list[str] | None = None
    output: str | None = None
    db: str | None = None
    host = "127.0.0.1"
    port = 9477
    allow_host: list[str] | None = None
    token_file: str | None = None

    format = "{free}/{total} free"
    init: str | None = None

    gpus: int | None = None
    vram: int | None = None
    label: str | None = None
    job_class = "normal"
    budget: float | None = None
    stall: float | None = None
    mem_max: int | None = None
    vram_max: int | None = None
    work_ms: float | None = None
    longest_ms: float | None = None
    days = 7
    pace = False
    job_id: str | None = None

    action = ""
    cards: list[str] | None = None
    pid: int | None = None
    owner: str | None = None

    words: list[str] | None = None
    simulated = False


_SWITCHES = {"--json": "json", "--no-color": "no_color", "--no-ignore": "no_ignore"}


def _parse_run(flags: list[str], command: list[str]) -> Options | None:
    """Hundreds of these may be waiting at once, and argparse would add a fifth to the memory of each."""
    from gpuwho.live.runtime.leases import CLASSES
    from gpuwho.units import is_digits, parse_seconds, parse_size

    options = Options()
    options.command, options.words = "run", command
    for flag, value in zip(flags[::2], [*flags[1::2], "-"], strict=False):
        try:
            if value.startswith("-"):
                return None
            if flag in ("--vram", "--mem-max", "--vram-max"):
                setattr(options, flag[2:].replace("-", "_"), parse_size(value))
            elif flag in ("--timeout", "--budget", "--stall"):
                setattr(options, flag[2:], parse_seconds(value))
            elif flag == "--as" or (flag == "--class" and value in CLASSES):
                setattr(options, "label" if flag == "--as" else "job_class", value)
            elif flag == "--gpu" and is_digits(value):
                options.gpu = [*(options.gpu or ()), int(value)]
            elif flag == "--gpus" and is_digits(value) and int(value):
                options.gpus = int(value)
            else:
                return None
        except ValueError:
            return None
    return options


def parse_hot_form(arguments: list[str]) -> Options | None:
    """The options, if the arguments are of a form that is known here."""
    options = Options()
    if arguments[:1] == ["prompt"]:
        options.command = "prompt"
        if len(arguments) == 3 and arguments[1] == "--format" and not arguments[2].startswith("-"):
            options.format = arguments[2]
            return options
        return options if len(arguments) == 1 else None
    if arguments in (["status"], ["status", "--json"], ["turn"]):
        options.command, options.json = arguments[0], len(arguments) > 1
        return options
    if arguments[:1] == ["run"] and "--" in arguments:
        return _parse_run(arguments[1 : arguments.index("--")], arguments[arguments.index("--") + 1 :])
    words = iter(arguments)
    for word in words:
        if word in _SWITCHES:
            setattr(options, _SWITCHES[word], True)
        elif word in ("-g", "--gpu") and len(index := next(words, "")) < 5 and index.isascii() and index.isdigit():
            options.gpu = [*(options.gpu or ()), int(index)]
        else:
            return None
    return options
