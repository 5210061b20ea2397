"""One record for each job and each task, waiting, running or done."""

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from gpuwho import kvlines
from gpuwho.live.parked import parked_s
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import COMMAND_LIMIT, LABEL_LIMIT, Job, Result, parse_result
from gpuwho.live.runtime.shared_folders import LEASES, QUEUE, names_in
from gpuwho.queue import job_log, open_records
from gpuwho.queue.cancel import find_live
from gpuwho.queue.submitted.journal import Attempt, Journal
from gpuwho.units import format_span


class Record(NamedTuple):
    job: Job
    began: float | None
    """None: it has not had its lanes."""
    attempts: int = 1
    log: str | None = None
    is_end_known: bool = True
    """If not, `job.ended` is only the last sign of it."""

    @property
    def has_failed(self) -> bool:
        return self.job.result is not None and self.job.result.exit_code != 0

    @property
    def run_s(self) -> float | None:
        if self.began is None or not self.is_end_known:
            return None
        return max((self.job.ended if self.job.result else time.time()) - self.began, 0)

    @property
    def state(self) -> str:
        if self.job.result:
            return "done"
        return "waiting" if self.began is None else "parked" if self.job.state == "parked" else "running"

    @property
    def parked_s(self) -> float:
        return parked_s(self.job, self.job.ended if self.job.result else time.time())

    def outcome(self) -> str:
        """As the end of "job X …"."""
        if not (result := self.job.result):
            return f"is {self.state}"
        if result.ending == "lost":
            return "was lost: its wrapper was killed, or the machine went down"
        if result.ending == "stopped":
            return f"{'never started' if self.began is None else 'was stopped'} (exit {result.exit_code}): {result.why}"
        how = (
            f"was killed by signal {result.number} (exit {result.exit_code})"
            if result.ending == "signalled"
            else f"ended with exit {result.number}"
        )
        return how if self.run_s is None else f"{how} after {format_span(self.run_s)}"

    def to_json(self, user: str) -> dict[str, object]:
        job, (sweep, _, number) = self.job, self.job.task.partition("_")
        result = job.result.to_fields() if job.result else {}
        return {
            "id": job.public_id,
            "sweep": sweep if number else None,
            "task": int(number) if number else None,
            "name": job.name or None,
            "state": self.state,
            "uid": job.uid,
            "user": user,
            "label": job.label,
            "class": job.job_class,
            "cmd": job.cmd,
            **{key: result.get(key) for key in ("result", "exit", "signal")},
            "why": result.get("stopped"),
            "started": None if self.began is None else int(self.began),
            "ended": int(job.ended) if job.result else None,
            "run_s": None if self.run_s is None else round(self.run_s, 3),
            "parkings": job.parkings,
            "parked_s": round(self.parked_s, 3),
            "attempts": self.attempts,
            "uuids": list(job.gpus),
            "log": self.log,
        }


def task_record(journal: Journal, number: int, runtime_dir: str) -> Record:
    plan, latest = journal.plan, journal.attempts.get(number) or Attempt()
    job, attempt = plan.job.copy(), Attempt() if number in journal.waiting else latest
    job.task, job.id, job.cmd = plan.task_id(number), attempt.run or job.id, (attempt.cmd or job.cmd)[:COMMAND_LIMIT]
    job.gpus, job.pids, job.result = attempt.gpus, attempt.pids, attempt.result
    job.ended = attempt.ended or attempt.began or 0.0
    job.parkings, job.parked_s = attempt.parkings, attempt.parked_s
    if number in journal.running and (lease := leases.read_lease(runtime_dir, job.id)) and lease.uid == job.uid:
        job.state, job.parking, job.parkings, job.parked_s = lease.state, lease.parking, lease.parkings, lease.parked_s
    log = plan.fill(plan.log, number) if latest.count or not attempt.result else None
    return Record(job, attempt.began, latest.count, log, not attempt.result or attempt.result.ending != "lost")


def live_record(job: Job) -> Record:
    is_waiting = job.state in ("waiting", "claimed") and not job.command
    return Record(job, None if is_waiting else job_log.first_granted(job))


def live_jobs(runtime_dir: str) -> list[Job]:
    job_ids = {*leases.ticket_ids(names_in(f"{runtime_dir}/{QUEUE}")), *names_in(f"{runtime_dir}/{LEASES}")}
    return [job for job_id in job_ids if (job := find_live(runtime_dir, job_id))]


def _logged(uid: int, line: dict[str, str], gpus: str) -> Record:
    job = Job(line["id"][:32], uid).finished(parse_result(line), kvlines.number(line["t"]))
    job.label, job.job_class, job.cmd = line["label"][:LABEL_LIMIT], line["class"][:16], line["cmd"][:COMMAND_LIMIT]
    job.gpus, job.pids = tuple(kvlines.items(gpus)), tuple(map(int, kvlines.items(line.get("pids", ""))))
    job.parkings, job.parked_s = job_log.parkings_in(line)
    return Record(job, max(job.ended - kvlines.number(line["run_s"]), 0) if line["ev"] == "job" else None)


def _unfinished(state_dir: str, runtime_dir: str) -> Iterator[Record]:
    for job, seen in open_records.read_all(state_dir):
        if leases.is_running(job.wrapper, job.uid) is False and not find_live(runtime_dir, job.id):
            yield Record(job.finished(Result("lost"), seen), live_record(job).began, is_end_known=False)
        else:
            yield live_record(job)


def by_queue_id(state_dir: str, runtime_dir: str, uid: int, job_id: str, since: float) -> Record | None:
    """Of a job, or of one attempt at a task, that has its lanes or has ended since then."""
    if (job := leases.read_lease(runtime_dir, job_id)) and job.uid == uid:
        return live_record(job)
    for author, line in job_log.read_since(state_dir, since):
        if (author, line.get("id"), line.get("ev")) == (uid, job_id, "job"):
            with contextlib.suppress(KeyError, ValueError):
                return _logged(uid, line, "")
    return None


def run_records(state_dir: str, runtime_dir: str, since: float) -> list[Record]:
    """Of the jobs that were not submitted. The sources are read in the order of a job's life, so none is missed."""
    early = [*map(live_record, live_jobs(runtime_dir)), *_unfinished(state_dir, runtime_dir)]
    found = {(record.job.uid, record.job.id): record for record in reversed(early) if not record.job.task}
    lines = list(job_log.read_since(state_dir, since))
    gpus = {(uid, line.get("id")): line.get("gpus", "") for uid, line in lines if line.get("ev") == "hold"}
    for uid, line in lines:
        if line.get("ev") in ("job", "unstarted") and "task" not in line:
            with contextlib.suppress(KeyError, ValueError):
                found[uid, line["id"]] = _logged(uid, line, gpus.get((uid, line["id"]), ""))
    return [record for record in found.values() if not record.job.result or record.job.ended >= since]
