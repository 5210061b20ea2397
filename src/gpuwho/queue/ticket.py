"""A job's place in the queue, from its arrival until it gives up its lanes."""

import contextlib
import os
import time
from collections.abc import Callable

from gpuwho.errors import GpuwhoError
from gpuwho.live.runtime.job import Job
from gpuwho.queue import job_files
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.state import QueueReader
from gpuwho.queue.waiter import Waiter
from gpuwho.queue.wakeup import Wakeup


class Ticket:
    """`write` it, then wait with its `waiter`. Always `leave`."""

    def __init__(self, reader: QueueReader, job: Job) -> None:
        self.reader, self.job = reader, job
        self.explain: Callable[[str], None] = lambda _: None
        self.wakeup = Wakeup(reader.runtime_dir, job.id)
        self.waiter = Waiter(reader, job, self.wakeup, lambda why: self.explain(why))  # noqa: PLW0108
        self.lock = -1
        """The descriptor by which the job is known to live."""
        job.arrived = time.time()

    def write(self) -> None:
        self.lock = job_files.write_ticket(self.reader.runtime_dir, self.job)

    def leave(self) -> None:
        job_files.release(self.reader.runtime_dir, self.job.id)
        # The next waiter probably gets these lanes, so wake it before working out the successors.
        self.waiter.wake_next()
        # A flooded folder must not change the command's exit code.
        with contextlib.suppress(GpuwhoError, OSError):
            wake_successors(self.reader)
        job_files.remove_files(self.reader.runtime_dir, self.job)

    def let_go(self) -> None:
        """Closes this process's descriptors: the job is over, or another process's."""
        self.wakeup.let_go()
        if self.lock >= 0:
            os.close(self.lock)
        self.lock = -1
