"""The queue as it stands, as plain data."""

from gpuwho._native import read_lineage
from gpuwho.live.model import Gpu, Slice
from gpuwho.live.parked import describe_parking, parked_s, uids_named_by
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.procs.user_names import user_names
from gpuwho.queue.estimates import latest_starts
from gpuwho.queue.job_log import Hold, unlogged_holds
from gpuwho.queue.order import waiting_since
from gpuwho.queue.policy import Verdict
from gpuwho.queue.state import QueueState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuwho.queue.submitted.pending import Pending

RECENT_S = 3600


def _survivors(job: Job) -> list[dict[str, object]] | None:
    """None while the command runs. Only a process's owner may be shown its arguments, so they are left out."""
    if not (job.ending or job.has_outlived_command):
        return None
    found = [(pid, read_lineage(b"/proc", pid)) for pid in leases.survivors(job)]
    return [{"pid": pid, "name": facts.name} for pid, facts in found if facts]


def _parking(job: Job, state: QueueState, names: dict[int, str]) -> dict[str, object] | None:
    if not (job.parking and (parking := describe_parking(job, names))):
        return None
    others = state.holders + state.waiters + state.parked
    return parking | {"for": next((each.public_id for each in others if each.id == job.parking.for_job), None)}


def _job(job: Job, verdict: Verdict | None, state: QueueState, names: dict[int, str], now: float) -> dict[str, object]:
    """A job has a verdict if it is in line."""
    held_s = job.held_s + (0 if verdict or job.parking else max(now - job.since, 0))
    parking = _parking(job, state, names)
    why = parking["step"] if parking else "running"
    indices = {card.id: card.device.index for card in state.cards}
    slices = {card.id: card.device.label for card in state.cards if card.is_slice}
    survivors, pid = _survivors(job), job.command[0] if job.command else None
    if survivors is not None:
        is_being_stopped = any(each["pid"] == job.stopping for each in survivors)
        survivors, pid = (None, job.stopping) if is_being_stopped else (survivors, None)
    return {
        "id": job.public_id,
        "sweep": job.task.partition("_")[0] if "_" in job.task else None,
        "name": job.name or None,
        "tasks": 1,
        "place": None,
        "starts_by": None,
        "state": "parked" if parking and job.state != "held" else "waiting" if verdict else "running",
        "why": "lent its lane; " * bool(job.command and not parking) + verdict.why if verdict else why,
        "cause": verdict and verdict.cause,
        "uid": job.uid,
        "user": names[job.uid],
        "label": job.label,
        "class": job.job_class,
        "cmd": job.cmd,
        "pid": pid,
        "wrapper_pid": None if job.is_adopted else job.wrapper[0],
        "supervised": not job.command or leases.is_running(job.wrapper) is not False,
        "stopping": bool(job.stopping),
        "survivors": survivors,
        "gpu_count": job.count,
        "among": [indices.get(uuid) for uuid in job.among],
        "vram": job.vram or None,
        "among_slices": [slices[uuid] for uuid in job.among if uuid in slices],
        "profile": job.profile or None,
        "slice": slices.get(job.gpus[0]) if job.gpus else None,
        "gpus": [indices.get(uuid) for uuid in job.gpus],
        "uuids": list(job.gpus),
        "arrived": int(job.arrived),
        "since": int(waiting_since(job) if verdict else job.since),
        "waited_s": round(max(now - waiting_since(job), 0), 1) if verdict else None,
        "held_s": round(held_s, 1),
        "time_s": job.time_s or None,
        "budget_s": job.budget_s or None,
        "over_budget_s": round(held_s - job.budget_s, 3) if 0 < job.budget_s < held_s else None,
        "preemptible": job.is_preemptible,
        "parkable_at": int(job.parkable_at) + 1 if job.is_preemptible and job.parkable_at > now else None,
        "adopted": job.is_adopted,
        "parkings": job.parkings,
        "parked_s": round(parked_s(job, now), 1),
        "refusal": job.refusal or None,
        "parking": parking,
    }


def _usage(uuid: str, holds: list[Hold], now: float) -> dict[str, object]:
    by_label: dict[str, float] = {}
    for hold in holds:
        if uuid in hold.gpus:
            held_s = max(min(hold.end, now) - max(hold.begin, now - RECENT_S), 0)
            by_label[hold.label] = by_label.get(hold.label, 0) + held_s
    total_s, largest_first = sum(by_label.values()), sorted(by_label, key=lambda label: -by_label[label])
    labels = [{"label": label, "held_s": round(by_label[label], 1)} for label in largest_first]
    return {"window_s": RECENT_S, "held_s": round(total_s, 1), "busy": round(total_s / RECENT_S, 4), "labels": labels}


def _without_ticket(pending: "Pending") -> Verdict:
    job = pending.job.copy()
    job.task, job.arrived = job.id, job.submitted
    if not pending.has_runner:
        why = "its process is gone, as after a reboot. Its owner starts it again with `gpuwho rerun --waiting`"
        return Verdict(job, "stranded", why)
    if pending.cause in ("after", "at_once", "trouble"):
        return Verdict(job, pending.cause, pending.why)  # type: ignore[arg-type]
    return Verdict(job, "starting", "about to start")


def _waiters(
    state: QueueState, verdicts: list[Verdict], pendings: "list[Pending]", names: dict[int, str], now: float
) -> list[dict[str, object]]:
    """A row for each job, and one for all that waits of a sweep."""
    starts = latest_starts(verdicts, state.holders, state.cards, state.terms)
    unlisted = {(pending.job.uid, pending.job.id): pending for pending in pendings}
    rows, seen = list[dict[str, object]](), set[object]()

    def add(verdict: Verdict, place: int | None) -> None:
        job = verdict.job
        row, start = _job(job, verdict, state, names, now), starts.get(job.id)
        row |= {"place": place, "starts_by": start and int(max(start, now) + 0.999)}
        if not job.command and (pending := unlisted.pop((job.uid, job.task.partition("_")[0]), None)):
            row |= {"id": pending.job.id, "sweep": pending.job.id if pending.is_sweep else None, "cmd": pending.job.cmd}
            row |= {"tasks": max(pending.left, 1), "arrived": int(job.submitted), "since": int(job.submitted)}
            row |= {"waited_s": round(max(now - job.submitted, 0), 1)}
        rows.append(row)

    for verdict in verdicts:
        job = verdict.job
        if (key := (job.uid, job.task.partition("_")[0]) if job.task and not job.command else job.id) not in seen:
            seen.add(key)
            add(verdict, len(rows) + 1)
    # A task that has just been granted its lanes is among the running before its runner has said so.
    granted = {(job.uid, job.task.partition("_")[0]) for job in state.holders if job.task}
    for key, pending in list(unlisted.items()):
        if pending.left and (pending.cause or not pending.has_runner or key not in granted):
            add(_without_ticket(pending), None)
    return rows


def describe(
    state: QueueState, verdicts: list[Verdict], past_holds: list[Hold], now: float, pendings: "list[Pending]"
) -> "dict[str, Any]":
    every_job = state.holders + state.waiters + state.parked + [pending.job for pending in pendings]
    names = user_names(uids_named_by(every_job) | set(state.pause[:1] if state.pause else ()))
    running = sorted([job for job in state.holders if job.state == "held"], key=lambda job: job.since)
    starting = [Verdict(job, "starting", "about to start") for job in state.holders if job.state != "held"]
    if state.driver_error and not state.pause:
        verdicts = [Verdict(v.job, "unknown", f"the GPUs are unknown: {state.driver_error}") for v in verdicts]
    waiters = _waiters(state, starting + verdicts, pendings, names, now)
    parked = sorted(state.parked, key=lambda job: job.since)
    jobs = [_job(job, None, state, names, now) for job in running + parked] + waiters

    holds = past_holds + [hold for job in every_job if job.gpus for hold in unlogged_holds(job, now)]
    kept_for = {
        card_id: verdict.job.public_id for verdict in reversed(verdicts) for card_id in verdict.gpus + verdict.kept
    }
    lanes = {card.device: card for card in state.cards}

    def row(gpu: Gpu) -> dict[str, object]:
        card = lanes[gpu.device]
        fields: dict[str, object] = {
            "uuid": gpu.uuid,
            "util": gpu.util,
            "lanes": card.lanes,
            "lanes_held": sum([job.is_on(gpu.device) for job in state.holders]),
            "mem_used": gpu.mem_used,
            "mem_free": gpu.mem_free,
            "mem_total": gpu.mem_total,
            "unknown": card.trouble,
            "outsider": card.outsider,
            "failing": gpu.failing,
            "drained": gpu.drained,
            "kept_for": kept_for.get(card.id),
            "usage": _usage(card.id, holds, now),
        }
        if isinstance(gpu, Slice):
            return {"slot": gpu.slot, "profile": gpu.profile, **fields}
        return {"index": gpu.index, **fields, "vendor": gpu.vendor, "slices": list(map(row, gpu.slices))}

    gpus = list(map(row, state.gpus))
    paused = {"paused_by": names[state.pause[0]], "paused_at": int(state.pause[1])} if state.pause else {}
    head = {"t": int(now), "paused": bool(paused), "paused_by": None, "paused_at": None} | paused
    error = state.driver_error and str(state.driver_error)
    return head | {"jobs": jobs, "gpus": gpus, "waiting": len(waiters), "driver_error": error}
