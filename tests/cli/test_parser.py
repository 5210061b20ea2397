import sys
from pathlib import Path

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import gpuwho
from gpuwho.cli.options import Options, parse_hot_form
from gpuwho.cli.parser import build_parser, parse_arguments

HOT_PIECES = [
    ["--json"],
    ["--no-color"],
    ["--no-ignore"],
    ["-g", "0"],
    ["--gpu", "12"],
    ["prompt"],
    ["--format", "{free} x"],
]
ODD_WORDS = ["-g", "--gpu", "3", "-1", "٣", "", "--", "wait", "help", "--json=1", "--watch", "prompt", "--format"]
pieces = st.sampled_from(HOT_PIECES * 4 + [[word] for word in ODD_WORDS])


def values(options):
    return {name: getattr(options, name) for name in dir(options) if not name.startswith("_")}


@given(st.lists(pieces, max_size=5))
@example([["prompt", "--format", "help"]])
@example([["prompt", "--format", ""]])
def test_the_shortcut_agrees_with_argparse(chosen):
    arguments = [word for piece in chosen for word in piece]
    quick = parse_hot_form(arguments)
    assume(quick)
    assert values(quick) == values(parse_arguments(arguments))


RUN_FLAGS = [
    "--vram",
    "--mem-max",
    "--vram-max",
    "--timeout",
    "--budget",
    "--stall",
    "--as",
    "--class",
    "--gpu",
    "--gpus",
]
RUN_VALUES = ["1", "0", "2G", "30m", "bench", "help", "", "-1", "--"]


@given(
    st.lists(st.tuples(st.sampled_from(RUN_FLAGS), st.sampled_from(["1", "2", "3", *RUN_VALUES])), max_size=3),
    st.lists(st.sampled_from(["true", "--", "--gpus", "help", "-h"]), max_size=3),
)
def test_the_shortcut_for_run_agrees_with_argparse(flags, command):
    arguments = ["run", *(word for pair in flags for word in pair), "--", *command]
    quick = parse_hot_form(arguments)
    assume(quick)
    assert values(quick) == values(parse_arguments(arguments))


@pytest.mark.parametrize("arguments", [["status"], ["status", "--json"], ["turn"]])
def test_the_other_shortcuts_agree_with_argparse(arguments):
    assert values(parse_hot_form(arguments)) == values(parse_arguments(arguments))


def test_every_flag_has_its_default_in_options():
    parser = build_parser()
    for command in (parser, *parser.commands.values()):
        assert {action.dest for action in command._actions} - {"help", "version"} <= set(dir(Options))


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


def test_the_man_page_is_installed_with_every_command_and_flag():
    page = Path(sys.prefix, "share/man/man1/gpuwho.1").read_text().replace("\\-", "-")
    parser = build_parser()
    for name, command in {"": parser, **parser.commands}.items():
        assert f"gpuwho {name}" in page
        assert all(flag in page for action in command._actions[1:] for flag in action.option_strings)
