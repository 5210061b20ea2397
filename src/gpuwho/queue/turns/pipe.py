"""What a running job tells its wrapper, through a FIFO: each turn, each loan of its lane, and each parking."""

import os
import time

from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.shared_folders import QUEUE
from gpuwho.queue.histogram import Histogram
from gpuwho.queue.job_log import Hold
from gpuwho.queue.turns.api import BACK, ERROR, FAILED, LEAVING, LENT, PARKED, TURN
from gpuwho.queue.wakeup import make_fifo


class TurnPipe:
    def __init__(self, runtime_dir: str, job_id: str) -> None:
        self._descriptor = make_fifo(f"{runtime_dir}/{QUEUE}/{job_id}.turns", 0o600)
        self._unfinished = b""
        self.finished_holds: list[Hold] = []
        self.turns = self.reported = 0
        self.gaps_ms, self.longest_ms = Histogram(), Histogram()
        self.work_ms = 0.0
        self._held_s = 0.0
        self.lent = False
        """Whether it is between holds: it has lent its lanes, or is parked."""
        self.is_parked = False
        """From when it begins to move off its card until it is back."""
        self.parkings, self._parked_s = 0, 0.0
        self.loss: str | None = None
        """Why it cannot come back."""
        self.error: str | None = None
        """Why a turn last failed."""

    def begin(self, job: Job) -> None:
        self._job, self._wait_s = job, max(job.since - job.arrived, 0.0)
        self._since = self.last_turn = time.monotonic()

    def close(self) -> None:
        os.close(self._descriptor)

    def held_s(self) -> float:
        return self._held_s + (0 if self.lent else time.monotonic() - self._since)

    def parked_s(self, now: float) -> float:
        return self._parked_s + (max(now - self._since, 0) if self.is_parked else 0)

    def present(self, job: Job) -> Job:
        """The job with the state and times of its present hold or loan."""
        job = job.copy()
        job.state, job.held_s = "lent" if self.lent else "held", self._held_s
        job.parkings, job.parked_s = self.parkings, self.parked_s(time.monotonic())
        job.since = self._since + time.time() - time.monotonic()
        return job

    def end_hold(self, moment: float) -> None:
        if not self.lent:
            to_epoch = time.time() - time.monotonic()
            job, begin, end = self._job, self._since + to_epoch, moment + to_epoch
            self.finished_holds.append(Hold(job.label, job.gpus, begin, max(end, begin), self._wait_s, job.share))
            self._held_s, self._since, self.lent = self._held_s + moment - self._since, moment, True

    def read_messages(self) -> None:
        try:
            *messages, self._unfinished = (self._unfinished + os.read(self._descriptor, 1 << 20)).split(b"\n")
        except BlockingIOError:
            return
        for message in messages:
            try:
                kind, moment, *figures = message.decode().split()
                self._apply(kind, float(moment), figures)
            except ValueError:
                continue

    def _apply(self, kind: str, moment: float, figures: list[str]) -> None:
        if kind in (LENT, LEAVING):
            self.end_hold(moment)
            self.is_parked = kind == LEAVING
        elif kind == PARKED:
            self.parkings += 1
        elif kind == BACK and self.lent:
            # A job that a person parked was not waiting until someone asked for it back.
            self._wait_s = float(figures[0]) if figures else moment - self._since
            self._parked_s, self.is_parked = self.parked_s(moment), False
            self._since, self.last_turn, self.lent = moment, moment, False
        elif kind == FAILED:
            self.loss = " ".join(figures)
        elif kind == ERROR:
            self.error = " ".join(figures)
        elif kind == TURN:
            work_ms, longest_ms = figures
            if self.turns:
                self.gaps_ms.add(max(moment - self.last_turn, 0) * 1000)
            self.turns, self.last_turn = self.turns + 1, max(moment, self.last_turn)
            self.reported += figures != ["-", "-"]
            self.work_ms += 0 if work_ms == "-" else float(work_ms)
            if longest_ms != "-":
                self.longest_ms.add(float(longest_ms))
