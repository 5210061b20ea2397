"""The manual's examples run, its settings parse, and its links lead somewhere."""

import re
import shlex
import signal
from pathlib import Path

import pytest

from gpuwho.cli import parse
from gpuwho.cli.parser import build_parser
from gpuwho.settings import schema
from tests.support import logs
from tests.support.conditions import eventually
from tests.support.programs import free_port
from tests.support.server import finish

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RESIDENT = ("--watch", "--follow", "serve", "agent")


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGES[page].read_text())
    return [text for language, text in found if language in languages]


def commands(page):
    """A synopsis, with its [brackets], is no example."""
    lines = [
        line.removeprefix("$ ").removeprefix("sudo ")
        for text in blocks(page, "sh", "console")
        for line in text.splitlines()
    ]
    return [line for line in lines if re.match(r"(printf .*\| )?gpuwho ", line) and not re.search(r" \[-", line)]


def test_the_cheat_sheet_is_one_page_of_commands_that_parse():
    text = PAGES["cheatsheet.md"].read_text()
    assert len(text.splitlines()) <= 66
    lines = [line for block in blocks("cheatsheet.md", "sh") for line in block.splitlines()]
    lines += re.findall(r"`(gpuwho [a-z][^`]*)`", text)
    used = set()
    for line in lines:
        program, *words = shlex.split(line.removeprefix("sudo "), comments=True)
        assert program == "gpuwho", line
        options = parse(words)
        used.add((parse(options.words) if options.command == "demo" else options).command)
    assert used >= {"snapshot", "top", "run", "submit", "report", "doctor"}


# The cheat sheet's lines are no sequence, and some need a terminal or other hosts.
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page != "cheatsheet.md"])
def test_the_commands(server, request, page):
    logs.append(server.state_dir, *logs.job(logs.T0, 1, pid=30_412))
    logs.append(server.state_dir, *(line | {"job": "4812"} for line in logs.job(logs.T0, 1, pid=4812, gpu=1)))
    for program in ("python", "torchrun", "deepspeed", "bash"):
        (server.folder / program).symlink_to("/bin/true")
    server.variables["PATH"] = f"{server.folder}:{Path(server.command).parent}:/usr/bin:/bin"
    server.settings.write_text('billing.groups = [{ name = "vision", users = ["alice"] }]')
    server.output("collect")
    for line in commands(page):
        example = line
        if "mysql://" in line:
            example = re.sub(r"mysql://\S+", request.getfixturevalue("database_url"), line)
        words = shlex.split(example, comments=True)
        if set(words) & set(RESIDENT):
            process = server.start(*words[1:], *["--port", free_port()] * ("serve" in words))
            if "--follow" in words:
                eventually((server.runtime_dir / "prompt").exists)
            else:
                first_line = (process.stdout if "--watch" in words else process.stderr).readline()
                assert first_line.startswith(("GPU", "gpuwho: serv", "gpuwho: the agent is listening"))
            process.send_signal(signal.SIGTERM)
        else:
            example = example.replace("prune", "prune --dry-run").replace("reassign", "reassign --dry-run")
            process = server.spawn("sh", "-c", example, cwd=server.folder, text=True, stdout=-1, stderr=-1)
        result = finish(process)
        assert result.returncode == 0, (line, result.stderr, result.stdout)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python(server, page):
    assert all(server.python(text).startswith("0 ") for text in blocks(page, "python"))


def test_the_settings():
    texts = [text for page in PAGES for text in blocks(page, "toml") if "starship" not in text]
    assert min(len(schema.parse(text, "example")) for text in texts) > 0


def test_every_command_and_flag_is_in_the_manual():
    manual, parser = " ".join(path.read_text() for path in PAGES.values()), build_parser()
    parsers = [parser, *parser.commands.values(), *parser.commands["job"].commands.values()]
    flags = [action.option_strings for each in parsers for action in each._actions[1:] if action.option_strings]
    assert [names for names in flags if not any(re.search(f"{name}\\b", manual) for name in names)] == []
    assert [name for name in parser.commands if not re.search(f"(`|gpuwho ){name}\\b", manual)] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_links(page):
    for target, anchor in re.findall(r"\]\((?!http|\$)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
