"""A job's place in the queue, from its arrival until it gives up its lanes."""

import contextlib
import os
import time

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.job import Job
from gpuwho.queue import job_files
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.state import QueueReader
from gpuwho.queue.waiter import Waiter
from gpuwho.queue.wakeup import WAKE, Wakeup, unanswered_for


class Place:
    """Always `leave` it. `lock` is the descriptor by which the job is known to live."""

    def __init__(self, reader: QueueReader, job: Job, lock: int = -1, next_in_line: Job | None = None) -> None:
        self.reader, self.job, self.lock, self.next_in_line = reader, job, lock, next_in_line

    def wake_next(self) -> None:
        if self.next_in_line:
            unanswered_for(self.reader.runtime_dir, self.next_in_line, WAKE)

    def wake_successors(self) -> None:
        # A flooded folder must not change the command's exit code.
        with contextlib.suppress(GpuwhoError, OSError):
            wake_successors(self.reader)

    def leave(self) -> None:
        job_files.release(self.reader.runtime_dir, self.job.id)
        # The next waiter probably gets these lanes, so wake it before working out the successors.
        self.wake_next()
        self.wake_successors()
        job_files.remove_files(self.reader.runtime_dir, self.job)
        self.let_go()

    def let_go(self) -> None:
        """Closes this process's descriptors: the job is over, or another process's."""
        if self.lock >= 0:
            os.close(self.lock)
        self.lock = -1


class Ticket(Place):
    """The place of a job that this process waits for: `write` it, then use its `waiter`."""

    def __init__(self, reader: QueueReader, job: Job) -> None:
        super().__init__(reader, job)
        self.wakeup = Wakeup(reader.runtime_dir, job.id)
        self.waiter = Waiter(reader, job, self.wakeup, lambda _: None)
        job.arrived = time.time()

    def write(self) -> None:
        self.lock = job_files.write_ticket(self.reader.runtime_dir, self.job)

    def wake_next(self) -> None:
        self.waiter.wake_next()

    def let_go(self) -> None:
        self.wakeup.let_go()
        super().let_go()
