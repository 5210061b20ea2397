"""Watching a running job: its limits, and for a benchmark, who shares its cards."""

import os
import time
from collections.abc import Callable

from gpuwho.errors import DriverError
from gpuwho.live.model import Gpu
from gpuwho.live.runtime.leases import Job
from gpuwho.procs import tree
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.units import format_size, format_span

_PATIENCE_S = 1.0


class Limits:
    """0 is no limit."""

    budget_s = stall_s = 0.0
    mem_bytes = vram_bytes = 0


def _over_limit(kind: str, used_bytes: int, limit_bytes: int) -> str:
    return f"its {kind} memory, {format_size(used_bytes)}, passed the limit of {format_size(limit_bytes)}"


class Watchdog:
    def __init__(self, reader: QueueReader, job: Job, limits: Limits) -> None:
        self._reader, self._job, self._limits = reader, job, limits
        self._scope_ran_out: Callable[[], bool] | None = None
        self._last_work = self._last_check = 0.0
        self.shared_with: set[object] = set()
        self._load_sum = self._load_count = 0
        if limits.mem_bytes and reader.settings.queue_mem_max_by == "auto":
            from gpuwho.queue.wrapper.scope import enter_scope

            self._scope_ran_out = enter_scope(job.id, limits.mem_bytes)

    @property
    def mean_load(self) -> float | None:
        return self._load_sum / self._load_count if self._load_count else None

    def scope_stop_reason(self) -> str | None:
        if self._scope_ran_out and self._scope_ran_out():
            return f"its host memory reached the limit of {format_size(self._limits.mem_bytes)}"
        return None

    def stop_reason(self, job: Job, held_s: float, last_turn: float, lent: bool) -> str | None:
        """Why the job must be stopped. `last_turn` is on the monotonic clock, and is its start if it took none."""
        limits, self._job = self._limits, job
        if limits.budget_s and held_s >= 2 * limits.budget_s:
            return f"it ran for twice its budget of {format_span(limits.budget_s)}"
        if limits.mem_bytes and not self._scope_ran_out:
            used_bytes = tree.memory_exceeds(tree.descendants(os.getpid()), limits.mem_bytes)
            if used_bytes:
                return _over_limit("host", used_bytes, limits.mem_bytes)
        if limits.vram_bytes or limits.stall_s or job.job_class == "bench":
            return self.scope_stop_reason() or self._check_cards(last_turn, lent)
        return self.scope_stop_reason()

    def _check_cards(self, last_turn: float, lent: bool) -> str | None:
        job, limits, state = self._job, self._limits, QueueState()
        self._reader.read_leases(state)
        self._reader.read_cards(state, _PATIENCE_S)
        own = [(gpu, card) for gpu, card in zip(state.gpus, state.cards, strict=True) if card.id in job.gpus]
        if not lent:
            self._note_sharing(state, [gpu for gpu, _ in own])
        for _, card in own:
            used_bytes = card.used_by.get(job.id, 0)
            if limits.vram_bytes and used_bytes > limits.vram_bytes:
                return _over_limit("GPU", used_bytes, limits.vram_bytes)
        if limits.stall_s:
            now = time.monotonic()
            # Time counts as work while the job is suspended or its cards cannot be read.
            suspended = self._last_check and now - self._last_check > 5
            if lent or suspended or len(own) < len(job.gpus) or any(self._may_be_working(gpu) for gpu, _ in own):
                self._last_work = now
            self._last_check = now
            if now - max(self._last_work, last_turn) >= limits.stall_s:
                return f"it stalled: no GPU work and no turn for {format_span(limits.stall_s)}"
        return None

    def _note_sharing(self, state: QueueState, gpus: list[Gpu]) -> None:
        jobs = [job for job in state.holders + state.waiters if set(job.gpus) & set(self._job.gpus)]
        self.shared_with.update(job.id for job in jobs if job.id != self._job.id and job.state == "held")
        for gpu in gpus:
            self.shared_with.update(process.pid for process in gpu.procs if not self._reader.job_of(process, jobs))
            if gpu.util is not None:
                self._load_sum, self._load_count = self._load_sum + gpu.util, self._load_count + 1

    def _may_be_working(self, gpu: Gpu) -> bool:
        if not gpu.listed:
            return True
        others = [job for job in self._reader.read_queue().holders if job.id != self._job.id]
        # A process that is no other job's may be this one's, in a container.
        suspects = [p for p in gpu.procs + gpu.ignored if not self._reader.job_of(p, others)]
        if not suspects:
            return False
        snapshotter = self._reader.snapshotter
        try:
            activity = snapshotter.backend.monitor().within(_PATIENCE_S, lambda: snapshotter.activity(gpu, 0))
        except DriverError:
            return True
        return any(activity.get(process.pid, gpu.util) != 0 for process in suspects)
