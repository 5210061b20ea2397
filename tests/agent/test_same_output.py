"""The agent is only an accelerator: with it or without it, a caller gets the same bytes."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import termios
import tty
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agents import activated_agent, answered, launch, own_agent, shared_socket
from tests.support.conditions import eventually, needs_root
from tests.support.programs import program
from tests.support.queueing import as_user
from tests.support.server import holds

ANA, BO = 61_001, 61_002
DOCKER = f"0::/system.slice/docker-{'3f2a9c' * 10}beef.scope"


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@contextlib.contextmanager
def without_launcher(server):
    launcher, server.command = server.command, f"{server.command}-python"
    yield
    server.command = launcher


def alone(server, *arguments, **keywords):
    with without_launcher(server):
        return launch(server, *arguments, **keywords)


def assert_goes_alone(server, *arguments, **keywords):
    result = launch(server, *arguments, **keywords)
    assert (result.went_alone, outcome(result)) == (True, outcome(alone(server, *arguments, **keywords)))
    return result.stdout.decode()


def on_terminal(columns, run):
    """`run` with a terminal of that width as its stdout; with None, a pipe."""
    if columns is None:
        return run()
    master, slave = os.openpty()
    tty.setraw(slave)
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    result = run(stdout=slave)
    os.close(slave)
    result.stdout = b""
    with contextlib.suppress(OSError), open(master, "rb", buffering=0) as output:
        while piece := output.read(65536):
            result.stdout += piece
    return result


@pytest.fixture
def latin_1(server):
    definition = "-i", "de_DE", "-f", "ISO-8859-1"
    for name in ("de_DE", "de_DE.ISO-8859-1"):
        subprocess.run([program("locale-gen") and "localedef", *definition, server.folder / name], check=True)
    server.variables["LOCPATH"] = str(server.folder)


FLAGS = [["--json"], ["-l"], ["--no-color"], ["--no-ignore"], ["-g", "1"], ["--gpu", "2,0"], ["status"], ["status"]]
ODD_FLAGS = [["-g", "7"], ["-g"], ["--min-mem", "2G"], ["--ignore", "sleep"], ["3"], [""]]
LOCALES = [None, "", "C", "POSIX", "C.UTF-8", "C.utf8", "xx_XX.UTF-8", "de_DE", "de_DE.ISO-8859-1"]
VARIABLES = {
    "TERM": [None, "", "dumb", "xterm", "xterm"],
    "NO_COLOR": [None, None, "", "1"],
    "TZ": ["UTC", "UTC", None, "", "Asia/Kolkata"],
    "LC_ALL": [None] * 9 + LOCALES,
    "LC_CTYPE": [None] * 9 + LOCALES,
    "LANG": LOCALES,
    "PYTHONIOENCODING": [None] * 12 + ["UTF-8", "ascii", "utf-16"],
    "PYTHONUTF8": [None] * 9 + ["0", "1"],
    "PYTHONCOERCECLOCALE": [None, None, "0"],
}
PLAIN_VARIABLES = dict.fromkeys(VARIABLES) | {"TERM": "xterm", "TZ": "UTC", "LANG": "C.UTF-8"}


def test_over_widths_colour_flags_and_locales(server, queue, latin_1, stop_the_clock):
    names = ["träin 日本語の長い名前 " + "x" * 60, "café", "\x1b[2Jevil\udcff", "sleep"]
    jobs = [server.job(name) for name in names]
    lines = [holds(job, gpu=number % 2, mem=f"{number + 1}G") for number, job in enumerate(jobs)]
    server.play("gpu util=93", "gpu", "gpu", "gpu", "gpu uncorrected=2", *lines)
    server.rules.write_text("cmd:caf? 600\n")
    queue.running("-g", 2, "--as", "lä" * 20)
    queue.waiting("--gpus", 2, "--vram", "9G")
    server.output("drain", 1, "--reason", "Lüfter")
    server.output("pause")
    stop_the_clock()
    own_agent(server)

    def compare(words, columns, variables):
        """The output, if it was the agent's."""
        fast, slow = (
            on_terminal(columns, lambda run=run, **keywords: run(server, *words, variables=variables, **keywords))
            for run in (launch, alone)
        )
        assert outcome(fast) == outcome(slow)
        return not fast.went_alone and fast.stdout

    def agents_output(words, columns):
        """On a busy machine the launcher may give up on the agent first."""
        return eventually(lambda: compare(words, columns, PLAIN_VARIABLES)).decode()

    seen = agents_output(["status"], None) + agents_output(["--json"], None) + agents_output([], 80)
    assert [word for word in ("\x1b[36m", "…", "日本", '"gpus":', "Waiting: 1", "paused by") if word not in seen] == []

    @settings(max_examples=120)
    @given(
        st.lists(st.sampled_from(FLAGS * 6 + ODD_FLAGS), max_size=3),
        st.none() | st.integers(0, 200),
        st.fixed_dictionaries({name: st.sampled_from(values) for name, values in VARIABLES.items()}),
    )
    def compare_drawn(flags, columns, variables):
        compare([word for flag in flags for word in flag], columns, variables)

    compare_drawn()


def test_every_answer_is_fresh(server, queue, stop_the_clock):
    job = server.spawn("sh", "-c", "read line; exec sleep 600", stdin=subprocess.PIPE)
    server.play("gpu", "gpu", holds(job))
    stop_the_clock()
    own_agent(server)

    def become_sleep():
        job.stdin.close()
        eventually(lambda: Path(f"/proc/{job.pid}/cmdline").read_bytes() == b"sleep\x00600\0")

    changes = [
        become_sleep,
        lambda: server.play("gpu util=7", "gpu", holds(job, mem="3G")),
        lambda: queue.running("--as", "first"),
        lambda: queue.waiting("--as", "second", "-g", 1),
        lambda: server.output("drain", 0),
        lambda: server.settings.write_text('owners.rules = [{ user = "*", owner = "napper" }]'),
        lambda: server.rules.write_text("sleep\n"),
        lambda: server.output("undrain", 0),
    ]
    before = None
    for change in [lambda: None, *changes]:
        change()
        now = [answered(server, *words).stdout for words in (["--json"], ["status", "--json"])]
        assert before != now == [alone(server, *words).stdout for words in (["--json"], ["status", "--json"])]
        before = now


@pytest.mark.parametrize(
    "name", ["GPUWHO_CONFIG", "GPUWHO_IGNORE_FILE", "GPUWHO_STATE_DIR", "GPUWHO_PROC_ROOT", "GPUWHO_SIM_SCENARIO"]
)
def test_a_caller_with_other_places_goes_alone(server, name):
    own_agent(server)
    answered(server)
    (server.folder / "empty").touch()
    assert_goes_alone(server, variables={name: f"{server.folder}/empty"})


def test_the_same_relative_path_from_another_folder_is_another_place(server):
    server.variables["GPUWHO_IGNORE_FILE"] = "ignore.conf"
    server.play("gpu", holds(server.job()))
    (other := server.folder / "other").mkdir()
    (other / "ignore.conf").write_text("sleep")
    own_agent(server, cwd=server.folder)
    assert b"busy" in answered(server, cwd=server.folder).stdout
    assert "free" in assert_goes_alone(server, cwd=other)


def test_a_search_path_matters_only_if_it_leads_to_another_driver(server):
    own_agent(server)
    ours = server.variables["LD_LIBRARY_PATH"]
    answered(server, variables={"LD_LIBRARY_PATH": f"/usr/local/cuda/lib64:{ours}:", "PYTHONPATH": "/opt/mine"})
    (server.folder / "libnvidia-ml.so.1").write_text("no library")
    assert_goes_alone(server, variables={"LD_LIBRARY_PATH": f"{server.folder}:{ours}"})


@pytest.mark.parametrize(
    "trouble",
    [
        lambda s: s.play("gpu", "gpu", "fault gpu=1 code=15"),
        lambda s: s.play("gpu", "fault call=count code=9"),
        lambda s: s.settings.write_text("billing.rat = 1"),
        lambda s: s.rules.write_text("uid:x"),
        lambda s: s.rules.unlink(),
    ],
)
def test_the_caller_meets_trouble_for_itself(server, trouble):
    own_agent(server)
    answered(server)
    trouble(server)
    for words in ([], ["-g", "0"], ["status"], []):
        assert_goes_alone(server, *words)


@needs_root
@pytest.mark.parametrize("flags", ["--mount", "--pid --fork --mount-proc", "--user", "--cgroup"])
def test_a_caller_in_another_namespace_goes_alone(server, flags, stop_the_clock):
    prefix = "unshare", *flags.split()
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this machine allows no such namespace")
    own_agent(server)
    answered(server)
    assert_goes_alone(server, prefix=prefix)


def test_under_hidepid_everyone_goes_alone(server, proc):
    own_agent(server)
    answered(server)
    (proc.root / "mounts").write_text("proc /proc proc rw,hidepid=invisible 0 0\n")
    assert_goes_alone(server)


@needs_root
def test_hidepid_and_a_renamed_user_are_noticed_at_once(server):
    """In namespaces of its own, with a /proc and an /etc/passwd that it can change."""
    script = f"""
        cp /etc/passwd .; mount --bind passwd /etc/passwd
        echo "process pid=1 mem=1G" >>{server.scenario}
        mkfifo said; "$0" agent 2>said & read line <said
        answer() {{ while PYTHONPROFILEIMPORTTIME=1 "$0" >out 2>err; [ -s err ]; do :; done; grep -o "$1" out; }}
        answer '^  root'
        sed s/^root/boss/ /etc/passwd >new; cat new >/etc/passwd
        answer '^  boss'
        mount -o remount,hidepid=2 /proc; "$0" doctor | grep -o 'declines: /proc has hidepid'
    """
    prefix = "unshare", "--pid", "--fork", "--mount-proc", "--kill-child"
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this machine allows no such namespace")
    result = launch(
        server, prefix=(*prefix, "env", "-u", "PYTHONPROFILEIMPORTTIME", "sh", "-c", script), cwd=server.folder
    )
    assert result.stdout == b"  root\n  boss\ndeclines: /proc has hidepid\n"


@pytest.fixture
def shared(server, shared_queue):
    with shared_socket(server) as listening:
        yield lambda: activated_agent(server, listening)


def test_the_packages_agent_answers_everyone_alike(server, shared_queue, shared):
    server.play("gpu", "gpu", holds(server.job(**as_user(ANA))))
    shared_queue.running(uid=BO)
    waiter = shared_queue.waiting(uid=ANA)
    shared()
    for caller in (as_user(ANA), as_user(BO), {}):
        gpus = json.loads(answered(server, "--json", **caller).stdout)["gpus"]
        assert (gpus[0]["procs"][0]["uid"], gpus[1]["leases"][0]["uid"]) == (ANA, BO)
        assert waiter.id in answered(server, "status", **caller).stdout.decode()


def test_only_those_who_may_read_more_evidence_go_alone(server, shared_queue, proc, shared):
    environ = proc.add(50, uid=0, cgroup=DOCKER, environ="JUPYTERHUB_USER=dana\0") / "environ"
    os.chown(environ, ANA, ANA)
    environ.chmod(0o400)
    server.play("gpu", "process pid=50 mem=1G")
    shared()
    assert b"  unknown " in answered(server, **as_user(BO)).stdout
    for caller in (as_user(ANA), {}):
        result = launch(server, **caller)
        assert (result.went_alone, b"  dana? " in result.stdout) == (True, True)


def test_a_mounted_folder_that_the_agent_may_not_enter(server, shared_queue, proc, shared):
    (closed := server.folder / "closed").mkdir(0o700)
    proc.add(50, uid=0, cgroup=DOCKER, mountinfo=f"9 8 8:1 {closed}/a/b /w rw - ext4 /dev/sda1 rw\n")
    server.play("gpu", "process pid=50 mem=1G")
    shared()
    assert [launch(server, **as_user(BO)).went_alone for _ in range(3)] == [True] * 3
    server.play("gpu")
    answered(server, **as_user(BO))


@pytest.mark.parametrize(
    "private", ["run/leases/*", "state/drains", "state/drains/*", "state/spool/queue*", "ignore.conf"]
)
def test_a_file_that_only_the_caller_may_read(server, shared_queue, shared, private):
    shared_queue.running()
    server.output("drain", 0)
    shared()
    answered(server, "status")
    for path in server.folder.glob(private):
        path.chmod(0o700)
    assert launch(server, "status").went_alone


def test_with_mig_on_only_its_own_user_is_answered(server, shared_queue, shared):
    server.play("gpu", "gpu mig=1")
    agent = shared()
    assert launch(server, "-g", "0", **as_user(ANA)).went_alone
    agent.send_signal(signal.SIGKILL)
    agent.wait()
    (own := server.folder / "own").mkdir()
    os.chown(own, ANA, ANA)
    server.variables["XDG_RUNTIME_DIR"] = str(own)
    own_agent(server, **as_user(ANA))
    assert b"MIG" in answered(server, **as_user(ANA)).stdout


def test_a_stdout_that_is_closed_full_or_unread(server):
    own_agent(server)
    reading, unread = os.pipe()
    os.close(reading)
    with open("/dev/full", "wb") as full, open(unread, "wb") as unread:
        for stdout in (full, unread):
            assert outcome(answered(server, stdout=stdout)) == outcome(alone(server, stdout=stdout))
    assert_goes_alone(server, preexec_fn=lambda: os.close(1))


def test_an_output_too_large_for_one_message_is_not_cut(server, stop_the_clock):
    job = server.job("\x01" * 4000)
    server.play(*["gpu"] * 60, *(holds(job, gpu=gpu) for gpu in range(60)))
    stop_the_clock()
    own_agent(server)
    assert len(assert_goes_alone(server, "--json")) > 1 << 20
