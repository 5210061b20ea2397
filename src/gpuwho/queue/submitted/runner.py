"""A submission's runner. It keeps one ticket in the queue, and hands each task that is granted lanes to a wrapper."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.job import NEVER, Job
from gpuwho.queue.admission import give_identity, public_command
from gpuwho.queue.cancel import CANCEL_SIGNAL
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.state import QueueReader
from gpuwho.queue.submitted.pending import Pending, PendingLock
from gpuwho.queue.submitted.task import Grant, Submission
from gpuwho.queue.submitted.wrappers import Wrappers
from gpuwho.queue.ticket import Ticket
from gpuwho.queue.wrapper.members import identify
from gpuwho.queue.wrapper.variables import JobVariables

# Whoever appends to the journal sends the runner the first.
_NEWS = (CANCEL_SIGNAL, signal.SIGCHLD)
_REST_S = 5.0
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.05, 2.0


class _Queued(NamedTuple):
    number: int
    ticket: Ticket
    deadline: float


class Runner:
    def __init__(
        self, reader: QueueReader, submission: Submission, lock: PendingLock, awaited: Callable[[], str | None]
    ) -> None:
        """`awaited` gives the id of a job that must end first, and raises GpuwhoError if one has failed."""
        self._reader, self._journal, self._request, self._lock = reader, submission.journal, submission.request, lock
        self._plan, self._awaited, self._wrappers = self._journal.plan, awaited, Wrappers(reader, submission)
        self._pending = Pending(self._plan.job.copy(), self._journal.folder)
        self._pending.job.wrapper, self._pending.is_sweep = identify(os.getpid()), self._plan.array is not None
        self._next: _Queued | None = None
        self._has_news, self._news_at, self._rest_until = True, time.monotonic(), 0.0
        self._news_pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for number in _NEWS:
            signal.signal(number, self._note_news)

    def _note_news(self, *_: object) -> None:
        self._has_news, self._news_at = True, time.monotonic()

    def run(self, on_queued: Callable[[], None]) -> None:
        """Until every task is done. `on_queued` is called, once or more, when `status` shows the submission."""
        while True:
            try:
                had_news = self._catch_up()
                self._queue_next()
                # A task may have freed its lanes. With a ticket, the next look offers them.
                if had_news and self._wrappers and not self._next:
                    wake_successors(self._reader)
                if self._journal.is_done() and self._finish():
                    return
                self._publish(on_queued)
                self._wait()
            except (GpuwhoError, OSError) as error:
                self._withdraw()
                # Whoever deleted the journal has withdrawn the submission.
                if not self._journal.exists():
                    raise
                self._rest(str(error))
                self._publish(on_queued)
                self._sleep()

    def _finish(self) -> bool:
        self._wrappers.dismiss()
        if self._wrappers:
            return False
        self._lock.remove()
        # A rerun that found the lock taken has left its tasks to this process.
        self._journal.refresh()
        return self._journal.is_done() or not self._lock.take()

    def _catch_up(self) -> bool:
        had_news, self._has_news = self._has_news, False
        if code := self._wrappers.reap():
            self._rest(f"{self._journal.folder}: {os.strerror(code)}")
        self._journal.find_lost(self._reader.runtime_dir)
        if self._next and self._next.number not in self._journal.waiting:
            self._withdraw()
        return had_news

    def _starting(self) -> set[int]:
        """The tasks that have a wrapper, which has yet to write their start."""
        return {grant.number for grant in self._wrappers.grants.values() if grant.holder.id not in self._journal.runs}

    def _rest(self, why: str) -> None:
        self._rest_until, self._pending.cause, self._pending.why = time.monotonic() + _REST_S, "trouble", why

    def _withdraw(self) -> None:
        queued, self._next = self._next, None
        if queued:
            queued.ticket.leave()

    def _words(self, number: int) -> list[str]:
        return self._request.words_of(None if self._plan.array is None else number)

    def _queue_next(self, claiming: int | None = None) -> None:
        journal, plan, pending = self._journal, self._plan, self._pending
        if self._next or time.monotonic() < self._rest_until:
            return
        starting = self._starting() | ({claiming} if claiming is not None else set())
        number = next((number for number in journal.waiting if number not in starting), None)
        room = (plan.at_once or len(journal.numbers)) - len(journal.running | starting)
        pending.cause = pending.why = ""
        if number is None:
            return
        if room < 1:
            pending.cause, pending.why = "at_once", f"it runs at most {plan.at_once} of its tasks at once"
            return
        try:
            if awaited := self._awaited():
                pending.cause, pending.why = "after", f"job {awaited} must end first"
                return
        except GpuwhoError as error:
            self._give_up(f"cancelled, as {error}")
            return
        job = give_identity(plan.job.copy())
        job.task, job.cmd = plan.task_id(number), public_command(self._words(number), self._reader)
        job.more = max(min(room, len(journal.waiting) - len(starting)) - 1, 0)
        self._next = _Queued(number, Ticket(self._reader, job), time.monotonic() + (self._request.timeout_s or NEVER))
        self._next.ticket.write()

    def _give_up(self, why: str) -> None:
        self._journal.cancel(None, why, only_waiting=True)
        self._note_news()

    def _publish(self, on_queued: Callable[[], None]) -> None:
        waiting = self._journal.waiting
        self._pending.left = len(waiting) - sum(number in waiting for number in self._starting())
        self._pending.offset = self._journal.offset
        with contextlib.suppress(OSError):
            self._lock.publish(self._pending)
        on_queued()

    def _sleep(self) -> None:
        """Nothing announces the end of a job that is awaited, or of a task that an earlier runner started."""
        signal.set_wakeup_fd(self._news_pipe[1], warn_on_full_buffer=False)
        quiet_s = time.monotonic() - self._news_at
        timeout_s = 0 if self._has_news else min(max(quiet_s / 10, _SHORTEST_POLL_S), _LONGEST_POLL_S)
        if select.select(self._news_pipe[:1], [], [], timeout_s)[0]:
            os.read(self._news_pipe[0], 4096)

    def _wait(self) -> None:
        if not (queued := self._next):
            self._sleep()
            return

        def queue_successor() -> None:
            """Before the claim, so that the sweep is never out of the queue and later jobs cannot slip past it."""
            self._next = None
            self._queue_next(queued.number)

        waiter, holder = queued.ticket.waiter, None
        waiter.before_claim = queue_successor
        signal.set_wakeup_fd(queued.ticket.wakeup.descriptor, warn_on_full_buffer=False)
        try:
            holder = waiter.wait(queued.deadline, lambda: self._has_news or self._next is not queued)
        finally:
            signal.set_wakeup_fd(-1)
            if not holder and self._next is not queued:
                self._withdraw()
                self._next = queued
        if holder:
            self._hand_over(queued, holder)
        elif time.monotonic() >= queued.deadline:
            self._give_up(f"timed out after {self._request.timeout_s:g} s: {waiter.why}")

    def _hand_over(self, queued: _Queued, holder: Job) -> None:
        ticket, gpus, words = queued.ticket, queued.ticket.waiter.seen.gpus, self._words(queued.number)

        def close_in_child() -> None:
            ticket.let_go()
            self._lock.let_go()
            if self._next:
                self._next.ticket.let_go()

        try:
            ticket.wakeup.close()
            warnings: list[str] = []
            variables = JobVariables(self._reader.snapshotter, words, self._request.indices, gpus, warnings.append)
            grant = Grant(
                queued.number, holder, variables.for_grant(holder.gpus, gpus), warnings, ticket.waiter.next_in_line
            )
            self._wrappers.hand(grant, [ticket.lock, self._lock.descriptor], close_in_child)
        except OSError:
            ticket.leave()
            raise
        ticket.let_go()
