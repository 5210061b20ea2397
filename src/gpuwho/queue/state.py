"""Everything that the policy needs, gathered from the runtime directory and the driver."""

import time

from gpuwho import _native, places
from gpuwho.errors import DriverError, InputError
from gpuwho.live.model import Gpu, Process, Slice, with_slices
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Identity, Job
from gpuwho.live.runtime.shared_folders import QUEUE, names_in, refuse_flood
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.user_names import user_names
from gpuwho.queue import fairness, pause, wakeup
from gpuwho.queue.order import Served, in_order, with_further_tasks
from gpuwho.queue.policy import Allocation, DeviceLanes, Terms, Verdict, decide
from gpuwho.settings import salvage_settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gpuwho.live.ignore_rules import IgnoreRules

# A waiter that ignores an offer may delay the others by 3 s in all, including the time to notice.
OFFER_LIFE_S = 2.5
_ANCESTOR_LIMIT = 64


class QueueState:
    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        self.with_slices: list[Gpu] = []
        self.cards: list[DeviceLanes] = []
        """One for each of `with_slices`."""
        self.driver_error: DriverError | None = None
        self.read_at = 0.0
        """When the driver answered, in seconds since boot."""
        self.names: list[str] = []
        """Of the files in the queue's folder."""
        self.leased: set[str] = set()
        self.holders: list[Job] = []
        self.waiters: list[Job] = []
        """The lenders and the parked jobs that are to return; after `read_waiters`, the others too."""
        self.parked: list[Job] = []
        """Those that are not in line to return."""
        self.unresponsive: set[str] = set()
        self.served: Served = {}
        self.recent_use: dict[int, float] = {}
        self.terms = Terms()
        self.pause: tuple[int, float] | None = None

    def leave_out(self, job_id: str) -> None:
        self.holders = [job for job in self.holders if job.id != job_id]
        self.waiters = [job for job in self.waiters if job.id != job_id]
        self.parked = [job for job in self.parked if job.id != job_id]
        self.unresponsive.discard(job_id)

    def allocation(self) -> Allocation:
        return Allocation(self.cards, self.holders, self.waiters, self.terms)

    def in_order(self, aging_s: float) -> list[Job]:
        waiters = with_further_tasks(self.waiters, sum([card.lanes for card in self.cards]))
        ordered = in_order(waiters, self.served, time.time(), aging_s, self.recent_use)
        # A card that was emptied for a job must not go to one that could not have asked for that.
        for job in [*self.holders, *self.waiters, *self.parked]:
            if job.parking and (ahead := [each for each in ordered if each.id == job.parking.for_job]):
                ordered = [ahead[0], *[each for each in ordered if each is not ahead[0]]]
        return ordered

    def verdicts(self, aging_s: float) -> list[Verdict]:
        return decide(self.in_order(aging_s), self.holders, self.cards, self.unresponsive, bool(self.pause), self.terms)


class QueueReader:
    """Remembers tickets, which never change, so that a long queue is not read again at every look."""

    def __init__(
        self,
        snapshotter: Snapshotter,
        load_rules: "Callable[[], IgnoreRules] | None" = None,
        runtime_dir: str | None = None,
        tickets_from: "QueueReader | None" = None,
    ) -> None:
        """With `load_rules`, the rules and settings are read again whenever the cards are."""
        self.snapshotter, self.settings, self._load_rules = snapshotter, snapshotter.settings, load_rules
        self.runtime_dir = runtime_dir or places.runtime_dir()
        self._tickets: dict[str, Job | None] = tickets_from._tickets if tickets_from else {}
        self._lineages: dict[tuple[int, int | None], list[int | Identity | None]] = {}

    def for_another_thread(self) -> "QueueReader":
        snapshotter = Snapshotter(self.snapshotter.rules, self.settings)
        snapshotter.drain_dirs = self.snapshotter.drain_dirs
        return QueueReader(snapshotter, self._load_rules, self.runtime_dir)

    def reload(self) -> None:
        """A mistake in either file does not end a wait."""
        if self._load_rules:
            self.settings = self.snapshotter.settings = salvage_settings()[0]
            try:
                self.snapshotter.rules = self._load_rules()
            except InputError:
                pass

    def read(self, timeout_s: float | None = None, with_names: bool = True) -> QueueState:
        """The cards and the leases. The driver comes first, since it can be slow and the files change meanwhile."""
        self.reload()
        gpus, error = [], None
        try:
            gpus = self.snapshotter.snapshot(timeout_s=timeout_s, with_leases=False).gpus
        except DriverError as caught:
            error = caught
        read_at = leases.uptime_s()
        state = self.read_holders(gpus, with_names)
        state.driver_error, state.read_at = error, read_at
        return state

    def read_holders(self, gpus: list[Gpu], with_names: bool = True) -> QueueState:
        """Without names, the state has no pause and cannot be given its waiters."""
        state = QueueState()
        # Before the leases: a job that gets its lease in between then counts as a holder.
        if with_names:
            state.names = refuse_flood(self.runtime_dir, QUEUE, names_in(f"{self.runtime_dir}/{QUEUE}"))
        if pauses := [name for name in state.names if name.startswith(pause.PAUSE_PREFIX)]:
            state.pause = pause.read_pause(self.runtime_dir, pauses, self.settings.queue_admin_group)
        jobs, state.unresponsive = leases.read_leases(self.runtime_dir)
        state.leased = {job.id for job in jobs}
        for job in jobs:
            if job.parking and (job.state == "parked" or job.id in state.unresponsive):
                is_in_line = wakeup.unanswered_for(self.runtime_dir, job) is not None
                (state.waiters if is_in_line else state.parked).append(job.entering("parked", job.since))
            elif job.state != "lent" and job.id not in state.unresponsive:
                state.holders.append(job)
            elif job.command and wakeup.unanswered_for(self.runtime_dir, job) is None:
                # The process that waited to get the lane back has died, so the job may be using the card again.
                state.holders.append(job.entering("held", time.time()))
            elif job.command:
                state.waiters.append(job.entering("lent", job.since))
        self.describe_cards(state, gpus)
        return state

    def read_waiters(self, state: QueueState) -> QueueState:
        known, present = self._tickets, {job.id for job in state.holders + state.waiters + state.parked}
        self._tickets = {
            job_id: known[job_id] if job_id in known else self._read_ticket(job_id)
            for job_id in leases.ticket_ids(state.names)
            if job_id not in present
        }
        state.waiters += filter(None, self._tickets.values())
        if len(state.waiters) + len(state.holders) > 1:
            self._read_served(state)
        return state

    def _read_ticket(self, job_id: str) -> Job | None:
        job = leases.read_job(leases.ticket_path(self.runtime_dir, job_id), job_id)
        return job if job and job.state == "waiting" and not job.command else None

    def _read_served(self, state: QueueState) -> None:
        if self.settings.queue_order == "use":
            from gpuwho.live.runtime.recent_use import read_recent_use

            state.recent_use = read_recent_use(self.runtime_dir)
        wanted = {f"{fairness.SERVED_PREFIX}{uid}" for uid in {job.uid for job in state.waiters}}
        for name in [name for name in state.names if name.startswith(fairness.SERVED_PREFIX)]:
            if name.partition(".")[0] in wanted:
                fairness.read_served(f"{self.runtime_dir}/{QUEUE}/{name}", state.served)
        for job in state.holders:
            for key in ((job.uid, None), (job.uid, job.label)):
                state.served[key] = max(state.served.get(key, 0.0), job.since)

    def drop_the_dead(self, state: QueueState) -> None:
        """Also notes which of the living have long left their FIFOs unread."""
        waiters, state.waiters = state.waiters, []
        for job in waiters:
            unanswered_s = wakeup.unanswered_for(self.runtime_dir, job)
            if unanswered_s is None and not job.command:
                self._tickets[job.id] = None
                continue
            state.waiters.append(job)
            if (unanswered_s or 0) >= OFFER_LIFE_S:
                state.unresponsive.add(job.id)

    def describe_cards(self, state: QueueState, gpus: list[Gpu]) -> None:
        listed = {(process.pid, process.record.start_ticks) for gpu in gpus for process in gpu.procs + gpu.ignored}
        self._lineages = {identity: self._lineages[identity] for identity in listed & self._lineages.keys()}
        granted = [job for job in state.holders + state.waiters if job.gpus]
        state.terms = Terms(time.time(), self.settings.queue_grace_s, self.settings.queue_max_gpus_per_user)
        state.gpus, state.with_slices = gpus, with_slices(gpus)
        state.cards = [card for gpu in gpus for card in self._card_and_slices(gpu, granted)]

    def _card_and_slices(self, gpu: Gpu, granted: list[Job]) -> list[DeviceLanes]:
        card, slices = self._card(gpu, granted), [self._card(part, granted) for part in gpu.slices]
        if slices:
            card.profiles = list(dict.fromkeys([part.profile or "unknown" for part in gpu.slices]))
            card.outsider = next(filter(None, [each.outsider for each in (card, *slices)]), None)
        return [card, *slices]

    def _card(self, gpu: Gpu, granted: list[Job]) -> DeviceLanes:
        lanes = self.settings.queue_lanes
        capacity_bytes = None if gpu.mem_total is None else gpu.mem_total - (gpu.mem_reserved or 0)
        card = DeviceLanes(gpu.device, lanes[min(gpu.index, len(lanes) - 1)], capacity_bytes, gpu.mem_available)
        is_partitioned = gpu.mig and not isinstance(gpu, Slice)
        card.used_by = {job.id: size for job in granted if job.parking and (size := job.unlisted_bytes(gpu))}
        if (gpu.state == "unknown" and not card.used_by) or is_partitioned or not gpu.device.id:
            card.trouble = gpu.reason if gpu.state == "unknown" else "MIG is on" if is_partitioned else "it has no UUID"
        card.is_failing = bool(gpu.failing)
        if gpu.failing or gpu.drained:
            card.withheld = f"failing: {gpu.failing}" if gpu.failing else f"drained {gpu.drained}"
        elif not card.lanes:
            card.withheld = "closed to the queue: queue.lanes is 0"
        if gpu.slurm_jobs:
            card.outsider = str(gpu.slurm_jobs[0])
        for process in [] if gpu.slices else gpu.procs + gpu.ignored:
            job = self.job_of(process, gpu, granted)
            if job and job.is_on(gpu.device):
                card.used_by[job.id] = card.used_by.get(job.id, 0) + (process.mem or 0)
                card.pids_of.setdefault(job.id, []).append(process.pid)
                continue
            if job:
                card.strays[job.id] = process.pid
            if not card.outsider and process in gpu.procs:
                card.outsider = f"{process.owner}{'?' * process.guess} (pid {process.pid})"
        return card

    def _lineage(self, process: Process) -> list[int | Identity | None]:
        """The process's tag, its identity, and its ancestors' from the nearest on."""
        identity = process.pid, process.record.start_ticks
        if identity not in self._lineages:
            from gpuwho.procs.tags import tag_of

            root, pid = self.snapshotter.proc_root, process.pid
            lineage: list[int | Identity | None] = [tag_of(pid, root) or None]
            while pid > 1 and len(lineage) < _ANCESTOR_LIMIT and (f := _native.read_lineage(places.encoded(root), pid)):
                lineage.append((pid, f.start_ticks))
                pid = f.parent_pid
            self._lineages[identity] = lineage
        return self._lineages[identity]

    def starter_of(self, process: Process, jobs: list[Job]) -> Job | None:
        signs = filter(None, self._lineage(process)) if jobs else ()
        return next((job for sign in signs for job in jobs if sign in (job.tag, job.wrapper, job.command)), None)

    def job_of(self, process: Process, gpu: Gpu, jobs: list[Job]) -> Job | None:
        """The job that started the process. Failing that, its owner's job on that card, as behind `docker run`."""
        # Of a job that is being moved, any other process could take the memory that it is to come back to.
        jobs = [job for job in jobs if not job.parking or job.parking.process[0] == process.pid]
        if starter := self.starter_of(process, jobs):
            return starter
        here = [job for job in jobs if job.is_on(gpu.device) and job.command and process in gpu.procs]
        names = user_names({job.uid for job in here})
        # Anyone's container may run as root.
        own = [job for job in here if process.owner == names[job.uid] or process.uid == job.uid != 0]
        return max(own, key=lambda job: (job.state == "held", job.since), default=None)
