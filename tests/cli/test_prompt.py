import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.agents import launch
from tests.support.conditions import eventually
from tests.support.server import finish, holds

SHELLS = {"bash": ["--norc", "-u"], "zsh": ["-f", "-u"], "fish": ["--no-config"]}
FORMAT = "it's $HOME `id` \\ {{{free_gpus}}} {busy}{unknown} {util}%"


@pytest.fixture(autouse=True)
def three_cards(server):
    server.play("gpu util=90", "gpu", "gpu", holds(server.job()), traced=True)


@pytest.fixture
def collector(server):
    collector = server.start("collect", "--follow", "--interval", "0.2")
    eventually((server.runtime_dir / "prompt").exists)
    return collector


@pytest.fixture(params=SHELLS)
def in_shell(request, server):
    shell = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")

    def run(*flags, then="gpuwho_prompt"):
        script = server.output("prompt", "--init", request.param, *flags) + then
        # With nothing on the path, only builtins can run.
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = server.env | {"PATH": "/nonexistent", "HOME": str(server.folder)}
        result = finish(server.spawn(shell, *SHELLS[request.param], "-c", script, env=env, **pipes))
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def test_without_a_collector_it_takes_its_own_snapshot(server):
    assert server.output("prompt") == "2/3 free\n"
    assert server.output("prompt", "--format", FORMAT) == "it's $HOME `id` \\ {1,2} 10 30%\n"
    assert "{nope}" in server.error("prompt", "--format", "{nope}")


def test_with_one_it_loads_no_driver_unless_given_rules_of_its_own(server, collector):
    assert server.output("prompt", "--ignore", "sleep") == "3/3 free\n"
    server.variables |= {"LD_LIBRARY_PATH": "", "PYTHONPROFILEIMPORTTIME": "1"}
    result = server.run("prompt")
    assert result.stdout == "2/3 free\n"
    assert "_native" not in result.stderr


@pytest.mark.parametrize("fault", ["call=init code=9", "call=init hang=1", "call=compute hang=1"])
def test_it_never_hangs_or_complains(server, fault):
    server.play("gpu", f"fault {fault}")
    result = server.run("prompt")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_shell_function_says_the_same_as_the_command(server, collector, in_shell):
    assert in_shell() == "2/3 free\n"
    assert in_shell("--format", FORMAT) == server.output("prompt", "--format", FORMAT)
    assert in_shell(then='gpuwho_prompt_update; echo "<$GPUWHO_PROMPT>"') == "<2/3 free>\n"


def test_the_shell_function_names_slices(server, collector, in_shell):
    server.play("gpu", "gpu", "slice", "slice")
    eventually(lambda: in_shell("--format", "{free_gpus}") == "0,1:0,1:1\n")


def test_a_stale_line_is_never_shown(server, collector, in_shell):
    collector.send_signal(signal.SIGSTOP)
    server.play("gpu")
    eventually(lambda: server.output("prompt") == "1/1 free\n")
    assert in_shell() == ""


def test_a_line_that_cannot_be_trusted_is_passed_over(server, collector, in_shell):
    line = server.runtime_dir / "prompt"
    _, boot, _, *values = line.read_text().split()
    collector.kill()
    collector.wait()
    server.play("gpu")
    values, trap = " ".join(values), f"a[$(:>{server.folder}/ran)]"
    line.write_text(f"1 {boot} 99999999999 {values} a-later-field\n")
    assert in_shell() == server.output("prompt") == "2/3 free\n"
    for text in (
        "",
        f"1 {boot} 99999999999 2 1\n",
        f"2 {boot} 99999999999 {values}\n",
        f"1 another-boot 99999999999 {values}\n",
        f"1 {boot} {trap} {values}\n",
        f"1 {boot} 99999999999 \x1b[2J{values}\n",
        None,
    ):
        line.unlink()
        os.mkfifo(line) if text is None else line.write_text(text)
        assert (in_shell(), server.output("prompt")) == ("", "1/1 free\n")
    assert not (server.folder / "ran").exists()


FORMAT_PIECES = [b"{free}", b"{busy}", b"{unknown}", b"{total}", b"{util}", b"{free_gpus}", b"{{", b"}}", b"%s ", b"\n"]
FORMAT_PIECES += ["é🟢日".encode()]
ODD_PIECES = [
    b"{",
    b"}",
    b"{fre",
    b"-",
    b"\xff",
    b"\xc3",
    b"\xe0\x80\x80",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80\x80",
    b"x" * 9000,
]


def test_the_launcher_prints_what_python_would(server):
    server.runtime_dir.mkdir()
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    lines = [f"1 {boot} 99999999999 2 1 0 3 30 1,2\n"] * 6 + [f"1  {boot} 99999999999 0 0 3 3 - - x"] * 2
    lines += [f"1 {boot} {expires} 5 1 0 6 30 1,2\n" for expires in ("1", "-1", "9" * 19, "9" * 21)]
    lines += [f"1\t{boot} 99999999999 5 1 0 6 30 1,2\r\n", f"1 {boot} 99999999999 5 1 0 6 30 1\0,2\n"]
    launcher, without_python = server.command, []

    @example(None, lines[0], 0o644, {})
    @example("🟢".encode(), lines[0], 0o644, {})
    @settings(max_examples=80)
    @given(
        st.none() | st.lists(st.sampled_from(FORMAT_PIECES * 4 + ODD_PIECES), max_size=5).map(b"".join),
        st.sampled_from(lines),
        st.sampled_from([0o644] * 5 + [0o664]),
        st.sampled_from([{}, {}, {"LC_ALL": "C"}, {"PYTHONIOENCODING": "ascii"}]),
    )
    def compare(template, line, mode, variables):
        (server.runtime_dir / "prompt").write_text(line)
        (server.runtime_dir / "prompt").chmod(mode)
        results = []
        for server.command in (launcher, f"{launcher}-python"):
            results.append(
                launch(server, "prompt", *["--format", template] * (template is not None), variables=variables)
            )
        assert len({(result.returncode, result.stdout, result.stderr) for result in results}) == 1
        without_python.extend([results[0].stdout] * (not results[0].went_alone))

    compare()
    assert b"2/3 free\n" in without_python
    assert "🟢".encode() in b"".join(without_python)
