"""What must hold for a job to be parked. Whatever is not known to be safe is refused."""

import os
from typing import NamedTuple

from gpuwho.errors import GpuwhoError
from gpuwho.live.model import Gpu, Process
from gpuwho.live.runtime.job import Job
from gpuwho.live.runtime.parking import MARGIN_BYTES
from gpuwho.procs import tree
from gpuwho.procs.freeze import check_right_to_trace, status_of
from gpuwho.procs.owners.sources import read_head
from gpuwho.queue.parking import host_memory
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.units import format_size


class Refusal(GpuwhoError):
    """The message ends the sentence "job … cannot be parked: …"."""


class Subject(NamedTuple):
    """The one process of a job that is on a GPU."""

    process: tuple[int, int]
    gpu: Gpu
    gpu_bytes: int


def check_job(job: Job) -> None:
    """What its request alone shows."""
    if job.count > 1:
        raise Refusal("it has several GPUs")
    if job.profile:
        raise Refusal("it is on a MIG slice")


def _is_related(pid: int, other: int) -> bool:
    return other in tree.descendants(pid) or pid in tree.descendants(other)


def _on_cards(job: Job, reader: QueueReader, state: QueueState) -> list[tuple[Gpu, Process]]:
    listed = [(gpu, process) for gpu in state.gpus for process in gpu.procs + gpu.ignored]
    plain = job.copy()
    plain.parking = None
    jobs = [plain, *[each for each in state.holders + state.waiters if each.id != job.id]]
    if job.command and job.is_adopted:
        return [(gpu, p) for gpu, p in listed if p.pid == job.command[0] or _is_related(job.command[0], p.pid)]
    own = [(gpu, process) for gpu, process in listed if reader.job_of(process, gpu, jobs) is plain]
    if strangers := [process.pid for _, process in own if not reader.starter_of(process, [plain])]:
        raise Refusal(f"pid {strangers[0]} is on its GPU, and the job did not start it, as with `docker run`")
    return own


def _check_card(gpu: Gpu) -> None:
    if gpu.vendor != "nvidia":
        raise Refusal(f"GPU {gpu.label} is AMD's, and only NVIDIA's driver can move a process")
    if gpu.mig:
        raise Refusal(f"MIG is on for GPU {gpu.label}")
    if any(process.record.is_daemon for process in gpu.procs + gpu.ignored):
        raise Refusal(f"MPS runs on GPU {gpu.label}")
    if gpu.failing:
        raise Refusal(f"GPU {gpu.label} is failing, so it could not come back")
    if gpu.slurm_jobs:
        raise Refusal(f"GPU {gpu.label} is Slurm's, so parking would free nothing")


def find_subject(job: Job, reader: QueueReader, state: QueueState) -> Subject:
    check_job(job)
    if state.driver_error:
        raise Refusal(f"the GPUs are unknown: {state.driver_error}")
    for gpu in state.gpus:
        if not gpu.listed:
            raise Refusal(f"it may also be on GPU {gpu.label}, which is unknown: {gpu.reason}")
        if any(job.is_on(unit.device) for unit in (gpu, *gpu.slices)):
            _check_card(gpu)
    own = _on_cards(job, reader, state)
    if len(pids := sorted({process.pid for _, process in own})) != 1:
        several = f"several of its processes are on a GPU (pid {', '.join(map(str, pids[:5]))})"
        raise Refusal(several if pids else "none of its processes is on a GPU")
    gpu, process = own[0]
    if len(own) > 1 or not job.is_on(gpu.device):
        raise Refusal(
            "it is on several GPUs" if len(own) > 1 else f"it is on GPU {gpu.label}, which it was not granted"
        )
    if not (process.mem and process.record.start_ticks and gpu.mem_total and gpu.mem_free is not None):
        raise Refusal("the driver does not say how much memory it holds")
    others_bytes = sum(each.mem or 0 for each in gpu.procs if each is not process)
    if gpu.mem_free + others_bytes < MARGIN_BYTES:
        raise Refusal(f"it fills GPU {gpu.label}, and comes back only with {format_size(MARGIN_BYTES)} to spare")
    return Subject((process.pid, process.record.start_ticks), gpu, process.mem)


def check_right(pid: int) -> None:
    try:
        check_right_to_trace(pid)
    except PermissionError:
        scope = read_head("/proc/sys/kernel/yama/ptrace_scope").strip()
        because = f" (kernel.yama.ptrace_scope is {scope})" * (scope not in ("", "0"))
        raise Refusal(f"there is no right to trace pid {pid}{because}; root may have it") from None


def check_process(job: Job, pid: int) -> None:
    status = status_of(pid)
    if not status or status["State"][0] in "ZX":
        raise Refusal(f"the first thread of pid {pid} has ended")
    if set(status["Uid"].split()) != {str(job.uid)}:
        raise Refusal(f"pid {pid} runs as another user")
    if status["TracerPid"] != "0":
        raise Refusal(f"pid {status['TracerPid']} is tracing it, as a debugger does")
    if status["State"][0] == "T":
        raise Refusal("it is suspended, and the driver does not answer for a suspended process")
    check_right(pid)
    if os.readlink(f"/proc/{pid}/ns/pid") != os.readlink("/proc/self/ns/pid"):
        raise Refusal("it is in a container")
    variables = dict(entry.partition("=")[::2] for entry in read_head(f"/proc/{pid}/environ").split("\0"))
    if variables.get("WORLD_SIZE", "1") not in ("", "1"):
        raise Refusal("it is one of several ranks, as its WORLD_SIZE shows")


def check_memory(job: Job, subject: Subject, state: QueueState, limit_bytes: int) -> None:
    """`limit_bytes` is its `--mem-max`, or 0."""
    moving = [each.parking for each in state.holders if each.parking and not each.parking.is_out and each.id != job.id]
    arriving_bytes = sum(int(each.gpu_bytes * (1 - (each.share_in_host() or 0))) for each in moving)
    if why := host_memory.shortage(subject.process[0], subject.gpu_bytes, arriving_bytes):
        raise Refusal(why)
    needed = subject.gpu_bytes + host_memory.SLACK_BYTES
    if limit_bytes and tree.memory_exceeds(tree.descendants(job.wrapper[0]), limit_bytes - needed) is not None:
        raise Refusal(f"{format_size(needed)} more of host memory would pass its limit of {format_size(limit_bytes)}")
