"""Everything that the policy needs, gathered from the runtime directory and the driver."""

import posix
import time

from gpuwho import _native, places
from gpuwho.errors import DriverError
from gpuwho.live.model import Gpu, Process
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.leases import Job
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE, names_in, refuse_flood
from gpuwho.live.snapshot import Snapshotter
from gpuwho.queue import fairness, pause, wakeup
from gpuwho.queue.policy import DeviceLanes, Served, Verdict, decide, in_order

# A waiter that ignores an offer may delay the others by 3 s in all, including the poll that notices.
OFFER_LIFE_S = 2.5
_ANCESTOR_LIMIT = 64


class QueueState:
    def __init__(self) -> None:
        self.holders: list[Job] = []
        self.waiters: list[Job] = []
        self.served: Served = {}
        self.pause: tuple[int, float] | None = None
        self.passed_over: set[str] = set()
        self.gpus: list[Gpu] = []
        self.cards: list[DeviceLanes] = []
        self.driver_error: DriverError | None = None

    def verdicts(self, aging_s: float) -> list[Verdict]:
        ordered = in_order(self.waiters, self.served, time.time(), aging_s)
        return decide(ordered, self.holders, self.cards, self.passed_over, bool(self.pause))


class QueueReader:
    """Remembers tickets, which never change, so that a long queue is not read again at every poll."""

    def __init__(self, snapshotter: Snapshotter, runtime_dir: str | None = None) -> None:
        self.snapshotter, self.settings = snapshotter, snapshotter.settings
        self.runtime_dir = runtime_dir or places.runtime_dir()
        self._tickets: dict[str, Job | None] = {}
        self._ancestors: dict[tuple[int, int | None], set[tuple[float, float]]] = {}
        self._offered_since: dict[str, float] = {}

    def read_leases(self, state: QueueState) -> set[str]:
        """Fills in the holders and the lenders, and returns their ids."""
        jobs = leases.read_leases(self.runtime_dir)
        for job in jobs:
            if void := leases.claim_is_void(job):
                state.passed_over.add(job.id)
            if job.state == "held" or (job.state == "claimed" and not void):
                state.holders.append(job)
            elif job.started and wakeup.unanswered_for(self.runtime_dir, job) is None:
                # The process that waited to get the lane back has died, so the job may be using the card again.
                state.holders.append(job.changed(state="held", since=time.time()))
            elif job.started:
                state.waiters.append(job.changed(state="lent"))
        return {job.id for job in state.holders + state.waiters}

    def read_queue(self) -> QueueState:
        state = QueueState()
        # Tickets first: a job that gets its lease in between then counts as a holder.
        names = refuse_flood(self.runtime_dir, QUEUE, names_in(f"{self.runtime_dir}/{QUEUE}"))
        leased, known = self.read_leases(state), self._tickets
        self._tickets = {
            job_id: known[job_id] if job_id in known else self._read_ticket(job_id)
            for job_id in [name[:-7] for name in names if name.endswith(".ticket")]
        }
        state.waiters += [job for job in self._tickets.values() if job and job.id not in leased]
        if len(state.waiters) + len(state.holders) > 1:
            self._read_served(state, names)
        if pauses := [name for name in names if name.startswith(pause.PAUSE_PREFIX)]:
            state.pause = pause.read_pause(self.runtime_dir, pauses, self.settings.queue_admin_group)
        return state

    def _read_ticket(self, job_id: str) -> Job | None:
        job = leases.read_job(leases.ticket_path(self.runtime_dir, job_id), job_id)
        return job if job and job.state == "waiting" and not job.started else None

    def _read_served(self, state: QueueState, names: list[str]) -> None:
        wanted = {f"{fairness.SERVED_PREFIX}{job.uid}" for job in state.waiters}
        for name in [name for name in names if name.partition(".")[0] in wanted]:
            fairness.read_served(f"{self.runtime_dir}/{QUEUE}/{name}", state.served)
        for job in state.holders:
            for key in ((job.uid, None), (job.uid, job.label)):
                state.served[key] = max(state.served.get(key, 0.0), job.since)

    def read_cards(self, state: QueueState, timeout_s: float | None = None) -> None:
        try:
            state.gpus = self.snapshotter.snapshot(timeout_s=timeout_s, with_leases=False).gpus
        except DriverError as error:
            state.driver_error = error
        listed = {
            (process.pid, process.record.start_ticks) for gpu in state.gpus for process in gpu.procs + gpu.ignored
        }
        self._ancestors = {identity: self._ancestors[identity] for identity in listed & self._ancestors.keys()}
        started = [job for job in state.holders + state.waiters if job.gpus]
        state.cards = [self._card(gpu, started) for gpu in state.gpus]

    def _card(self, gpu: Gpu, started: list[Job]) -> DeviceLanes:
        lanes = self.settings.queue_lanes
        capacity_bytes = None if gpu.mem_total is None else gpu.mem_total - (gpu.mem_reserved or 0)
        card = DeviceLanes(gpu.device, lanes[min(gpu.index, len(lanes) - 1)], capacity_bytes, gpu.mem_available)
        if gpu.state == "unknown" or gpu.mig or not gpu.device.id:
            card.trouble = gpu.reason if gpu.state == "unknown" else "MIG is on" if gpu.mig else "it has no UUID"
        here = [job for job in started if card.id in job.gpus]
        for process in gpu.procs + gpu.ignored:
            if job := self.job_of(process, here):
                card.used_by[job.id] = card.used_by.get(job.id, 0) + (process.mem or 0)
            elif not card.outsider and process in gpu.procs:
                card.outsider = f"{process.owner}{'?' * process.guess} (pid {process.pid})"
        return card

    def job_of(self, process: Process, jobs: list[Job]) -> Job | None:
        identity = process.pid, process.record.start_ticks
        if jobs and identity not in self._ancestors:
            ancestors, pid = self._ancestors.setdefault(identity, set()), process.pid
            root = places.encoded(self.snapshotter.proc_root)
            while pid > 1 and len(ancestors) < _ANCESTOR_LIMIT and (facts := _native.read_lineage(root, pid)):
                ancestors.add((pid, facts.start_ticks))
                pid = 0 if any(facts.parent_pid == seen for seen, _ in ancestors) else facts.parent_pid
        for job in jobs:
            if not self._ancestors[identity].isdisjoint([(job.pid, job.ticks), (job.job_pid, job.job_ticks)]):
                return job
        return None

    def settle(self, state: QueueState, wake: bool, own_id: str | None = None) -> list[Verdict]:
        """The verdicts, without dead or unresponsive waiters blocking others. `wake` wakes those who are next."""
        now, checked = time.monotonic(), {own_id}
        while True:
            verdicts = state.verdicts(self.settings.queue_aging_s)
            blocking = [v for v in verdicts if (v.gpus or v.blocks_others) and v.job.id not in checked]
            responsive = [self._is_responsive(state, verdict, wake, now) for verdict in blocking]
            checked.update([verdict.job.id for verdict in blocking])
            if all(responsive):
                break
        offered = {verdict.job.id for verdict in verdicts if verdict.gpus} | state.passed_over
        self._offered_since = {job_id: self._offered_since.get(job_id, now) for job_id in offered - {own_id}}
        return verdicts

    def _is_responsive(self, state: QueueState, verdict: Verdict, wake: bool, now: float) -> bool:
        job = verdict.job
        unanswered_s = wakeup.unanswered_for(self.runtime_dir, job, wake)
        if unanswered_s is None:
            # Drop all dead waiters now: each would otherwise cost another round of verdicts.
            self.drop_the_dead(state)
            state.waiters = [waiter for waiter in state.waiters if waiter is not job]
            return False
        # A waiter may also listen and yet decline, if its settings or ignore rules differ from ours.
        if max(unanswered_s, now - self._offered_since.get(job.id, now)) >= OFFER_LIFE_S:
            state.passed_over.add(job.id)
            return False
        return True

    def drop_the_dead(self, state: QueueState) -> None:
        dead = [
            job for job in state.waiters if not job.started and wakeup.unanswered_for(self.runtime_dir, job) is None
        ]
        state.waiters = [job for job in state.waiters if job not in dead]
        self._tickets |= dict.fromkeys([job.id for job in dead])

    def sweep(self) -> None:
        """Delete what this user's killed jobs left behind; as root, anyone's."""
        for job_id in [name[:-7] for name in names_in(f"{self.runtime_dir}/{QUEUE}") if name.endswith(".ticket")]:
            job = self._tickets.get(job_id) or self._read_ticket(job_id)
            if job and posix.geteuid() in (0, job.uid) and not leases.holds_its_lock(self.runtime_dir, job):
                lease = leases.read_job(leases.lease_path(self.runtime_dir, job_id), job_id)
                if not (lease and leases.is_alive(self.runtime_dir, lease)):
                    remove_files(self.runtime_dir, job_id)


def remove_files(runtime_dir: str, job_id: str) -> None:
    for name in (f"{LEASES}/{job_id}", *[f"{QUEUE}/{job_id}.{kind}" for kind in ("bell", "turns", "ticket")]):
        try:
            posix.unlink(f"{runtime_dir}/{name}")
        except OSError:
            continue
