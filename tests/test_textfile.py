"""Settings, rule, token and password files that are not plain files."""

import os
import socket

import pytest

from tests.support.server import holds

KINDS = {
    "fifo": os.mkfifo,
    "device": lambda path: path.symlink_to("/dev/zero"),
    "directory": os.mkdir,
    "socket": lambda path: (bound := socket.socket(socket.AF_UNIX)).bind(str(path)) or bound.close(),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("use", ["settings", "rules", "token", "password"])
def test_each_is_an_error_that_names_it(server, use, kind):
    KINDS[kind](path := server.folder / "odd")
    server.variables |= {"GPUWHO_CONFIG": str(path)} if use == "settings" else {}
    arguments = {
        "settings": [],
        "rules": ["--ignore-file", path],
        "token": ["serve", "--token-file", path],
        "password": ["push", "--db", f"mysql://a@localhost/b?socket={server.folder}/none"],
    }[use]
    server.settings.write_text(f'database.password_file = "{path}"')
    server.output("collect", env=server.env | {"GPUWHO_CONFIG": ""})
    assert f"cannot read {path}" in server.error(*arguments)


def test_dev_null_is_an_empty_file(server):
    server.variables |= {"GPUWHO_CONFIG": "/dev/null", "GPUWHO_IGNORE_FILE": "/dev/null"}
    result = server.run()
    assert (result.returncode, result.stderr) == (0, "")
    assert "chmod" not in server.run("doctor").stdout


def test_a_process_substitution_is_read_once_and_kept(server):
    server.play("gpu", holds(server.job()), traced=True)
    line = f"exec {server.command} collect --follow --interval 0.05 --ignore-file <(sleep 0.5; echo sleep)"
    server.spawn("bash", "-c", line)
    server.await_looks(3)
    assert server.events() == []


@pytest.mark.parametrize("by_flag", [True, False])
def test_a_named_rule_file_that_is_missing_is_a_warning(server, by_flag):
    server.rules.unlink()
    server.variables["GPUWHO_IGNORE_FILE"] *= not by_flag
    flags = ["--ignore-file", server.rules] * by_flag
    result = server.run(*flags)
    assert (result.returncode, result.stderr.count(f"there is no rule file {server.rules}")) == (0, 1)
    assert "correct the name" in server.run("doctor", *flags).stdout
    assert [server.run(*words, *flags).stderr for words in (["--no-ignore"], ["prompt"])] == ["", ""]


def test_the_collector_and_the_api_warn_once(server):
    server.rules.unlink()
    server.play("gpu", traced=True)
    collector = server.start("collect", "--follow", "--interval", "0.05")
    server.await_looks(3)
    collector.terminate()
    assert collector.communicate()[1].count("no rule file") == 1
    script = "import gpuwho, warnings\nwith warnings.catch_warnings(record=True) as w: gpuwho.snapshot(); print(len(w))"
    assert server.python(script) == "1\n"


def test_the_default_rule_file_may_be_missing(server):
    server.variables["GPUWHO_IGNORE_FILE"] = ""
    assert server.run().stderr == ""
