"""Starting an agent, and telling whether a command was answered by one."""

import os
import socket
import subprocess

from gpuwho.agent.request import REQUEST_LIMIT
from tests.support.conditions import eventually
from tests.support.queueing import as_user
from tests.support.server import finish

SOCKET_NAME = "gpuwho-agent.socket"
AGENT_UID = 61_900


def ready(agent):
    line = agent.stderr.readline()
    assert " is listening on " in line, line
    return agent


def own_agent(server, *flags, **keywords):
    return ready(server.start("agent", *flags, **keywords))


def shared_socket(server):
    """As systemd makes it."""
    listening = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listening.bind(str(server.runtime_dir / SOCKET_NAME))
    (server.runtime_dir / SOCKET_NAME).chmod(0o666)
    listening.listen(128)
    return listening


def activated_agent(server, listening, uid=AGENT_UID):
    """As systemd starts it."""
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" agent 3<&0 </dev/null'
    keywords = {"stdin": listening, "stderr": subprocess.PIPE, "text": True} | as_user(uid)
    return ready(server.spawn("sh", "-c", script, server.command, **keywords))


def launch(server, *arguments, variables=(), prefix=(), **keywords):
    """The command's result, with whether Python was started for it."""
    env = {name: value for name, value in (server.env | dict(variables)).items() if value is not None}
    keywords = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords
    words = *prefix, server.command, *map(os.fsdecode, arguments)
    result = finish(server.spawn(*words, env=env | {"PYTHONPROFILEIMPORTTIME": "1"}, **keywords))
    lines = result.stderr.splitlines(keepends=True)
    result.stderr = b"".join(line for line in lines if not line.startswith(b"import time:"))
    result.went_alone = any(line.startswith(b"import time:") for line in lines)
    return result


def answered(server, *arguments, **keywords):
    """The result of a command that the agent answered. On a busy machine the launcher may give up on it first."""
    return eventually(lambda: not (result := launch(server, *arguments, **keywords)).went_alone and result)


def launchers_request(server, *arguments, **keywords):
    """What the launcher sends, caught by a stand-in for an agent. Call it before an agent is there."""
    server.runtime_dir.mkdir(exist_ok=True)
    with shared_socket(server) as listening:
        asker = server.start("doctor", **keywords)
        with listening.accept()[0] as connection:
            request = connection.recv(REQUEST_LIMIT)
        asker.communicate()
    (server.runtime_dir / SOCKET_NAME).unlink()
    return b"\0".join([request, *map(str.encode, arguments)])
