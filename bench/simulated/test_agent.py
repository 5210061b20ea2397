import os
import socket
import statistics
import subprocess
import sys
import time

import pytest

from bench import agents, measuring
from tests.support.agents import SOCKET_NAME, launchers_request
from tests.support.conditions import eventually
from tests.support.server import holds

# Sends requests that differ, so that none shares an answer, and reads no reply.
FLOOD = """
import itertools, socket, sys
request = sys.stdin.buffer.read()
for number in itertools.count():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(sys.argv[1])
        try:
            connection.send(b"%s\\0-g\\0%d,%d" % (request, number % 8, number // 8 % 8))
        except OSError:
            pass
"""


@pytest.fixture(autouse=True)
def eight_gpus(server, bare):
    server.command = bare.gpuwho
    server.play(*["gpu util=90"] * 8, *[holds(server.job(), gpu=gpu).replace(" tied=1", "") for gpu in range(8)])


def test_commands(server, bare, figure):
    agents.started(server, bare)
    times = agents.medians_ms(agents.launchers(server), rounds=500)
    true_ms = times.pop("/bin/true")
    for name, spent in times.items():
        figure(f"{name} with the agent, 8 GPUs and 8 processes", spent, "ms")
        figure(f"  over /bin/true ({true_ms:.2f} ms)", spent / true_ms, "x", at_most=4)


def test_status_of_20_jobs(server, queue, bare, figure):
    server.play(*["gpu"] * 8)
    for number in range(20):
        (queue.running if number < 8 else queue.waiting)()
    agents.started(server, bare)
    times = agents.medians_ms(agents.launchers(server), rounds=300)
    figure("status of 20 jobs with the agent", times["gpuwho status"], "ms")
    figure("  the snapshot, with 8 leases", times["gpuwho"], "ms")


def test_prompt(server, figure):
    server.start("collect", "--follow")
    eventually((server.runtime_dir / "prompt").exists)
    ours, true = measuring.launcher(server, server.command, "prompt"), measuring.launcher(server, "/bin/true")
    times = agents.medians_ms({"ours": ours, "true": true}, rounds=500)
    figure("gpuwho prompt", times["ours"], "ms")
    figure(f"  over /bin/true ({times['true']:.2f} ms)", times["ours"] / times["true"], "x", at_most=2)


def test_a_million_answers(server, bare, figure):
    requests = [launchers_request(server, *words) for words in agents.COMMANDS]
    agent, sizes, count = agents.started(server, bare), [], int(os.environ.get("ANSWERS", "1000000"))
    outputs = 0
    while outputs < count:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(str(server.runtime_dir / SOCKET_NAME))
            connection.send(requests[outputs % 3])
            if connection.recv(1 << 16)[:1] == b"O" and (outputs := outputs + 1) in (count // 100, count):
                sizes.append(measuring.resident_mb(agent.pid))
    figure(f"the agent, resident after {count:,} answers", sizes[1], "MB", at_most=40)
    figure("  growth since the first hundredth of them", sizes[1] - sizes[0], "MB")
    figure("  CPU while idle", measuring.resident_cost(agent, 10)[0], "%", at_most=0)


def test_50_callers_at_once(server, bare, figure):
    agents.started(server, bare)
    env, spans, unanswered = server.env | {"PYTHONPROFILEIMPORTTIME": "1"}, [], 0
    for _ in range(11):
        gate, opening = os.pipe()
        keywords = {"env": env, "stdin": gate, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        script = 'echo; read _; exec "$@" >/dev/null'
        callers = [
            subprocess.Popen(["sh", "-c", script, "sh", bare.gpuwho, *agents.COMMANDS[n % 3]], **keywords)
            for n in range(50)
        ]
        assert [caller.stdout.readline() for caller in callers] == [b"\n"] * 50
        began = time.perf_counter()
        os.close(opening)
        assert [caller.wait() for caller in callers] == [0] * 50
        spans.append((time.perf_counter() - began) * 1e3)
        unanswered += sum(bool(caller.communicate()[1]) for caller in callers)
        os.close(gate)
    figure("50 callers at once, until the last has exited", statistics.median(spans), "ms", at_most=100)
    figure("  that went alone, of 550", unanswered, "", at_most=0)


def test_beside_a_flood(server, bare, figure):
    request = launchers_request(server)
    agents.started(server, bare)
    flooder = server.spawn(sys.executable, "-c", FLOOD, server.runtime_dir / SOCKET_NAME, stdin=subprocess.PIPE)
    flooder.stdin.write(request)
    flooder.stdin.close()
    time.sleep(1)
    figure(
        "gpuwho, while another process floods the agent",
        agents.medians_ms(agents.launchers(server), 100)["gpuwho"],
        "ms",
    )
    assert flooder.poll() is None
