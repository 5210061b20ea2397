import os

import pytest

from tests.support.conditions import needs_root

ROOMY = '[snapshot]\nunattributed_limit = "1G"\n'
PARSERS = "import sys, gpuwho; gpuwho.snapshot(); print(bool({'tomllib', 'tomli'} & set(sys.modules)))"


@pytest.fixture(autouse=True)
def half_a_gib_unattributed(server):
    server.play("gpu unlisted=512M")


def state(server):
    return server.gpus()[0]["state"]


@pytest.mark.parametrize("content", ["", "\ufeff# nothing yet\r\n\r\n  # at all\n"])
def test_an_empty_file_needs_no_parser(server, content):
    server.settings.write_text(content)
    assert server.python(PARSERS) == "False\n"


@pytest.mark.parametrize("content", [ROOMY.encode("utf-8-sig"), ROOMY.replace("\n", "\r\n").encode("utf-16")])
def test_the_file_reads_the_same_from_windows(server, content):
    server.settings.write_bytes(content)
    assert state(server) == "free"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("[snapshot]\n\ndriver_timeout = \n", "line 3"),
        ("[snapshot]\ndriver_timeout = [", "line 2"),
        ("[snapshot]\ndriver_timout = 3\n", "did you mean snapshot.driver_timeout?"),
        ("[snapshot]\ndriver_timeout = true\n", "snapshot.driver_timeout"),
        ("[snapshot]\ndriver_timeout = 0\n", "snapshot.driver_timeout"),
        ('[snapshot]\nunattributed_limit = "lots"\n', "snapshot.unattributed_limit"),
        ("[nonesuch]\n", "nonesuch"),
        ("snapshot = 3\n", "snapshot must be a table"),
    ],
)
def test_a_mistake_names_the_key_or_the_line(server, content, named):
    server.settings.write_text(content)
    message = server.error()
    assert str(server.settings) in message
    assert named in message


def test_settings_are_parsed_once_and_again_when_they_change(server):
    server.settings.write_text(ROOMY)
    assert [server.python(PARSERS) for _ in range(2)] == ["True\n", "False\n"]
    assert state(server) == "free"
    server.settings.write_text(ROOMY.replace("1G", "1M"))
    assert state(server) == "unknown"


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda cache: cache.write_bytes(b"\xff garbage"), id="corrupt"),
        pytest.param(lambda cache: cache.chmod(0o666), id="writable by all"),
        pytest.param(lambda cache: (cache.unlink(), os.mkfifo(cache)), id="a FIFO"),
        pytest.param(lambda cache: os.chown(cache, 64_123, 0), id="someone else's", marks=needs_root),
    ],
)
def test_a_cache_that_cannot_be_trusted_is_passed_over(server, spoil):
    server.runtime_dir.mkdir()
    server.settings.write_text(ROOMY)
    state(server)
    spoil(server.runtime_dir / "settings.cache")
    assert server.python(PARSERS) == "True\n"
    assert state(server) == "free"
