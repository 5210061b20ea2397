"""A job's parking as plain data, for `status` and the snapshot."""

from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.leases import is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def uids_named_by(jobs: list[Job]) -> set[int]:
    """Their owners, and whoever parked them."""
    return {job.uid for job in jobs} | {job.parking.by for job in jobs if job.parking and job.parking.by is not None}


def parked_s(job: Job, now: float) -> float:
    """Over all its parkings so far, moves included."""
    return job.parked_s + (max(now - job.parking.began, 0) if job.parking else 0)


def describe_parking(job: Job, names: dict[int, str]) -> "dict[str, Any] | None":
    if not (parking := job.parking):
        return None
    is_moving = job.state == "held" and not parking.has_failed
    progress = parking.progress() if is_moving else None
    step = ("returning" if parking.is_out else "parking") if is_moving else "parked"
    return {
        "step": "failed" if parking.has_failed else step,
        "pid": parking.process[0],
        "by": None if parking.by is None else names[parking.by],
        "since": int(parking.began),
        "bytes": parking.gpu_bytes,
        "progress": None if progress is None else round(progress, 3),
        "wants_back": parking.wants_back,
        "attended": is_running(parking.parker) is not False,
        "trouble": parking.trouble or None,
    }
