"""python src/completions.py SHELL: prints that shell's completions, from the parser. Run at build time, with shtab."""

import argparse
import sys

import shtab

from full_parser import full_parser

_BY_METAVAR = {"FILE": shtab.FILE, "DIR": shtab.DIRECTORY, "DIR|URL": shtab.DIRECTORY, "-- COMMAND": shtab.FILE}


def annotate(parser: argparse.ArgumentParser, global_help: dict[str, str | None]) -> None:
    for action in parser._actions:
        # A command's help leaves the global flags out, but they work there.
        if action.help == argparse.SUPPRESS:
            action.help = global_help[action.dest]
        if action.metavar in _BY_METAVAR:
            vars(action)["complete"] = _BY_METAVAR[str(action.metavar)]
    for command in vars(parser)["commands"].values():
        annotate(command, global_help)


top = full_parser()
annotate(top, {action.dest: action.help for action in top._actions})
print(shtab.complete(top, sys.argv[1]))
