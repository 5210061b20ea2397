"""A submission's runner. It keeps one ticket in the queue, and forks a wrapper for each task that is granted lanes."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.job import NEVER, Job
from gpuwho.queue.admission import give_identity, public_command
from gpuwho.queue.cancel import CANCEL_SIGNAL
from gpuwho.queue.state import QueueReader
from gpuwho.queue.submitted.journal import Journal
from gpuwho.queue.submitted.pending import Pending, PendingLock
from gpuwho.queue.submitted.request import Request
from gpuwho.queue.submitted.task import Task
from gpuwho.queue.ticket import Ticket
from gpuwho.queue.wrapper.members import identify

# Whoever appends to the journal sends the runner this. A wrapper's exit says the same.
_NEWS = {CANCEL_SIGNAL, signal.SIGCHLD}
_REST_S = 5.0
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.05, 2.0


class Runner:
    def __init__(
        self,
        reader: QueueReader,
        journal: Journal,
        request: Request,
        lock: PendingLock,
        awaited: Callable[[], str | None],
        run_task: Callable[[Task, Job], None],
    ) -> None:
        """`awaited` gives the id of a job that must end first, and raises GpuwhoError if one has failed."""
        self._reader, self._journal, self._request, self._lock = reader, journal, request, lock
        self._plan, self._awaited, self._run_task = journal.plan, awaited, run_task
        self._pending = Pending(journal.plan.job.copy(), journal.folder)
        self._pending.job.wrapper, self._pending.is_sweep = identify(os.getpid()), journal.plan.array is not None
        self._next: Task | None = None
        self._wrappers: dict[int, Task] = {}
        self._has_news, self._news_at, self._rest_until = False, 0.0, 0.0
        self._news_pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for number in _NEWS:
            signal.signal(number, self._note_news)

    def _note_news(self, *_: object) -> None:
        self._has_news, self._news_at = True, time.monotonic()

    def run(self, on_queued: Callable[[], None]) -> None:
        """Until every task is done. `on_queued` is called, once or more, when `status` shows the submission."""
        self._note_news()
        while True:
            try:
                self._catch_up()
                if self._journal.is_done() and not self._wrappers and self._finish():
                    return
                self._queue_next()
                self._publish()
                on_queued()
                self._wait()
            except (GpuwhoError, OSError) as error:
                self._withdraw()
                # Whoever deleted the journal has withdrawn the submission.
                if not self._journal.exists():
                    raise
                self._rest(str(error))
                self._publish()
                on_queued()
                self._sleep()

    def _finish(self) -> bool:
        self._lock.remove()
        # A rerun that found the lock taken has left its tasks to this process.
        self._journal.refresh()
        return self._journal.is_done() or not self._lock.take()

    def _catch_up(self) -> None:
        self._has_news = False
        for pid in list(self._wrappers):
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                del self._wrappers[pid]
            if reaped and os.WIFEXITED(status) and (code := os.WEXITSTATUS(status)):
                self._rest(f"{self._journal.folder}: {os.strerror(code)}")
        self._journal.find_lost(self._reader.runtime_dir)
        if self._next and self._next.number not in self._journal.waiting:
            self._withdraw()

    def _starting(self) -> set[int]:
        """The tasks that have a wrapper, which has yet to write their start."""
        return {task.number for task in self._wrappers.values() if task.ticket.job.id not in self._journal.runs}

    def _rest(self, why: str) -> None:
        self._rest_until, self._pending.cause, self._pending.why = time.monotonic() + _REST_S, "trouble", why

    def _withdraw(self) -> None:
        task, self._next = self._next, None
        if task:
            task.ticket.let_go()
            task.ticket.leave()

    def _queue_next(self, granted: Task | None = None) -> None:
        """`granted` is about to claim its lanes."""
        journal, plan, pending = self._journal, self._plan, self._pending
        if self._next or time.monotonic() < self._rest_until:
            return
        starting = self._starting() | ({granted.number} if granted else set())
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
        job.task, job.more = plan.task_id(number), min(room, len(journal.waiting) - len(starting)) - 1
        job.cmd = public_command(self._request.words_of(None if plan.array is None else number), self._reader)
        self._next = Task(journal, self._request, number, Ticket(self._reader, job))
        self._next.ticket.write()

    def _give_up(self, why: str) -> None:
        self._journal.cancel(None, why, only_waiting=True)
        self._note_news()

    def _publish(self) -> None:
        waiting = self._journal.waiting
        self._pending.left = len(waiting) - sum(number in waiting for number in self._starting())
        self._pending.offset = self._journal.offset
        with contextlib.suppress(OSError):
            self._lock.publish(self._pending)

    def _sleep(self) -> None:
        """Nothing announces the end of a job that is awaited, or of a task that an earlier runner started."""
        signal.set_wakeup_fd(self._news_pipe[1], warn_on_full_buffer=False)
        quiet_s = time.monotonic() - self._news_at
        timeout_s = 0 if self._has_news else min(max(quiet_s / 10, _SHORTEST_POLL_S), _LONGEST_POLL_S)
        if select.select(self._news_pipe[:1], [], [], timeout_s)[0]:
            os.read(self._news_pipe[0], 4096)

    def _wait(self) -> None:
        if not (task := self._next):
            self._sleep()
            return

        def queue_successor() -> None:
            """Before the claim, so that the sweep is never out of the queue and later jobs cannot slip past it."""
            self._next = None
            self._queue_next(task)

        waiter, holder = task.ticket.waiter, None
        waiter.before_claim, deadline = queue_successor, task.queued_at + (self._request.timeout_s or NEVER)
        signal.set_wakeup_fd(task.ticket.wakeup.descriptor, warn_on_full_buffer=False)
        try:
            holder = waiter.wait(deadline, lambda: self._has_news or self._next is not task)
        finally:
            signal.set_wakeup_fd(-1)
            if not holder and self._next is not task:
                self._withdraw()
                self._next = task
        if holder:
            self._hand_over(task, holder)
        elif time.monotonic() >= deadline:
            self._give_up(f"timed out after {self._request.timeout_s:g} s: {waiter.why}")

    def _hand_over(self, task: Task, holder: Job) -> None:
        # The wrapper takes these signals once it is ready for them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _NEWS)
        try:
            if not (pid := os.fork()):
                self._become_wrapper(task, holder)
            self._wrappers[pid] = task
        except OSError:
            task.ticket.leave()
            raise
        finally:
            task.ticket.let_go()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _NEWS)

    def _become_wrapper(self, task: Task, holder: Job) -> None:
        """Never returns. The exit code is the errno that kept the task from starting."""
        code = 0
        try:
            if self._next:
                self._next.ticket.let_go()
            if task.begin(holder, self._lock):
                self._run_task(task, holder)
        except OSError as error:
            code = error.errno or 1
        finally:
            os._exit(code)
