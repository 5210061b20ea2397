"""The collector as a real process."""

import fcntl
import gzip
import json
import os
import resource
import signal
import stat
import time

import pytest

from tests.support import logs
from tests.support.conditions import eventually
from tests.support.server import finish, holds


def kinds(server):
    return [event["ev"] for event in server.events()]


def resident(server, *flags, **keywords):
    collector = server.start("collect", "--follow", "--interval", "0.02", *flags, **keywords)
    eventually(lambda: (server.runtime_dir / "prompt").exists() and (server.state_dir / "state.json").exists())
    return collector


def stop(collector):
    collector.terminate()
    result = finish(collector)
    assert result.returncode == 0, result.stderr
    return result


def test_ticks_are_silent_unless_verbose_and_write_what_0_1_2_reads(server):
    job = server.job()
    server.play("gpu", holds(job), holds(server.job(), mem="1M"))
    result = server.run("collect", "--min-mem", "100M", umask=0o077)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    (start,) = server.events()
    assert list(start)[:9] == ["v", "ev", "t", "gpu", "pid", "pst", "uid", "user", "cmd"]
    state = json.loads((server.state_dir / "state.json").read_text())
    assert (state["schema"], state["last_tick"], state["log_warned"]) == (1, start["t"], 0)
    assert state["open"][0].items() >= {"gpu": 0, "pid": job.pid, "t0": start["t"], "cmd": "sleep 600"}.items()

    modes = {path.name.partition("-")[0]: stat.S_IMODE(path.stat().st_mode) for path in server.state_dir.iterdir()}
    assert (
        modes.items() >= {"events": 0o644, "state.json": 0o644, "collect.lock": 0o600, "resident.lock": 0o600}.items()
    )
    assert stat.S_IMODE(server.state_dir.stat().st_mode) == 0o755
    server.play("gpu")
    assert json.loads(server.output("collect", "-v")) == server.events()[1]


def test_a_held_lock_makes_a_tick_do_nothing(server):
    server.play("gpu", holds(server.job()))
    server.state_dir.mkdir()
    with (server.state_dir / "collect.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (server.output("collect"), server.events()) == ("", [])
        assert stat.S_IMODE(os.fstat(lock.fileno()).st_mode) == 0o600


@pytest.mark.parametrize("fault", ["call=init code=9", "call=init code=18", "call=compute hang=1"])
def test_a_failed_driver_is_an_error_and_a_gap_and_ends_nothing(server, fault):
    server.settings.write_text("[snapshot]\ndriver_timeout = 1\n")
    job = server.job()
    server.play("gpu", holds(job))
    server.output("collect")
    server.play("gpu", f"fault {fault}")
    message = server.error("collect")
    server.play("gpu", holds(job))
    server.output("collect")
    assert kinds(server) == ["start"]
    assert [f"gpuwho: {gap['reason']}\n" for gap in server.json("report")["gaps"]] == [message]
    assert "went unobserved" in server.output("report")


def test_accounting_records_are_used_where_the_mode_is_on(server):
    job = server.job()
    began_us = int(time.time() - 50) * 10**6
    server.play("gpu accounting=1", holds(job), f"record pid={job.pid} start_us={began_us}")
    server.output("collect")
    elapsed_ms = int(time.time() * 1000) - began_us // 1000
    server.play(
        "gpu accounting=1",
        f"record pid={job.pid} start_us={began_us} time_ms={elapsed_ms} util=79 max_mem=14540M",
        f"record pid=5000000 start_us={began_us} time_ms=36000 util=na max_mem=0",
    )
    server.output("collect")
    server.output("collect")
    seen, brief = [event for event in server.events() if event["ev"] == "end"]
    assert [seen[key] for key in ("src", "avg_util", "max_mem_mb")] == ["acct", 79, 14_540]
    assert (brief["user"], brief["dur_s"], brief.keys() & {"avg_util", "max_mem_mb"}) == ("unknown", 36, set())


def test_the_resident_samples_and_writes_out_what_it_holds(server):
    busy, idle = server.job(), server.job("idler")
    server.play("gpu", holds(busy, mem="8G", util=70), holds(idle, mem="2G"), traced=True)
    collector = resident(server)
    server.await_looks(5)
    server.play("gpu", traced=True)
    eventually(lambda: kinds(server).count("end") == 2)
    assert stop(collector).stderr == ""

    ends = [(event["src"], event["avg_util"], event["max_mem_mb"]) for event in server.events()[2:]]
    assert ends == [("sampled", 70, 8192), ("sampled", 0, 2048)]
    assert server.calls("init") == 1
    assert not (server.runtime_dir / "prompt").exists()
    (server.state_dir / "state.json").unlink()
    rows = {row["command"]: row for row in server.json("report", "--by", "command")["rows"]}
    assert rows["sleep"]["gib_hours"] == pytest.approx(4 * rows["idler"]["gib_hours"], rel=0.05)
    assert rows["idler"]["idle_hours"] > rows["sleep"]["idle_hours"] == 0


@pytest.mark.parametrize("fault", ["call=samples code=3", "call=samples hang=1"])
def test_without_samples_utilization_is_unknown_not_zero(server, fault):
    server.settings.write_text("[snapshot]\ndriver_timeout = 0.5\n")
    server.play("gpu", holds(job := server.job()), f"fault {fault}", traced=True)
    resident(server)
    server.await_looks(3)
    job.kill()
    eventually(lambda: "end" in kinds(server))
    assert server.events()[1].keys() & {"avg_util", "max_mem_mb"} == {"max_mem_mb"}


def test_it_ticks_at_once_and_keeps_other_collectors_out(server):
    first = server.start("collect", "--follow", "--interval", "1h")
    eventually((server.state_dir / "state.json").exists)
    server.play("gpu", holds(server.job()))
    assert (server.output("collect", "-v"), server.events()) == ("", [])
    assert "already running" in server.error("collect", "--follow")
    first.send_signal(signal.SIGINT)
    assert (finish(first).returncode, kinds(server)) == (0, ["start"])
    assert "--follow" in server.error("collect", "--interval", "1")


def test_the_resident_outlives_a_driver_fault_and_a_broken_setting(server):
    job = server.job()
    server.play("gpu", holds(job))
    collector = resident(server)
    server.play("gpu", "fault code=9")
    assert "cannot see the GPUs" in collector.stderr.readline()
    eventually(lambda: not (server.runtime_dir / "prompt").exists())
    server.play("gpu", holds(job))
    eventually(lambda: "again" in collector.stderr.readline())
    server.settings.write_text("nonsense")
    assert "line 1" in collector.stderr.readline()
    job.kill()
    eventually(lambda: kinds(server) == ["start", "end"])


def test_a_job_that_comes_and_goes_while_the_disk_is_full_is_written_afterwards(server):
    server.play("gpu", holds(server.job()))
    collector = resident(server)
    # A limit on file size fails writes part-way, as a full disk does.
    limit = next(server.state_dir.glob("events-*")).stat().st_size + 20
    resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    eventually(lambda: "cannot write history" in collector.stderr.readline())
    for scenario, line in ((["gpu util=9", holds(server.job("brief"))], " 0 1 0 1 9 "), (["gpu"], " 1 0 0 1 0 ")):
        server.play(*scenario)
        eventually(lambda line=line: line in (server.runtime_dir / "prompt").read_text())
    resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    stop(collector)
    assert sorted((event["cmd"], event["ev"]) for event in server.events()) == [
        *(("brief 600", "end"), ("brief 600", "start"), ("sleep 600", "end"), ("sleep 600", "start"))
    ]


@pytest.mark.parametrize("content", [None, "", "[]", '{"schema":1}', '{"schema":1,"open":[{"gpu":"x"}]}', "\0" * 99])
def test_a_lost_or_corrupt_state_is_rebuilt_from_the_log(server, content):
    server.play("gpu", holds(server.job()), holds(ending := server.job()))
    server.output("collect")
    state = server.state_dir / "state.json"
    state.unlink() if content is None else state.write_text(content)
    ending.kill()
    ending.wait()
    assert ("corrupt" in server.run("collect").stderr) == (content is not None)
    assert kinds(server) == ["start", "start", "end"]


def test_a_newer_state_is_left_alone(server):
    server.state_dir.mkdir()
    (server.state_dir / "state.json").write_text('{"schema":2}')
    assert "newer gpuwho" in server.error("collect")
    assert (server.state_dir / "state.json").read_text() == '{"schema":2}'


def test_a_torn_last_line_is_written_again(server):
    server.play("gpu", holds(server.job()))
    server.output("collect")
    server.play("gpu")
    end = server.output("collect", "-v")
    (log,) = server.state_dir.glob("events-*")
    os.truncate(log, log.stat().st_size - 40)
    server.output("collect")
    assert log.read_text().splitlines()[1:] == [end[:-40], end[:-1]]


@pytest.mark.parametrize("name", ["collect.lock", "resident.lock", "state.json.new", "events-{}.jsonl"])
@pytest.mark.parametrize("plant", ["symlink", "hard link", "fifo"])
def test_nothing_planted_in_the_state_directory_stalls_it_or_steers_a_write(server, name, plant):
    server.play("gpu", holds(server.job()))
    victim, trap = server.folder / "victim", server.state_dir / name.format(time.strftime("%Y-%m", time.gmtime()))
    victim.write_text("# mine\n")
    victim.chmod(0o640)
    server.state_dir.mkdir()
    {"symlink": trap.symlink_to, "hard link": trap.hardlink_to, "fifo": lambda _: os.mkfifo(trap)}[plant](victim)
    result = server.run("collect")
    assert result.returncode == 0 if name.endswith(".new") else str(trap) in result.stderr
    assert (victim.read_text(), stat.S_IMODE(victim.stat().st_mode)) == ("# mine\n", 0o640)


def test_the_size_warning_comes_once_for_each_multiple(server):
    def warns():
        return "over the" in server.run("collect", "--log-max-size", "1K").stderr

    results = []
    for jobs in (1, 5, 0, 5):
        logs.append(server.state_dir, *logs.job(logs.T0, 1) * jobs)
        results.append(warns())
    assert results == [False, True, False, True]
    next(server.state_dir.glob("events-*")).unlink()
    assert not warns()
    logs.append(server.state_dir, *logs.job(logs.T0, 1) * 5)
    assert warns()


def test_a_finished_month_of_usage_is_compressed_and_counts_once_if_that_was_interrupted(server):
    begin = 1_700_000_040
    minute = {"v": 1, "ev": "minute", "t": begin, "from": 0, "to": 60, "id": ["a"], "first_s": [0], "held_s": [60]}
    minute |= {"mean_mib": [61_440], "peak_mib": [61_440], "idle_s": [None]}
    logs.append(server.state_dir, logs.start(begin, id="a"), logs.end(begin + 60, id="a"))
    for _ in range(2):
        logs.append(server.state_dir, minute, kind="usage")
        assert server.rows("--all")["alice"]["gib_hours"] == 1
        server.output("collect")
        (packed,) = server.state_dir.glob("usage-2023-*")
        assert json.loads(gzip.decompress(packed.read_bytes()).splitlines()[0]) == minute
    assert server.rows("--all")["alice"]["gib_hours"] == 1


@pytest.mark.parametrize(
    ("setting", "options", "kept"),
    [
        ("auto", "rw", True),
        ("auto", "rw,hidepid=invisible", False),
        ("full", "hidepid=2", True),
        ("program", "rw", False),
    ],
)
def test_arguments_can_be_kept_out_of_all_that_is_stored_and_published(server, proc, setting, options, kept):
    server.settings.write_text(f'[privacy]\ncommands = "{setting}"\n')
    proc.add(1, mountinfo=f"22 1 0:5 / /proc rw,nosuid - proc proc {options}\n")
    proc.add(7, argv=[b"/opt/bin/serve --token=hunter2"])
    server.play("gpu", "process pid=7 mem=1G")
    resident(server)
    eventually((server.runtime_dir / "snapshot.json").exists)
    stored = [server.runtime_dir / "snapshot.json", server.state_dir / "state.json", *server.state_dir.glob("events-*")]
    assert [("serve" in path.read_text(), "hunter2" in path.read_text()) for path in stored] == [(True, kept)] * 3


def test_the_resident_collector_carries_on_after_being_stopped_past_its_next_tick(server):
    server.play("gpu", traced=True)
    collector = server.start("collect", "--follow", "--interval", "0.2")
    for _ in range(3):
        server.await_looks()
        collector.send_signal(signal.SIGSTOP)
        overdue = time.monotonic() + 0.3
        eventually(lambda overdue=overdue: time.monotonic() > overdue)
        collector.send_signal(signal.SIGCONT)
    server.await_looks(2)
    assert collector.poll() is None
