"""The agent's socket: the one that systemd passes, or one of its own."""

import contextlib
import errno
import fcntl
import os
import socket
from collections.abc import Iterator

from gpuwho import files, places
from gpuwho.errors import GpuwhoError

SOCKET_NAME = "gpuwho-agent.socket"
_FIRST_PASSED_DESCRIPTOR = 3
_BACKLOG = 128


class Listener:
    def __init__(self, listening: socket.socket, folder: int, path: str, is_shared: bool) -> None:
        self.socket, self._folder, self.path = listening, folder, path
        self.is_shared = is_shared
        """Whether it is for other users too."""

    def announce_ready(self) -> None:
        """Until then, callers do not wait for an answer."""
        fcntl.lockf(self._folder, fcntl.LOCK_SH | fcntl.LOCK_NB)


def _passed() -> Listener:
    listening = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
    if (listening.family, listening.type) != (socket.AF_UNIX, socket.SOCK_SEQPACKET):
        raise GpuwhoError("the agent's socket unit needs ListenSequentialPacket=")
    path = os.fsdecode(listening.getsockname())
    # Root never parses a user's request.
    return Listener(listening, os.open(os.path.dirname(path), os.O_RDONLY), path, is_shared=os.geteuid() != 0)


def _own_folder() -> str:
    with contextlib.suppress(OSError):
        files.make_folder(places.runtime_dir())
    for folder in filter(None, (places.runtime_dir(), places.variable("XDG_RUNTIME_DIR"))):
        if os.access(folder, os.R_OK | os.W_OK | os.X_OK) and os.stat(folder).st_uid == os.geteuid():
            return folder
    raise GpuwhoError(f"the agent's socket needs a folder of yours: {places.runtime_dir()} or XDG_RUNTIME_DIR")


def _bind(listening: socket.socket, address: str, path: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as probe:
        outcome = probe.connect_ex(address)
        pid = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # the first field of the credentials
    if outcome not in (errno.ENOENT, errno.ECONNREFUSED):
        raise GpuwhoError(f"an agent is already listening on {path}" + f", with pid {pid}" * bool(pid))
    files.remove(path)
    os.fchmod(listening.fileno(), 0o600)  # which bind() gives to the file
    listening.bind(address)
    listening.listen(_BACKLOG)


@contextlib.contextmanager
def listening() -> Iterator[Listener]:
    if places.variable("LISTEN_PID") == str(os.getpid()):
        yield _passed()
        return
    folder = _own_folder()
    descriptor, path = os.open(folder, os.O_RDONLY), f"{folder}/{SOCKET_NAME}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as own:
        # A socket's path is limited to 107 bytes, which the folder's may exceed.
        _bind(own, f"/proc/self/fd/{descriptor}/{SOCKET_NAME}", path)
        made = os.lstat(path)
        try:
            yield Listener(own, descriptor, path, is_shared=False)
        finally:
            with contextlib.suppress(OSError):
                if os.path.samestat(made, os.lstat(path)):
                    os.unlink(path)
