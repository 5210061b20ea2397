"""A runner's wrappers. One that has finished a task takes the next, because a fork costs as much as all the rest."""

import contextlib
import os
import pickle
import select
import signal
import socket
from collections.abc import Callable

from gpuwho.queue import job_files
from gpuwho.queue.cancel import CANCEL_SIGNAL
from gpuwho.queue.state import QueueReader
from gpuwho.queue.submitted.logs import write_to_log
from gpuwho.queue.submitted.task import Grant, Submission, Task
from gpuwho.queue.ticket import Place

_IDLE_S = 1.0
_GRANT_SIZE_LIMIT = 1 << 17


class _HandedPlace(Place):
    runner = 0

    def wake_successors(self) -> None:
        """The runner has read the queue and started the driver already."""
        with contextlib.suppress(ProcessLookupError):
            if os.getppid() == self.runner:
                os.kill(self.runner, CANCEL_SIGNAL)
                return
        super().wake_successors()


def _serve(channel: socket.socket, runner: int, reader: QueueReader, submission: Submission) -> None:
    is_free = True

    def offer_to_go_on() -> None:
        nonlocal is_free
        with contextlib.suppress(OSError):
            is_free = bool(channel.send(b"."))

    # A grant that comes just too late dies with the channel, and its task goes on waiting.
    while is_free and select.select([channel], [], [], _IDLE_S)[0]:
        message, descriptors, _, _ = socket.recv_fds(channel, _GRANT_SIZE_LIMIT, 2)
        if not message:
            return
        is_free, grant, (ticket_lock, runner_lock) = False, pickle.loads(message), descriptors
        place = _HandedPlace(reader, grant.holder, job_files.copy_for_command(ticket_lock), grant.next_in_line)
        place.runner = runner
        os.close(ticket_lock)
        task = Task(submission, grant, place, offer_to_go_on)
        is_begun = task.begin()
        # Until now, a new runner could have taken this task for one that waits.
        os.close(runner_lock)
        if is_begun:
            task.run()
            write_to_log(os.devnull)


class Wrappers:
    def __init__(self, reader: QueueReader, submission: Submission) -> None:
        self._reader, self._submission = reader, submission
        self._channels: dict[int, socket.socket] = {}
        self.grants: dict[int, Grant] = {}
        """By pid: the latest of each wrapper that is not free."""

    def __len__(self) -> int:
        return len(self._channels)

    def reap(self) -> int:
        """The errno that kept a task from starting, or 0."""
        code = 0
        for pid in list(self._channels):
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                self._channels.pop(pid).close()
                self.grants.pop(pid, None)
                code = max(code, os.waitstatus_to_exitcode(status))
        return code

    def dismiss(self) -> None:
        """Each exits when it has no more to do."""
        for channel in self._channels.values():
            channel.shutdown(socket.SHUT_WR)

    def hand(self, grant: Grant, descriptors: list[int], close_in_child: Callable[[], None]) -> None:
        """`descriptors` are the locks of the ticket and of the runner."""
        for pid in list(self.grants):
            with contextlib.suppress(OSError):
                if self._channels[pid].recv(1, socket.MSG_DONTWAIT):
                    del self.grants[pid]
        for pid in [pid for pid in self._channels if pid not in self.grants]:
            with contextlib.suppress(OSError):
                self._send(pid, grant, descriptors)
                return
        self._send(self._fork(close_in_child), grant, descriptors)

    def _send(self, pid: int, grant: Grant, descriptors: list[int]) -> None:
        socket.send_fds(self._channels[pid], [pickle.dumps(grant)], descriptors)
        self.grants[pid] = grant

    def _fork(self, close_in_child: Callable[[], None]) -> int:
        (ours, theirs), runner, code = socket.socketpair(type=socket.SOCK_SEQPACKET), os.getpid(), 0
        with theirs:
            if pid := os.fork():
                self._channels[pid] = ours
                return pid
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                close_in_child()
                for channel in (ours, *self._channels.values()):
                    channel.close()
                _serve(theirs, runner, self._reader, self._submission)
            except OSError as error:
                code = error.errno or 1
            finally:
                os._exit(code)
