"""Telling a job's owner that it has started, ended or failed."""

import os
from collections.abc import Callable, Sequence

from gpuwho.background import BackgroundCall
from gpuwho.errors import GpuwhoError
from gpuwho.live.notify import destination
from gpuwho.live.runtime.job import Job
from gpuwho.queue.results.records import Record
from gpuwho.queue.results.targets import Ran, Target
from gpuwho.queue.wrapper.run import Hooks
from gpuwho.text import inert


class Notices:
    """A delivery that fails is only mentioned."""

    def __init__(
        self, destinations: Sequence[tuple[str, str]], occasions: Sequence[str], say: Callable[[str], None]
    ) -> None:
        """Raises InputError now, so that a typing mistake does not cost the notice."""
        self._destinations = [destination(kind, address) for kind, address in destinations]
        self._occasions, self._say = occasions, say

    def _send(self, event: str, job_id: str, job: Job, message: str, facts: dict[str, object]) -> None:
        host = os.uname().nodename
        for each in self._destinations:
            try:
                each.announce(
                    inert(f"{host}: {message}"),
                    {"event": event, "host": host, "id": job_id, "name": job.name or None} | facts,
                )
            except GpuwhoError as error:
                self._say(str(error))

    def started(self, job: Job) -> None:
        if "start" in self._occasions:
            job_id, _, number = job.public_id.partition("_")
            subject = f"{'sweep' if number else 'job'} {job_id}" + f" ({job.name})" * bool(job.name)
            self._send("job_started", job_id, job, f"{subject} has started: {job.cmd[:200]}", {})

    def ended(self, target: Target) -> None:
        records, failures = target.records(), target.failures()
        if "end" in self._occasions or (failures and "fail" in self._occasions):
            result = (failures or records)[0].job.result
            facts = {"exit": result and result.exit_code, "result": result and result.ending}
            counts = {"tasks": len(records), "failed": len(failures)}
            self._send(
                "job_failed" if failures else "job_ended", target.id, target.job, target.outcome(), {**facts, **counts}
            )


class NoticeHooks(Hooks):
    """Nothing is sent while the lanes are held but not in use."""

    def __init__(self, notices: Notices, tells_end: bool) -> None:
        self._notices, self._tells_end = notices, tells_end
        self._sending: tuple[int, BackgroundCall] | None = None
        self._began: float | None = None
        self._done: Job | None = None

    def on_start(self, job: Job) -> None:
        self._began, self._sending = job.since, (os.getpid(), BackgroundCall(lambda: self._notices.started(job)))

    def on_result(self, job: Job) -> None:
        self._done = job

    def on_left(self) -> None:
        # The thread is not in the process that follows a job's survivors.
        if self._sending and self._sending[0] == os.getpid():
            self._sending[1].wait(float("inf"))
        if self._tells_end and self._done:
            self._notices.ended(Ran(Record(self._done, self._began), "", ""))
