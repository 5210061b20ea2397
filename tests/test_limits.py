"""Past each limit comes a quick refusal, under a cap on memory and processor time."""

import gzip
import os
import resource

import pytest

from tests.support import logs

HUGE = 1 << 36


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def huge(path):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.touch()
    os.truncate(path, HUGE)
    return path


@pytest.mark.parametrize("which", ["settings", "rules"])
def test_a_huge_file_that_people_edit(server, which):
    huge(getattr(server, which))
    assert "1 MiB" in server.error(preexec_fn=capped)


def test_a_token_file_without_an_end(server):
    assert "not a file" in server.error("serve", "--token-file", "/dev/zero", preexec_fn=capped)
    with open("/dev/zero") as zeros:
        endless = server.spawn("cat", stdin=zeros, stdout=-1).stdout
    assert "1 MiB" in server.error("serve", "--token-file", "/dev/stdin", stdin=endless, preexec_fn=capped)


@pytest.mark.parametrize("name", ["state.json", "server.json"])
def test_a_huge_state(server, name):
    huge(server.state_dir / name)
    for command in (["report", "--bill"], ["collect"]):
        result = server.run(*command, preexec_fn=capped)
        assert (result.returncode, "corrupt" in result.stderr) == (0, True)


def test_a_line_that_unpacks_to_more_than_the_memory(server):
    logs.append(server.state_dir, *logs.job(logs.T0, 1))
    (server.state_dir / "events-2026-08.jsonl.gz").write_bytes(gzip.compress(b"x" * (1 << 24), 1) * 25)
    result = server.run("report", "--all", preexec_fn=capped)
    assert ("limit of 4 MiB" in result.stderr, "alice" in result.stdout) == (True, True)


def test_huge_files_in_the_shared_folders(server):
    for name in ("queue/a.ticket", "leases/a", "queue/served-0", "queue/pause-a"):
        huge(server.runtime_dir / name)
    for name in ("marks/open.0.0.0", "spool/queue-9999-01.0.log"):
        huge(server.state_dir / name)
    for command in ([], ["collect"], ["status"], ["stats"], ["job", "list"], ["run", "--", "true"]):
        assert server.run(*command, preexec_fn=capped).returncode == 0


@pytest.mark.parametrize(("folder", "count"), [("leases", 4097), ("queue", 40_001)])
def test_a_flooded_folder(server, folder, count):
    server.output("run", "--", "true")
    (server.folder / "empty").touch()
    for number in range(count):
        os.link(server.folder / "empty", server.runtime_dir / f"{folder}/{number}.ticket")
    assert f"/{folder} holds over" in server.error("status", preexec_fn=capped)
    assert "holds over" in server.error("run", "--", "true", code=125, preexec_fn=capped)
    assert server.output("collect", preexec_fn=capped) == ""
    assert server.gpus()[0]["state"] == ("unknown" if folder == "leases" else "free")


@pytest.mark.parametrize(
    "words",
    ["--min-mem {}", "wait -t {}", "report --since @{}", "report --bill --rate {}", "stats --days {}", "job start {}"],
)
def test_a_huge_argument(server, words):
    server.error(*words.format("9" * 100_000).split(), preexec_fn=capped)
