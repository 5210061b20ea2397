"""Running gpuwho on another server, and reading its lines of JSON."""

import contextlib
import os
import select
import shlex
import signal
import subprocess

from gpuwho.errors import GpuwhoError
from gpuwho.live.hosts.reply import TOO_OLD, now_s

_REPLY_START = b'{"t":'
_LINE_LIMIT = 4 << 20
# Of what is no reply, such as a login script's greeting.
_NOISE_LIMIT = 1 << 16
# The last two override a user's config, which may open ports or name a command for interactive logins.
_FLAGS = ("-T", "-x", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
_OLD_COMPLAINTS = ("unrecognized argument", "unknown command", "unknown option", "unrecognized option")


class Connection:
    def __init__(self, host: str, arguments: list[str]) -> None:
        # BatchMode does not reach the ssh for a jump host. With no terminal and no askpass, that cannot prompt either.
        environment = os.environ | {"SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "false"}
        command = ["ssh", *_FLAGS, "--", host, shlex.join(["gpuwho", *arguments])]
        (self._output, output), (self._errors, errors) = os.pipe(), os.pipe()
        self._poller, self._unread, self._said = select.poll(), bytearray(), b""
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment, start_new_session=True
            )
        except OSError as error:
            self._close_pipes()
            raise GpuwhoError(f"cannot run ssh: {error.strerror}") from None
        finally:
            os.close(output)
            os.close(errors)
        for descriptor in (self._output, self._errors):
            self._poller.register(descriptor, select.POLLIN)

    def read_line(self, deadline: float) -> bytes | None:
        """The next reply, without any greeting. None at the deadline. Raises GpuwhoError if there will be none."""
        noise = searched = 0
        while noise < _NOISE_LIMIT and searched < _LINE_LIMIT:
            if (end := self._unread.find(b"\n", searched)) >= 0:
                line, searched = bytes(self._unread[:end]), 0
                del self._unread[: end + 1]
                if (begin := line.find(_REPLY_START)) >= 0:
                    self._said = b""
                    return line[begin:]
                noise += end + 1
                continue
            searched = len(self._unread)
            if (left_s := deadline - now_s()) <= 0:
                return None
            for descriptor, _ in self._poller.poll(min(left_s, 3600) * 1000):
                piece = os.read(descriptor, 1 << 16)
                if descriptor == self._errors:
                    self._said, noise = (self._said + piece)[-1024:], noise + len(piece)
                    if not piece:
                        self._poller.unregister(descriptor)
                elif piece:
                    self._unread += piece
                else:
                    raise GpuwhoError(self._why_ended())
        raise GpuwhoError("it sent too much that is no reply")

    @property
    def last_words(self) -> str:
        """The last line on its stderr, since its last reply."""
        return self._said.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("gpuwho: ")[:300]

    def _why_ended(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        # Not to its end: a connection that ssh shares keeps stderr open.
        os.set_blocking(self._errors, False)
        with contextlib.suppress(BlockingIOError):
            self._said += os.read(self._errors, 1 << 16)
        if self._process.returncode == 127:
            return "gpuwho is not installed there, or not in the PATH that ssh gives a command"
        if any(complaint.encode() in self._said for complaint in _OLD_COMPLAINTS):
            return TOO_OLD
        return self.last_words or "the connection ended without a reply"

    def stop(self) -> None:
        """Safe from another thread. The remote command ends when nobody reads it."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _close_pipes(self) -> None:
        os.close(self._output)
        os.close(self._errors)

    def close(self) -> None:
        self.stop()
        self._process.wait()
        self._close_pipes()
