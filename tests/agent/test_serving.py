"""The agent's life, whom it trusts and is trusted by, and callers that misbehave."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.agents import (
    SOCKET_NAME,
    activated_agent,
    answered,
    launch,
    launchers_request,
    own_agent,
    ready,
    shared_socket,
)
from tests.support.conditions import eventually
from tests.support.programs import program
from tests.support.queueing import as_user
from tests.support.server import process_state

ANA, BO = 61_001, 61_002


def doctor(server, **keywords):
    (finding,) = [
        f for f in json.loads(server.run("doctor", "--json", **keywords).stdout)["findings"] if f["check"] == "agent"
    ]
    return f"{finding['level']}: {finding['found']}"


@pytest.fixture
def connect(server):
    """Connections to the agent's socket. `uid` is for root to give."""

    def connect(message=None, uid=None):
        connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.settimeout(30)
        with contextlib.ExitStack() as restore:
            if uid:
                os.seteuid(uid)
                restore.callback(os.seteuid, 0)
            eventually(lambda: connection.connect_ex(str(server.runtime_dir / SOCKET_NAME)) == 0)
        if message is not None:
            connection.send(message)
        return connection

    with contextlib.ExitStack() as stack:
        yield connect


def test_it_answers_without_python_and_asks_the_driver_each_time(server):
    server.play("gpu", traced=True)
    own_agent(server)
    for words in ([], ["--json"], ["status"], ["--json", "status"], ["-g", "0", "--no-color", "--no-ignore"]):
        before = server.calls("compute")
        assert answered(server, *words).returncode == 0
        assert server.calls("compute") > before
    assert doctor(server) == "ok: it answers"


def test_nothing_starts_one_unasked(server):
    server.output("run", "--", "true")
    assert [launch(server).went_alone for _ in range(2)] == [True, True]
    assert doctor(server).startswith("ok: there is none")
    assert not list(server.folder.rglob(SOCKET_NAME))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_after_it_has_ended_callers_go_alone_and_another_can_start(server, number):
    agent = own_agent(server)
    assert server.error("agent").endswith(f"with pid {agent.pid}\n")
    answered(server)
    agent.send_signal(number)
    assert agent.wait() == (-9 if number == signal.SIGKILL else 0)
    assert (server.runtime_dir / SOCKET_NAME).exists() == (number == signal.SIGKILL)
    result = launch(server)
    assert (result.went_alone, result.returncode, result.stderr) == (True, 0, b"")
    own_agent(server)
    answered(server)


def test_it_exits_when_idle_and_callers_that_it_cannot_help_do_not_keep_it(server):
    agent = own_agent(server, "--idle", 1)
    eventually(lambda: launch(server, "-g", "5").went_alone and agent.poll() is not None)
    assert agent.returncode == 0


def test_a_stopped_agent_is_given_up_on_in_silence_however_many_have_asked(server, connect):
    agent = own_agent(server)
    agent.send_signal(signal.SIGSTOP)
    eventually(lambda: process_state(agent.pid) == "T")
    for _ in range(2):
        result = launch(server)
        assert (result.went_alone, b"(idle)" in result.stdout, result.stderr) == (True, True, b"")
        with contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as filler:
                    filler.connect(str(server.runtime_dir / SOCKET_NAME))
    assert doctor(server) == "warning: it does not answer"
    agent.send_signal(signal.SIGCONT)
    answered(server)


def test_an_answer_from_before_a_hang_is_never_given_after_it(server):
    own_agent(server)
    server.play("gpu", "fault call=utilization hang=1", traced=True)
    caller = server.start()
    eventually(lambda: server.calls("utilization") >= 2)
    server.play("gpu util=41")
    assert caller.wait() == 0
    assert b"41%" in answered(server).stdout


def test_another_installation_goes_alone_and_an_upgrade_ends_the_agent(server):
    first, second = (server.folder / name for name in ("first", "second"))
    for prefix in (first, second):
        (prefix / "bin").mkdir(parents=True)
        shutil.copy(server.command, prefix / "bin")
        shutil.copy(f"{server.command}-python", prefix / "bin")
        (prefix / "lib").symlink_to(Path(server.command).parents[1] / "lib")
    server.command = str(first / "bin/gpuwho")
    agent = own_agent(server)
    answered(server)
    server.command = str(second / "bin/gpuwho")
    assert (launch(server).went_alone, doctor(server)) == (
        True,
        "warning: it declines: it differs from the caller in its installation",
    )
    (second / "bin/gpuwho-python").replace(first / "bin/gpuwho-python")
    server.command = str(first / "bin/gpuwho")
    assert launch(server).went_alone
    assert (agent.wait(60), "its installation has changed" in agent.stderr.read()) == (0, True)


def test_a_runtime_directory_too_deep_for_a_sockets_path(server):
    server.variables["GPUWHO_RUNTIME_DIR"] = str(server.folder / ("deep" * 40))
    own_agent(server)
    assert b"(idle)" in answered(server).stdout


def test_flags_that_would_change_its_view_are_refused(server):
    assert "no rules or places" in server.error("agent", "--ignore", "Xorg")


def test_systemd_starts_it_for_the_first_caller_who_does_not_wait(server):
    server.runtime_dir.mkdir()
    path = server.runtime_dir / SOCKET_NAME
    variables = [f"--setenv={name}" for name in server.env]
    held_back = "sh", "-c", 'echo started; read -r _; exec "$0" agent', server.command
    words = program("systemd-socket-activate"), "--seqpacket", "-l", path, *variables, *held_back
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    agent = server.spawn(*words, **pipes, text=True, env=server.env | {"SYSTEMD_LOG_LEVEL": "err"})
    eventually(lambda: launch(server).went_alone and select.select([agent.stdout], [], [], 0)[0])
    print(file=agent.stdin, flush=True)
    ready(agent)
    answered(server)
    agent.terminate()
    assert (agent.wait(), path.exists()) == (0, True)


def test_a_users_own_agent_answers_only_them_and_nobody_else_trusts_it(server, shared_queue, connect):
    request = launchers_request(server)
    assert "a folder of yours" in server.error("agent", **as_user(ANA))
    os.chown(server.runtime_dir, ANA, ANA)
    own_agent(server, **as_user(ANA))
    answered(server, **as_user(ANA))
    assert (server.runtime_dir / SOCKET_NAME).stat().st_mode & 0o777 == 0o600
    (server.runtime_dir / SOCKET_NAME).chmod(0o666)
    with contextlib.suppress(ConnectionError):
        assert connect(request).recv(99) == b""
    for caller in (as_user(BO), {}):
        assert launch(server, **caller).went_alone
        assert "neither root nor you" in doctor(server, **caller)


def test_a_shared_socket_that_a_user_made_is_not_trusted(server, shared_queue):
    server.runtime_dir.chmod(0o777)
    os.seteuid(ANA)
    try:
        listening = shared_socket(server)
    finally:
        os.seteuid(0)
    with listening:
        activated_agent(server, listening)
        answered(server, **as_user(ANA))
        assert launch(server, **as_user(BO)).went_alone


def test_root_answers_no_user_even_on_a_shared_socket(server, shared_queue):
    with shared_socket(server) as listening:
        activated_agent(server, listening, uid=0)
        answered(server)
        assert launch(server, **as_user(ANA)).went_alone


def test_nonsense_is_declined_and_does_no_harm(server, connect):
    request = launchers_request(server)
    own_agent(server)
    messages = [b"\xff", b"\0" * 7, request[:-40], request + b"\0-g" * 70, request + b"\0" + b"9" * 100_000]
    messages += [request + b"\0" + word for word in (b"--help", b"--watch", b"prompt", b"turn", b"cancel\0x", b"\xff")]
    assert {connect(message).recv(999)[:1] for message in messages} == {b"D"}
    answered(server)


def test_callers_that_stall_hold_nobody_up(server, connect):
    request = launchers_request(server)
    agent = own_agent(server)
    for number in range(600):
        connect(request if number % 2 else None)
    answered(server)
    assert len(os.listdir(f"/proc/{agent.pid}/fd")) < 300


def test_a_flood_waits_for_other_users_and_equal_requests_share_an_answer(server, shared_queue, connect):
    server.play(*["gpu"] * 50, traced=True)
    request = launchers_request(server, **as_user(ANA))
    with shared_socket(server) as listening:
        agent = activated_agent(server, listening)
        agent.send_signal(signal.SIGSTOP)
        eventually(lambda: process_state(agent.pid) == "T")
        callers = [connect(b"%s\0-g\0%d" % (request, gpu), ANA) for gpu in range(30)]
        others = [connect(request, BO) for _ in range(20)]
        order = select.epoll()
        for connection in callers + others:
            order.register(connection, select.EPOLLIN | select.EPOLLONESHOT)
        before = server.calls("count")
        agent.send_signal(signal.SIGCONT)
        arrivals = []
        while len(arrivals) < 50:
            arrivals += [descriptor for descriptor, _ in order.poll()]
        order.close()
    assert arrivals[1:21] == [connection.fileno() for connection in others]
    assert server.calls("count") - before <= 31
