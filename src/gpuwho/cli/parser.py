"""Builds argparse parsers from the commands' declarations, and parses a command line with just one of them."""

import argparse
from collections.abc import Callable
from functools import partial

from gpuwho import places
from gpuwho.cli import terminal
from gpuwho.cli.commands import AUDIENCES, COMMANDS, load, summary
from gpuwho.cli.options import Flag, GlobalOptions
from gpuwho.cli.values import TYPES
from gpuwho.errors import InputError
from gpuwho.units import is_digits

# gpuwho speaks only English, and looking for translations of argparse's words would cost `run` 3%.
vars(argparse)["_"] = lambda text: text

# A command's options class, its docstring, and the options class of each of its actions.
_Declaration = tuple[type[GlobalOptions], str, dict[str, type[GlobalOptions]]]


def _convert(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _flags(*classes: type) -> dict[str, Flag]:
    return {name: value for each in classes for name, value in vars(each).items() if isinstance(value, Flag)}


def _add_flag(group: argparse._ActionsContainer, attribute: str, flag: Flag, **overrides: str) -> None:
    keywords = {"dest": attribute, **flag.keywords, **overrides}
    keywords.pop("group", None)
    if "type" in keywords:
        parse, metavar = TYPES[keywords["type"]]
        keywords = {"metavar": metavar, **keywords, "type": partial(_convert, parse)}
    group.add_argument(*flag.names, **keywords)


class _Formatter(argparse.HelpFormatter):
    """Is told the width, for which argparse would import shutil, and with it three compression libraries."""

    def __init__(self, prog: str) -> None:
        columns = places.variable("COLUMNS") or ""
        super().__init__(prog, width=(int(columns) if is_digits(columns) else (terminal.size() or (80,))[0]) - 2)

    def _format_action(self, action: argparse.Action) -> str:
        """Lists gpuwho's commands under headings, which argparse cannot do."""
        if not isinstance(action, argparse._SubParsersAction) or self._prog != "gpuwho":
            return super()._format_action(action)
        choices = {COMMANDS[choice.dest]: choice for choice in action._choices_actions}
        column = max(map(len, COMMANDS)) + 6
        sections = []
        for audience, modules in AUDIENCES.items():
            section = f"  for {audience}:\n"
            for choice in (choices[module] for module in modules.split()):
                lines = self._split_lines(choice.help or "", max(self._width - column, 11))
                section += f"    {choice.dest}".ljust(column) + f"\n{' ' * column}".join(lines) + "\n"
            sections.append(section)
        return "\n".join(sections)


class Parser(argparse.ArgumentParser):
    """The parser of one command. It reports a mistake as one line."""

    def __init__(self, prog: str, declaration: _Declaration, **_: object) -> None:
        self.options_class, doc, actions = declaration
        description, _gap, epilog = doc.partition("\n\n")
        # An abbreviation that works today would break when a flag is added.
        super().__init__(
            prog, description=description, epilog=epilog or None, allow_abbrev=False, formatter_class=_Formatter
        )
        self.commands: dict[str, Parser] = {}

        # The flags of a command with actions, such as `job`, belong to each action's parser instead.
        own = _flags(*[each for each in self.options_class.__mro__ if each is not GlobalOptions and not actions])
        groups = {
            kind: self.add_mutually_exclusive_group(required=kind == "required") if kind else self
            for kind in {flag.keywords.get("group") for flag in own.values()}
        }
        for attribute, flag in own.items():
            _add_flag(groups[flag.keywords.get("group")], attribute, flag)
        if prog == "gpuwho":
            group, hidden = self.add_argument_group("global options", "These work before or after the command."), {}
        else:
            group = self.add_argument_group(None, "The options of `gpuwho --help` work here too.")
            hidden = {"help": argparse.SUPPRESS}
        for attribute, flag in _flags(GlobalOptions).items():
            _add_flag(group, attribute, flag, **hidden)
        if actions:
            self.add_commands("actions", {name: (each, each.__doc__ or "", {}) for name, each in actions.items()})

    def add_commands(self, title: str, commands: dict[str, _Declaration]) -> None:
        required = title == "actions"
        subparsers = self.add_subparsers(title=title, metavar="ACTION" if required else "[COMMAND]", required=required)
        for name, declaration in commands.items():
            line = declaration[1].partition("\n")[0].removesuffix(".")
            self.commands[name] = subparsers.add_parser(name, help=line[:1].lower() + line[1:], declaration=declaration)

    def error(self, message: str):  # type: ignore[no-untyped-def]  # NoReturn would have `run` import typing
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: object = None) -> None:
        terminal.write(message)


def _declaration(command: str) -> _Declaration:
    module = load(command)
    return getattr(module, "Options", GlobalOptions), module.__doc__ or "", getattr(module, "ACTIONS", {})


def _command_parser(command: str) -> Parser:
    return Parser("gpuwho" if command == "snapshot" else f"gpuwho {command}", _declaration(command))


def build_parser() -> Parser:
    """The whole command line, for the man page and the completions. Imports every command."""
    parser = _command_parser("snapshot")
    parser.add_commands("commands", {name: _declaration(name) for name in COMMANDS})
    return parser


def _first_word(command: str, arguments: list[str]) -> int | None:
    """The position of the first argument that is neither a flag nor a flag's value."""
    if arguments and not arguments[0].startswith("-"):
        return 0
    flags = {name: flag.keywords for flag in _flags(*_declaration(command)[0].__mro__).values() for name in flag.names}
    for position, word in enumerate(arguments):
        if word == "--":
            break
        before = flags.get(arguments[position - 1]) if position else None
        is_value = before is not None and before.get("action", "append") in ("append", "extend")
        if before and before.get("nargs") == "?" and word in (*COMMANDS, "help"):
            is_value = False
        if not word.startswith("-") and not is_value:
            return position
    return None


def _take_word(command: str, arguments: list[str]) -> int | None:
    """As `_first_word`, after changing a leading `help` into `--help`."""
    while (position := _first_word(command, arguments)) is not None and arguments[position] == "help":
        del arguments[position]
        arguments.append("--help")
    return position


def parse_arguments(arguments: list[str]) -> GlobalOptions:
    """The command's own parser reads all the flags, on whichever side of its name they stand."""
    rest, words = list(arguments), None
    position = _take_word("snapshot", rest)
    command = "snapshot" if position is None else rest.pop(position)
    if position is not None and command not in COMMANDS:
        _command_parser("snapshot").error(f"unknown command {command!r}; the commands are {', '.join(COMMANDS)}")
    parser = _command_parser(command)
    if command == "snapshot" and any(word.startswith(("-h", "--help")) for word in rest):
        parser.add_commands("commands", {name: (GlobalOptions, summary(name), {}) for name in COMMANDS})

    # `demo`, `run` and `submit` end in another command line, which is not parsed here, whatever it looks like.
    if command == "demo" and rest not in (["--help"], ["-h"], ["help"]):
        rest, words = [], rest
    elif command in ("run", "submit") and rest != ["help"]:
        if (position := _first_word(command, rest)) is not None:
            rest, words = rest[:position], rest[position:]
        elif "--" in rest:
            rest, words = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    elif (position := _take_word(command, rest)) is not None and rest[position] in parser.commands:
        parser = parser.commands[rest.pop(position)]

    options = parser.options_class()
    try:
        parser.parse_args(rest, options)
    except InputError as error:
        # `run` exits with its command's code, so its own errors need a distinct one.
        error.exit_code = 125 if command == "run" else 1
        raise
    options.command = command
    if words:
        vars(options)["words"] = words
    return options
