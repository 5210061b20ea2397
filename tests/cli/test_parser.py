import re
import sys
from pathlib import Path

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import gpuwho
from gpuwho.cli import parse_shortcut
from gpuwho.cli.commands import COMMANDS
from gpuwho.cli.parser import build_parser, parse_arguments

HOT_PIECES = [
    ["--json"],
    ["--no-color"],
    ["--no-ignore"],
    ["-g", "0"],
    ["--gpu", "12"],
    ["prompt"],
    ["status"],
    ["--format", "{free} x"],
]
ODD_WORDS = ["-g", "--gpu", "3", "-1", "٣", "", "--", "wait", "help", "--json=1", "--watch", "prompt", "--format"]
pieces = st.sampled_from(HOT_PIECES * 4 + [[word] for word in ODD_WORDS])


def values(options):
    return {name: value for name in dir(options) if name[0] != "_" and not callable(value := getattr(options, name))}


@given(st.lists(pieces, max_size=5))
@example([["prompt", "--format", "help"]])
@example([["prompt", "--format", ""]])
def test_the_shortcut_agrees_with_argparse(chosen):
    arguments = [word for piece in chosen for word in piece]
    quick = parse_shortcut(arguments)
    assume(quick)
    assert values(quick) == values(parse_arguments(arguments))


@given(st.lists(st.sampled_from(["true", "--", "--gpus", "help", "-h"]), min_size=1, max_size=3))
def test_run_leaves_its_command_alone(command):
    for start in (["--", *command], ["env", *command]):
        options = parse_arguments(["run", "--as", "help", "--vram", "2G", *start])
        assert (options.label, options.vram, options.gpus) == ("help", 2 << 30, None)
        assert options.words == (command if start[0] == "--" else start)


@pytest.mark.parametrize("arguments", [["status"], ["status", "--json"], ["turn"]])
def test_the_other_shortcuts_agree_with_argparse(arguments):
    assert values(parse_shortcut(arguments)) == values(parse_arguments(arguments))


def imported_by(server, *arguments):
    server.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    return {line.rpartition("|")[2].strip() for line in server.run(*arguments).stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["prompt"], ["status"], ["status", "--json"], ["turn"]])
def test_the_shortcuts_import_nothing_heavy(server, arguments):
    server.run(*arguments)
    imported = imported_by(server, *arguments)
    assert "gpuwho.cli.options" in imported
    assert not imported & {"os", "re", "argparse", "json", "orjson", "typing", "enum", "collections"}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"pause", "resume", "undrain", "serve"}))
def test_parsing_a_command_imports_no_other(server, command):
    modules = {f"gpuwho.cli.commands.{module}" for module in [*COMMANDS.values(), "snapshot"]}
    assert imported_by(server, command, "-h") & modules == {f"gpuwho.cli.commands.{COMMANDS[command]}"}


def test_global_flags_work_on_both_sides_of_the_command():
    options = parse_arguments(["--ignore", "wait", "--min-mem", "1", "wait", "--ignore", "help", "--no-color"])
    assert (options.command, options.ignore, options.min_mem, options.no_color) == (
        "wait",
        ["wait", "help"],
        1 << 20,
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--nonesuch"], "--nonesuch"),
        (["nonesuch"], "nonesuch"),
        (["--gpu", "x"], "'x'"),
        (["--gpu", "-1"], "'-1'"),
        (["--gpu"], "--gpu"),
        (["--gpu", "7"], "no GPU 7"),
        (["wait", "-g", "7"], "no GPU 7"),
        (["--min-mem", "1X"], "'1X'"),
        (["--watch", "0"], "--watch"),
        (["--any"], "--any"),
        (["wait", "--json"], "--json"),
        (["wait", "-i", "nan"], "'nan'"),
        (["wait", "-t", "-3"], "'-3'"),
        (["wait", "extra"], "extra"),
        (["--\x1b[2J\n"], "\\x1b[2J\\n"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(server, arguments, named):
    assert named in server.error(*arguments)


@pytest.mark.parametrize("arguments", [["-V"], ["--version"], ["wait", "-V"]])
def test_version(server, arguments):
    assert server.output(*arguments) == f"gpuwho {gpuwho.__version__}\n"


def test_help(server):
    assert server.output("help") == server.output("-h") == server.output("--help")
    assert server.output("help", "wait") == server.output("wait", "help") == server.output("wait", "-h")
    assert "--mem-free" in server.output("wait", "-h")


def test_the_overview_describes_every_command_and_imports_none(server, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert server.output("--help") == build_parser().format_help()
    assert not imported_by(server, "--help") & {f"gpuwho.cli.commands.{module}" for module in COMMANDS.values()}


def test_the_overview_has_every_command_under_exactly_one_heading(server):
    server.variables["COLUMNS"] = "80"
    groups = dict(re.findall(r"(?m)^  for (.+):\n((?:    .+\n)+)", server.output("--help")))
    listed = {audience: re.findall(r"(?m)^    (\w+)  ", lines) for audience, lines in groups.items()}
    modules = {path.stem for path in Path(gpuwho.cli.commands.__file__).parent.rglob("*.py")} - {"__init__", "snapshot"}
    assert sorted(name for names in listed.values() for name in names) == sorted(modules)
    assert "top" in listed["anyone at a shell"]
    assert "submit" in listed["those who queue jobs"]
    assert "drain" in listed["the administrator"]


def test_all_help_fits_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    top = build_parser()
    parsers = [top, *top.commands.values(), *top.commands["job"].commands.values()]
    assert [line for parser in parsers for line in parser.format_help().splitlines() if len(line) > 80] == []


def test_the_man_page_is_installed_with_every_command_and_flag():
    page = Path(sys.prefix, "share/man/man1/gpuwho.1").read_text().replace("\\-", "-")
    parser = build_parser()
    for name, command in {"": parser, **parser.commands}.items():
        assert f"gpuwho {name}" in page
        assert all(flag in page for action in command._actions[1:] for flag in action.option_strings)
