import pytest

from tests.support.server import GIB


@pytest.fixture(autouse=True)
def two_processes(server, proc):
    proc.add(10, uid=0, argv=[b"/usr/lib/xorg/Xorg", b"-core", b":0"])
    proc.add(20, uid=64_123, argv=[b"python", b"train#2.py", b"*"])
    server.play("gpu", "process pid=10 mem=100M", "process pid=20 mem=2G")


def shown(server, *flags):
    return [process["pid"] for process in server.gpus(*flags)[0]["procs"]]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ("Xorg", [20]),
        ("X*", [20]),
        ("xorg", [10, 20]),
        ("*-core*", [20]),
        ("cmd:Xorg", [10, 20]),
        ("cmd:*/Xorg *", [20]),
        ("user:ro?t", [20]),
        ("user:64123", [10]),
        ("uid:064123", [10]),
        ("*:0", [20]),
        ("[[:upper:]]org", [20]),
        ("[^p]org", [20]),
        ("*\\*", [10]),
        ("*train#2*", [10]),
    ],
)
def test_a_rule_matches_as_libc_does(server, rule, left):
    assert shown(server, "--ignore", rule) == left
    server.rules.write_text(rule)
    assert shown(server) == left


def test_ignored_memory_is_attributed_and_still_counted(server):
    (gpu,) = server.gpus("--ignore", "Xorg", "--ignore", "python")
    assert (gpu["state"], gpu["mem_unattributed"]) == ("free", 0)
    assert gpu["mem_used"] > 2 * GIB


def test_min_mem_hides_what_is_strictly_below(server):
    assert shown(server, "--min-mem", "100") == [10, 20]
    assert shown(server, "--min-mem", "101") == [20]


def test_no_ignore_cancels_everything(server):
    server.rules.write_text("Xorg\n")
    assert shown(server, "--ignore", "python", "--min-mem", "9G", "--no-ignore") == [10, 20]


def test_the_flags_file_replaces_the_variables(server):
    server.rules.write_text("Xorg\n")
    other = server.folder / "other"
    assert shown(server, "--ignore-file", other) == [10, 20]
    other.write_text("python\n")
    assert shown(server, "--ignore-file", other) == [10]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfXorg\n",
        b"# display\r\n\r\nXorg\r\n",
        b"\n\n  Xorg \t# the display server\n  # python\n",
        b"# old Mac\rXorg\r",
        "Xorg\r\n".encode("utf-16"),
        b"# caf\xe9, in Latin-1\nXorg\n",
    ],
)
def test_a_rule_file_reads_the_same_however_it_was_saved(server, content):
    server.rules.write_bytes(content)
    assert shown(server) == [20]


@pytest.mark.parametrize("rule", ["uid:abc", "uid:", "user:", "cmd: ", "uid:-1"])
def test_a_bad_rule_is_named(server, rule):
    assert rule.strip() in server.error("--ignore", rule)
    server.rules.write_text(f"Xorg\n\n{rule}\n")
    assert f"{server.rules}:3: " in server.error()


def test_a_rule_file_that_cannot_be_read_is_an_error(server):
    assert "Is a directory" in server.error("--ignore-file", server.folder)
    server.rules.write_text("#" * (2 << 20))
    assert "1 MiB" in server.error()
