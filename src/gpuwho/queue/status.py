"""The queue as it stands, as plain data."""

from gpuwho.live.runtime.leases import Job
from gpuwho.procs.user_names import user_names
from gpuwho.queue.job_log import Hold
from gpuwho.queue.policy import Verdict, waiting_since
from gpuwho.queue.state import QueueState

RECENT_S = 3600


def _job(job: Job, why: str, running: bool, state: QueueState, user: str, now: float) -> dict[str, object]:
    held_s = job.held_s + (max(now - job.since, 0) if running else 0)
    indices = {card.id: card.device.index for card in state.cards}
    return {
        "id": job.id,
        "state": "running" if running else "waiting",
        "why": why,
        "uid": job.uid,
        "user": user,
        "label": job.label,
        "class": job.job_class,
        "cmd": job.cmd,
        "pid": int(job.job_pid or job.pid),
        "wrapper_pid": int(job.pid),
        "gpu_count": int(job.count),
        "vram": int(job.vram) or None,
        "gpus": [indices.get(uuid) for uuid in job.gpus],
        "uuids": list(job.gpus),
        "arrived": int(job.arrived),
        "since": int(job.since if running else waiting_since(job)),
        "waited_s": None if running else round(max(now - waiting_since(job), 0), 1),
        "held_s": round(held_s, 1),
        "budget_s": job.budget_s or None,
        "over_budget_s": round(held_s - job.budget_s, 3) if 0 < job.budget_s < held_s else None,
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


def describe(state: QueueState, verdicts: list[Verdict], past_holds: list[Hold], now: float) -> dict[str, object]:
    uids = {job.uid for job in state.holders + state.waiters} | set(state.pause[:1] if state.pause else ())
    names = user_names({int(uid) for uid in uids})
    running = sorted([job for job in state.holders if job.state == "held"], key=lambda job: job.since)
    starting = [Verdict(job, "about to start") for job in state.holders if job.state != "held"]
    jobs = [_job(job, "running", True, state, names[job.uid], now) for job in running]
    for verdict in starting + verdicts:
        job, why = verdict.job, verdict.why
        if state.driver_error and not state.pause:
            why = f"the GPUs are unknown: {state.driver_error}"
        jobs.append(_job(job, f"lent its lane; {why}" if job.started else why, False, state, names[job.uid], now))

    holds = past_holds + [Hold.of_holder(job, now) for job in running]
    gpus = [
        {
            "index": gpu.index,
            "uuid": gpu.uuid,
            "util": gpu.util,
            "lanes": card.lanes,
            "lanes_held": sum([card.id in job.gpus for job in state.holders]),
            "mem_used": gpu.mem_used,
            "mem_free": gpu.mem_free,
            "mem_total": gpu.mem_total,
            "unknown": card.trouble,
            "outsider": card.outsider,
            "usage": _usage(card.id, holds, now),
        }
        for gpu, card in zip(state.gpus, state.cards, strict=True)
    ]
    paused = {"paused_by": names[state.pause[0]], "paused_at": int(state.pause[1])} if state.pause else {}
    head = {"t": int(now), "paused": bool(paused), "paused_by": None, "paused_at": None} | paused
    return head | {"jobs": jobs, "gpus": gpus}
