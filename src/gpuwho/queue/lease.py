"""Cards for the calling process itself, such as a notebook's kernel."""

import atexit
import contextlib
import logging
import os
import time
from collections.abc import Iterable

from gpuwho import places
from gpuwho.errors import GpuwhoError, InputError, WaitTimeout
from gpuwho.live.api import check_seconds, gpu_names, profile_name, size_in_bytes, warn
from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.model import Gpu
from gpuwho.live.parked import parked_s
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import CLASSES, NEVER, Job, Result
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.owners.sources import read_head
from gpuwho.queue import admission, job_files, job_log
from gpuwho.queue.fairness import note_served
from gpuwho.queue.open_records import OpenRecord
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.ticket import Ticket
from gpuwho.queue.turns.api import JOB_VARIABLE
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.settings import load_settings

_log = logging.getLogger("gpuwho")
# A process has one set of variables, and so one lease at a time. It stays when its object is forgotten.
_active: "GpuLease | None" = None


def _leave_to_parent() -> None:
    """A forked worker that kept the ticket open would keep the cards after its parent's death."""
    if _active and _active._ticket:
        _active._ticket.let_go()
        _active._ticket = None


os.register_at_fork(after_in_child=_leave_to_parent)
atexit.register(lambda: _active.release() if _active else None)


def _is_on_a_card(gpus: list[Gpu]) -> bool:
    return any(process.pid == os.getpid() for gpu in gpus for process in gpu.procs + gpu.ignored)


class GpuLease:
    """What `gpuwho.lease` returns. Use it in a `with`, or call `acquire` and `release`."""

    def __init__(
        self,
        count: int | None,
        among: list[int | str],
        vram: int,
        timeout_s: float | None,
        label: str | None,
        job_class: str,
        indices: bool | None,
        profile: str = "",
    ) -> None:
        self._count, self._among, self._vram, self._timeout_s = count, among, vram, timeout_s
        self._label, self._job_class, self._indices, self._profile = label, job_class, indices, profile
        self._ticket: Ticket | None = None
        self._earlier_variables: dict[str, str | None] = {}
        self.id: str | None = None
        """Its id in the queue, once it has asked."""
        self.cards: list[Gpu] = []
        """Empty unless it is held."""

    def __enter__(self) -> list[Gpu]:
        return self.acquire()

    def __exit__(self, kind: object, *_: object) -> None:
        self._end(Result("exited", int(kind is not None)))

    def acquire(self) -> list[Gpu]:
        """Waits for its turn, and points this process at the cards. If it holds them already, it returns them."""
        global _active
        if self.cards:
            return self.cards
        if _active:
            cure = "`gpuwho.current_lease().release()` gives it back"
            raise GpuwhoError(f"this process has a lease already, job {_active.id}: {cure}")
        reader = QueueReader(Snapshotter(load_rules(warn=warn), load_settings()), load_rules)
        state = reader.read(with_names=False)
        if state.driver_error:
            raise state.driver_error
        job = admission.new_job(read_head("/proc/self/cmdline").split("\0"), self._label, reader)
        job.job_class, job.in_process = self._job_class, True
        job.rules = admission.rules_digest(None, None, None, False)
        admission.ask_for_cards(job, self._count, self._among, self._vram, self._profile, state)
        if self._use_enclosing_job(job, state):
            return self.cards
        if reader.snapshotter.backend.is_in_use_here() or _is_on_a_card(state.gpus):
            vendors = dict.fromkeys([gpu.vendor for gpu in state.gpus])
            runtime = " or ".join(["ROCm" if vendor == "amd" else "CUDA" for vendor in vendors])
            raise GpuwhoError(
                f"{runtime} has already started in this process, so it can no longer be told which cards to use. "
                "Restart the kernel or the program, and take the lease before anything asks about GPUs, such as "
                "torch.cuda.is_available()"
            )
        admission.prepare_folders(None)
        _active, self.id = self, job.id
        try:
            self._wait(reader, job, JobVariables(reader.snapshotter, (), self._indices, state.gpus, warn))
        except BaseException as error:
            self._end(Result("stopped", why=str(error) or "interrupted while waiting"))
            raise
        return self.cards

    def _use_enclosing_job(self, wanted: Job, state: QueueState) -> bool:
        """Under `gpuwho run`, asking for more lanes could wait for ever for the job's own."""
        job_id = (places.variable(JOB_VARIABLE) or "").rpartition("/")[2].removesuffix(".ticket")
        if not (outer := job_id and leases.read_lease(places.runtime_dir(), job_id)):
            return False
        cards = [gpu for gpu in state.with_slices if gpu.uuid in outer.gpus]
        suitable = [card for card in state.cards if card.id in outer.gpus and card.is_among(wanted.among)]
        if sum(wanted.profile in ("", card.device.profile) for card in suitable) < wanted.count:
            raise GpuwhoError(f"this process is part of job {outer.public_id}, which lacks the GPUs that it asks for")
        self.id, self.cards = outer.public_id, cards
        return True

    def _wait(self, reader: QueueReader, job: Job, variables: JobVariables) -> None:
        self._ticket = ticket = Ticket(reader, job)
        self._state_dir = places.state_dir()
        self._job, self._record = job, OpenRecord(self._state_dir, job)
        ticket.waiter.explain = lambda why: _log.warning("gpuwho: job %s is waiting: %s", job.id, why)
        ticket.write()
        os.set_inheritable(ticket.lock, False)
        if not (holder := ticket.waiter.wait(time.monotonic() + (self._timeout_s or NEVER))):
            raise WaitTimeout(f"timed out after {self._timeout_s:g} s: {ticket.waiter.why}")
        self._job, holder.command, holder.pids = holder, holder.wrapper, (os.getpid(),)
        job_files.amend_lease(reader.runtime_dir, job.id, holder.wrapper_fields())
        ticket.wakeup.close()
        note_served(reader.runtime_dir, job.label, holder.since)
        ticket.waiter.wake_next()
        self._record.update(holder, holder.since)
        granted = variables.for_grant(holder.gpus, ticket.waiter.seen.gpus)
        self._earlier_variables = {name: os.environ.get(name) for name in granted}
        os.environ.update(granted)
        self.cards = [gpu for gpu in ticket.waiter.seen.with_slices if gpu.uuid in holder.gpus]

    def release(self) -> None:
        """Gives the cards back, and restores the variables. It does nothing if they are not held."""
        self._end(Result("exited", 0))

    def _end(self, result: Result) -> None:
        global _active
        ticket, self._ticket, self.cards = self._ticket, None, []
        _active = None if _active is self else _active
        if not ticket:
            return
        for name, value in self._earlier_variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        self._earlier_variables = {}
        # Only its parker knows of a parking, and has put that in the lease.
        stored = leases.read_job(leases.lease_path(ticket.reader.runtime_dir, self._job.id), self._job.id)
        held = stored if stored and stored.uid == self._job.uid and stored.held_s else self._job
        ticket.leave()
        job = self._job.finished(result, time.time())
        lines = [job_log.result_line(job)]
        if job.gpus:
            lines[0] |= {"run_s": max(job.ended - job.since, 0), "turns": 0, "reported": 0}
            lines[0] |= {"parkings": held.parkings, "parked_s": parked_s(held, job.ended)} if held.parkings else {}
            lines[:0] = [hold.to_line(job.id) for hold in job_log.unlogged_holds(held, job.ended)]
        with contextlib.suppress(OSError):
            job_log.append(self._state_dir, lines)
        self._record.remove()


def current_lease() -> GpuLease | None:
    """The lease that this process holds, for when a notebook's cell was run again and replaced the variable."""
    return _active


def lease(
    gpus: int | None = None,
    vram: int | str | None = None,
    timeout: float | None = None,
    *,
    among: int | str | Iterable[int | str] | None = None,
    label: str | None = None,
    job_class: str = "normal",
    indices: bool | None = None,
    profile: str | None = None,
) -> GpuLease:
    """Cards from the queue for this process: `with gpuwho.lease(gpus=1, vram="20G") as cards:`.

    `gpus` is how many (default: 1, or all of `among`), and `vram` the memory needed on each. After `timeout` seconds
    of waiting it raises WaitTimeout. The rest are `gpuwho run`'s `--gpu`, `--as`, `--class`, `--indices` and
    `--profile`. Take it before CUDA starts. The cards go back at the end, or when the process dies.
    """
    if gpus is not None and not (type(gpus) is int and gpus > 0):
        raise InputError(f"gpus is how many, at least 1, not {gpus!r}; `among` names cards")
    if timeout:
        check_seconds("timeout", timeout)
    if job_class not in CLASSES:
        raise InputError(f"job_class must be one of {', '.join(CLASSES)}, not {job_class!r}")
    label = None if label is None else admission.check_word("label", label)
    vram_bytes = int(min(size_in_bytes("vram", vram) or 0, 1 << 62))
    return GpuLease(gpus, gpu_names(among) or [], vram_bytes, timeout, label, job_class, indices, profile_name(profile))
