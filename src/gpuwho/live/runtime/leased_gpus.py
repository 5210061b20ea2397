"""Showing the queue's leases in a snapshot: a card is taken from the grant on, before any memory is allocated."""

from gpuwho.errors import GpuwhoError
from gpuwho.live.model import Gpu, Lease, Parked
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.leases import read_leases
from gpuwho.procs.user_names import user_names


def mark_leased(gpus: list[Gpu], runtime_dir: str, names: list[str], deadline: float) -> None:
    try:
        jobs, void = read_leases(runtime_dir, names)
    except GpuwhoError as error:
        for gpu in [gpu for gpu in gpus if gpu.state == "free"]:
            gpu.state, gpu.reason = "unknown", f"it may be leased: {error}"
        return
    jobs = [job.entering("parked", job.since) if job.parking and job.id in void else job for job in jobs]
    show_leases(gpus, [job for job in jobs if job.command or job.id not in void], deadline)


def show_leases(gpus: list[Gpu], jobs: list[Job], deadline: float) -> None:
    users = user_names({job.uid for job in jobs}, deadline)
    for gpu in gpus:
        gpu.leases = [Lease(job, users[job.uid]) for job in jobs if job.is_on(gpu.device)] or gpu.leases
        if gpu.leases and gpu.state == "free":
            gpu.state, gpu.reason = "busy", f"leased to {gpu.leases[0].user} through the queue"
    if parked := [job for job in jobs if job.parking]:
        _show_parked(gpus, parked, deadline)


def _show_parked(gpus: list[Gpu], jobs: list[Job], deadline: float) -> None:
    from gpuwho.live.parked import describe_parking, uids_named_by

    users = user_names(uids_named_by(jobs), deadline)

    def parked(job: Job) -> Parked:
        fields = {"id": job.public_id, "uid": job.uid, "user": users[job.uid], "label": job.label, "cmd": job.cmd}
        return Parked(fields | (describe_parking(job, users) or {}))

    for gpu in gpus:
        gpu.parked = [parked(job) for job in sorted(jobs, key=lambda job: job.id) if gpu.device.key in job.gpus]
        if gpu.state == "unknown" and (moving := [job for job in jobs if job.unlisted_bytes(gpu)]):
            gpu.state, gpu.reason = "busy", f"job {moving[0].public_id} is moving"
