"""The one definition of the command line. Help, errors and the man page all come from it.

The build imports this module, so it must not import the extension.
"""

from __future__ import annotations

import argparse

from gpuwho import __version__
from gpuwho.cli import values
from gpuwho.cli.options import Options
from gpuwho.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_EPILOG = """\
SIZE is a number with K, M, G or T, in powers of 1024; a bare number is MiB.
S is seconds, or a number with s, m, h, d or w.
WHEN is now, an age such as 7d, a local YYYY-MM-DD[ HH:MM[:SS]] with an optional Z or +HH:MM, or @EPOCH.
The exit code is 0 when done, 1 on any error, and 2 when wait timed out; run passes on its command's, or 124 to 127.
"""

_MANUAL_SECTIONS = {
    "environment": """\
GPUWHO_IGNORE_FILE names the rule file (/etc/gpuwho/ignore.conf), and GPUWHO_CONFIG the settings
(/etc/gpuwho/gpuwho.toml). GPUWHO_STATE_DIR is where history is kept (/var/lib/gpuwho), and GPUWHO_RUNTIME_DIR holds
what a reboot may clear (/run/gpuwho). GPUWHO_PROC_ROOT is the host's /proc, for use in a container.
GPUWHO_TOKEN and GPUWHO_DB_PASSWORD, or the files that GPUWHO_TOKEN_FILE and GPUWHO_DB_PASSWORD_FILE name, hold the
secrets of serve and of the database. NO_COLOR turns colour off. An empty variable counts as unset.""",
    "files": """\
/etc/gpuwho/gpuwho.toml lists every setting. The manual is in docs/ of the source, and in /usr/share/doc/gpuwho where
the Debian package is installed.""",
    "see also": "nvidia-smi(1), fnmatch(3)",
}


class Parser(argparse.ArgumentParser):
    """Reports a mistake as one line, and leaves the defaults to Options."""

    def __init__(self, **keywords: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**keywords, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        self.commands: dict[str, Parser] = {}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: object = None) -> None:
        from gpuwho.cli.terminal import write

        write(message)

    def flags_with_values(self) -> dict[str, bool]:
        """Each flag that takes a value, and whether the value may be left out."""
        return {flag: a.nargs == "?" for a in self._actions if a.nargs != 0 for flag in a.option_strings}


def _add_global_flags(parser: Parser, listed: bool) -> None:
    group = parser.add_argument_group(
        "global options" if listed else None,
        "These work before or after the command." if listed else "The options of `gpuwho --help` work here too.",
    )

    def flag(*names: str, about: str, **keywords: Any) -> None:
        group.add_argument(*names, help=about if listed else argparse.SUPPRESS, **keywords)

    flag("--ignore", action="append", metavar="RULE", about="hide PATTERN, cmd:PATTERN, user:PATTERN or uid:N")
    flag("--ignore-file", type=values.path, metavar="FILE", about="read ignore rules from this file")
    flag("--min-mem", type=values.size, metavar="SIZE", about="hide processes with less GPU memory than this")
    flag("--no-ignore", action="store_true", about="cancel all ignore rules and --min-mem")
    flag("--state-dir", type=values.path, metavar="DIR", about="where history is kept (default: /var/lib/gpuwho)")
    flag("--log-max-size", type=values.size, metavar="SIZE", about="warn of a larger log (default: 10M; 0: never)")
    flag("--no-color", action="store_true", about="print no colour")
    flag("-V", "--version", action="version", version=f"gpuwho {__version__}", about="print the version")


def _add_gpu_flag(parser: Parser, about: str) -> None:
    parser.add_argument("-g", "--gpu", action="append", type=values.gpu_index, metavar="N", help=f"{about}; repeatable")


def _add_json_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def _add_command(subparsers: argparse._SubParsersAction[Parser], name: str, about: str) -> Parser:
    command = subparsers.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
    _add_global_flags(command, listed=False)
    return command


def _define_snapshot(parser: Parser) -> None:
    _add_gpu_flag(parser, "show only this GPU")
    _add_json_flag(parser)
    parser.add_argument(
        "--watch",
        nargs="?",
        const=1.0,
        type=values.interval,
        metavar="S",
        help="redraw every S seconds (default: 1); with --json, print a line each time",
    )


def _define_wait(parser: Parser) -> None:
    _add_gpu_flag(parser, "wait for this GPU instead of every one")
    flag = parser.add_argument
    flag("--any", action="store_true", help="one free GPU is enough")
    flag("--mem-free", type=values.size, metavar="SIZE", help="it must also have this much memory free")
    flag("-i", "--interval", type=values.interval, metavar="S", help="look this often besides on exits (default: 1)")
    flag("-t", "--timeout", type=values.seconds, metavar="S", help="give up with exit code 2 (default: 0, never)")
    flag("--ntfy", action="append", metavar="TOPIC", help="post the message to this ntfy.sh topic, or to this URL")
    flag("--webhook", action="append", metavar="URL", help="post a JSON event to this URL")


def _define_prompt(parser: Parser) -> None:
    flag = parser.add_argument
    fields = "{free}, {busy}, {unknown}, {total}, {util} and {free_gpus}"
    flag("--format", metavar="TEXT", help=f"text with any of {fields} (default: '{Options.format}')")
    flag("--init", choices=("bash", "zsh", "fish"), help="print shell functions that do the same without a fork")


def _define_collect(parser: Parser) -> None:
    flag = parser.add_argument
    flag("-f", "--follow", action="store_true", help="stay resident, and sample utilization too")
    flag("-i", "--interval", type=values.interval, metavar="S", help="with --follow: tick this often (default: 5)")
    flag("-v", "--verbose", action="store_true", help="echo the events written")


def _add_estate_flags(parser: Parser) -> None:
    flag = parser.add_argument
    flag("--rate", type=values.rate, metavar="R", help="the price of a GiB-hour, in place of all those in the settings")
    about = "a state directory or a database URL, in place of this server's history; repeatable"
    flag("--source", action="append", type=values.path, metavar="DIR|URL", help=about)


def _define_board(parser: Parser) -> None:
    parser.add_argument("-o", "--output", type=values.path, metavar="FILE", help="write the page here")
    _add_estate_flags(parser)


def _define_serve(parser: Parser) -> None:
    flag = parser.add_argument
    flag("--host", metavar="ADDRESS", help=f"listen here (default: {Options.host}); all but loopback need a token")
    flag("--port", type=values.port, metavar="N", help=f"listen on this port (default: {Options.port}; 0: any)")
    flag("--allow-host", action="append", metavar="NAME", help="answer under this name too; repeatable")
    flag("--token-file", type=values.path, metavar="FILE", help="demand the token that is in this file")
    _add_estate_flags(parser)


def _define_metrics(parser: Parser) -> None:
    parser.add_argument("-o", "--output", type=values.path, metavar="FILE", help="replace this file atomically")


def _define_push(parser: Parser) -> None:
    parser.epilog = "The password comes from GPUWHO_DB_PASSWORD, or the file that GPUWHO_DB_PASSWORD_FILE names."
    parser.add_argument("--db", metavar="URL", help="mysql://user@host:port/name (default: from the settings)")
    parser.add_argument("-v", "--verbose", action="store_true", help="say how many rows were sent")


def _define_report(parser: Parser) -> None:
    flag = parser.add_argument
    for name, reach in {"day": "24 hours", "week": "7 days (the default)", "month": "30 days"}.items():
        flag(f"--{name}", dest="reach", action="store_const", const=name, help=f"reach back {reach}")
    flag("--all", dest="reach", action="store_const", const="all", help="reach back to the beginning")
    flag("--today", dest="reach", action="store_const", const="today", help="reach back to midnight")
    flag("--quarter", dest="reach", action="store_const", const="quarter", help="reach back to the quarter's first day")
    flag("--in", dest="month", metavar="YYYY-MM", help="cover this calendar month")
    flag("--since", metavar="WHEN", help="begin the window here instead")
    flag("--until", metavar="WHEN", help="end the window here (default: now)")
    flag("--by", choices=("user", "job", "gpu", "day", "access", "command"), help="what a row is (default: user)")
    flag("--by-job", dest="by", action="store_const", const="job", help="the same as --by job")
    flag("--user", action="append", metavar="NAME", help="count only this owner; repeatable")
    flag("--bill", action="store_true", help="price the GiB-hours, by user, server and access path")
    _add_estate_flags(parser)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print one line of JSON")
    form("--csv", action="store_true", help="print CSV")


def _define_events(parser: Parser) -> None:
    flag = parser.add_argument
    flag("--since", metavar="WHEN", help="leave out earlier events")
    flag("-f", "--follow", action="store_true", help="go on to print new events as they are written")
    flag("--json", action="store_true", help="print a line of JSON for each")


def _define_prune(parser: Parser) -> None:
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("--keep", type=values.count, metavar="N", help="keep the newest N months that have a log")
    which("--older-than", metavar="WHEN", help="delete the months that were over by then")
    which("--all", dest="reach", action="store_const", const="all", help="delete every month, this one too")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only list them")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def _define_setup(parser: Parser) -> None:
    parser.add_argument("--check", action="store_true", help="only show the mode; change nothing")
    parser.add_argument("--quiet", action="store_true", help="print failures only")


def _define_run(parser: Parser) -> None:
    parser.epilog = (
        "It exits as the command did; 124: stopped or timed out, 125: our own error, 126 and 127: as a shell."
    )
    flag = parser.add_argument
    flag("--gpus", type=values.positive_count, metavar="N", help="this many GPUs, all at once (default: 1)")
    _add_gpu_flag(parser, "use this GPU; with --gpus, choose among these")
    flag("--vram", type=values.size, metavar="SIZE", help="the memory that it needs on each GPU, such as 20G")
    flag("--as", dest="label", metavar="LABEL", help="the name that it takes turns under (default: the user's)")
    classes = ("interactive", "normal", "bench", "background")
    flag("--class", dest="job_class", choices=classes, help="how urgent it is (default: normal)")
    flag(
        "-t", "--timeout", type=values.seconds, metavar="S", help="give up waiting after this long (default: 0, never)"
    )
    flag("--budget", type=values.seconds, metavar="S", help="show it as over after this long; stop it at twice")
    flag("--stall", type=values.seconds, metavar="S", help="stop it after this long with no GPU work and no turn")
    flag("--mem-max", type=values.size, metavar="SIZE", help="stop it above this much host memory")
    flag("--vram-max", type=values.size, metavar="SIZE", help="stop it above this much memory on a GPU")
    flag("--job", dest="job_id", metavar="ID", help="record a job window under this id, and print its summary")
    flag("words", nargs="*", metavar="-- COMMAND", help="the command and its arguments")


def _define_turn(parser: Parser) -> None:
    flag = parser.add_argument
    flag("--work-ms", type=values.milliseconds, metavar="N", help="the GPU work since the last turn")
    flag("--longest-ms", type=values.milliseconds, metavar="N", help="the longest single submission in it")


def _define_stats(parser: Parser) -> None:
    parser.add_argument("--days", type=values.days, metavar="N", help="today and the days before it (default: 7)")
    parser.add_argument("--pace", action="store_true", help="show how often each label takes turns")
    _add_json_flag(parser)


def _define_cancel(parser: Parser) -> None:
    parser.add_argument("job_id", metavar="ID", help="as `gpuwho status` shows it")


def _define_job(parser: Parser) -> None:
    subparsers = parser.add_subparsers(dest="action", title="actions", metavar="ACTION", required=True)

    def action(name: str, about: str) -> Parser:
        command = parser.commands[name] = _add_command(subparsers, name, about)
        command.add_argument("--user", dest="owner", metavar="NAME", help="for root: this user's jobs, by name or uid")
        return command

    start = action("start", "open a window over some GPUs").add_argument
    start("job_id", metavar="ID", help="printable text of 1 to 64 characters")
    cards = "cover this GPU; repeatable (default: those in CUDA_VISIBLE_DEVICES if unambiguous, else all)"
    start("-g", "--gpu", dest="cards", action="append", metavar="N|UUID", help=cards)
    action("stop", "close a window").add_argument("job_id", metavar="ID", help="the window's id")

    show = action("show", "summarise a window or a process")
    subject = show.add_mutually_exclusive_group(required=True).add_argument
    subject("job_id", nargs="?", default=None, metavar="ID", help="the window's id")
    subject("--pid", type=values.count, metavar="PID", help="a process, running or finished")
    _add_gpu_flag(show, "with --pid: only on this GPU")
    show.add_argument("-v", "--verbose", action="store_true", help="each GPU too, with its processes and events")
    for command in (show, action("list", "list the windows")):
        _add_json_flag(command)

    which = action("remove", "forget a window, and free its id").add_mutually_exclusive_group(required=True)
    which.add_argument("job_id", nargs="?", default=None, metavar="ID", help="the window's id")
    which.add_argument("--all", dest="reach", action="store_const", const="all", help="all of this user's")


def _define_demo(parser: Parser) -> None:
    parser.add_argument("words", nargs="*", metavar="COMMAND", help="a gpuwho command and its flags")


_COMMANDS = {
    "wait": ("wait until GPUs are free, then say so", _define_wait),
    "prompt": ("print a short line for a shell prompt or a status bar", _define_prompt),
    "collect": ("record who is on the GPUs, once or continually", _define_collect),
    "report": ("show who used how much", _define_report),
    "events": ("list the recorded starts and ends of jobs", _define_events),
    "job": ("summarise what one job or process did to its GPUs", _define_job),
    "prune": ("delete old months of history", _define_prune),
    "setup": ("turn the driver's accounting mode on; needs root", _define_setup),
    "run": ("wait for a turn on the GPUs, then run a command", _define_run),
    "turn": ("inside a job: lend its lane if someone should go first", _define_turn),
    "status": ("show the queue, and why each job waits", _add_json_flag),
    "stats": ("show how the queue shared the cards", _define_stats),
    "cancel": ("stop a job of the queue, or take it out", _define_cancel),
    "pause": ("start no new jobs; needs root or the queue's admin group", lambda _: None),
    "resume": ("end a pause", lambda _: None),
    "board": ("write a page of who used what, and what it cost", _define_board),
    "serve": ("serve that page live, with the bill as JSON and /metrics", _define_serve),
    "metrics": ("print this server's metrics for Prometheus", _define_metrics),
    "push": ("send new history to a MariaDB database", _define_push),
    "doctor": ("check the driver, the collector, the directories and the settings; changes nothing", _add_json_flag),
    "demo": ("run a command against a simulated server; needs no driver", _define_demo),
}


def build_parser() -> Parser:
    parser = Parser(
        prog="gpuwho",
        description="Who is on the GPUs of a shared NVIDIA server. With no command, show them as they are now.",
        epilog=_EPILOG,
    )
    vars(parser)["_manpage"] = [{"heading": name, "content": text} for name, text in _MANUAL_SECTIONS.items()]
    _define_snapshot(parser)
    _add_global_flags(parser, listed=True)
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="[COMMAND]")
    for name, (about, define) in _COMMANDS.items():
        parser.commands[name] = _add_command(subparsers, name, about)
        define(parser.commands[name])
    return parser


def _first_word(parser: Parser, arguments: list[str]) -> int | None:
    """The position of the first argument that is neither a flag nor a flag's value."""
    with_values = parser.flags_with_values()
    for position, word in enumerate(arguments):
        before = arguments[position - 1] if position else ""
        is_value = before in with_values and not (with_values[before] and word in (*_COMMANDS, "help"))
        if word == "--":
            break
        if not word.startswith("-") and not is_value:
            return position
    return None


def parse_arguments(arguments: list[str]) -> Options:
    """The command's own parser reads all the flags, on whichever side of its name they stand."""
    parser = top = build_parser()
    options = Options()
    rest = list(arguments)
    while (position := _first_word(parser, rest)) is not None:
        word = rest[position]
        if options.command == "run" and rest != ["help"]:
            break
        if word == "help":
            rest = [*rest[:position], *rest[position + 1 :], "--help"]
        elif parser is not top and word in parser.commands:
            options.action, parser = rest.pop(position), parser.commands[word]
            break
        elif parser is top and word in _COMMANDS:
            options.command, parser = rest.pop(position), top.commands[word]
            if word == "demo" and rest not in (["--help"], ["-h"], ["help"]):
                options.words = rest
                return options
        elif parser is top:
            top.error(f"unknown command {word!r}; the commands are {', '.join(_COMMANDS)}")
        else:
            break
    if options.command == "run":
        # All from the first word that is no flag is the command's, whatever it looks like.
        position = position if position is not None else rest.index("--") if "--" in rest else len(rest)
        rest, options.words = rest[:position], rest[position + (rest[position : position + 1] == ["--"]) :]
    try:
        given = vars(parser.parse_args(rest))
    except InputError as error:
        # Any other code could be taken for the command's own.
        error.exit_code = 125 if options.command == "run" else 1
        raise
    vars(options).update({name: value for name, value in given.items() if value is not None and name != "words"})
    return options
