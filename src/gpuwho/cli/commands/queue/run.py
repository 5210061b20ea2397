"""Wait for a turn on the GPUs, then run a command.

It exits as the command did; 124: stopped or timed out, 125: our own error, 126 and 127: as a shell.
"""

import os

from gpuwho import _native, places
from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, switch
from gpuwho.cli.terminal import warn
from gpuwho.devices import select
from gpuwho.errors import DriverTimeout, GpuwhoError, InputError, WaitTimeout
from gpuwho.live.runtime import shared_folders
from gpuwho.live.runtime.leases import CLASSES, COMMAND_LIMIT, LABEL_LIMIT, Job
from gpuwho.procs.privacy import keeps_arguments, program_name
from gpuwho.procs.user_names import user_names
from gpuwho.queue.policy import impossibility
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wrapper.run import OWN_ERROR, STOPPED, Run
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.queue.wrapper.watchdog import Limits
from gpuwho.settings import Settings


class Options(GlobalOptions):
    gpus: int | None = flag("--gpus", "this many GPUs, all at once (default: 1)", type="positive")
    gpu: list[int | str] | None = gpu_flag("use this GPU; with --gpus, choose among these")
    vram: int = flag("--vram", "the memory that it needs on each GPU, such as 20G", 0, type="size")
    label: str | None = flag("--as", "the name that it takes turns under (default: the user's)", metavar="LABEL")
    job_class: str = flag("--class", "how urgent it is (default: normal)", "normal", choices=CLASSES)
    timeout: float = flag("-t --timeout", "give up waiting after this long (default: 0, never)", 0, type="seconds")
    budget: float = flag("--budget", "show it as over after this long; stop it at twice", 0, type="seconds")
    stall: float = flag("--stall", "stop it after this long with no GPU work and no turn", 0, type="seconds")
    mem_max: int = flag("--mem-max", "stop it above this much host memory", 0, type="size")
    vram_max: int = flag("--vram-max", "stop it above this much memory on a GPU", 0, type="size")
    indices: bool = switch(
        "--indices", "name its GPUs by index (default for DeepSpeed, vLLM, SGLang)", group="optional"
    )
    uuids: bool = switch("--uuids", "name its GPUs by UUID (default for other commands)", group="optional")
    job_id: str | None = flag("--job", "record a job window under this id, and print its summary", metavar="ID")
    words: list[str] = flag("", "the command and its arguments", nargs="*", metavar="-- COMMAND")


def prepare_folders(options: GlobalOptions) -> None:
    shared_folders.create_where_entitled(options.given_state_dir)
    for name in (shared_folders.QUEUE, shared_folders.LEASES):
        if not os.access(f"{places.runtime_dir()}/{name}", os.W_OK | os.X_OK):
            raise GpuwhoError(
                f"the queue is not set up in {places.runtime_dir()}: ask the administrator to run `gpuwho collect` "
                "once as root, or set GPUWHO_RUNTIME_DIR and GPUWHO_STATE_DIR to folders of your own for a private one"
            )


def _limits(options: Options, settings: Settings) -> Limits:
    """The administrator's limits apply to every job; a job's flags can only tighten them."""
    limits = Limits()
    for name, asked, allowed in (
        ("budget_s", options.budget, settings.queue_budget_s),
        ("stall_s", options.stall, settings.queue_stall_s),
        ("mem_bytes", options.mem_max, settings.queue_mem_max_bytes),
        ("vram_bytes", options.vram_max, settings.queue_vram_max_bytes),
    ):
        if asked or allowed:
            setattr(limits, name, min(filter(None, (asked, allowed))))
    return limits


def _job(options: Options, reader: QueueReader, state: QueueState) -> Job:
    has_short_timeout = 0 < options.timeout < reader.snapshotter.patience_s()
    reader.read_cards(state, max(options.timeout, 0.5) if has_short_timeout else None)
    if has_short_timeout and isinstance(state.driver_error, DriverTimeout):
        raise WaitTimeout(f"timed out after {options.timeout:g} s: {state.driver_error}")
    if state.driver_error:
        raise state.driver_error
    job = Job()
    job.id, job.uid, job.job_class = os.urandom(4).hex(), os.geteuid(), options.job_class
    job.label = user_names({job.uid})[job.uid][:LABEL_LIMIT] if options.label is None else options.label
    if not (0 < len(job.label) <= LABEL_LIMIT and job.label.isprintable() and job.label.strip()):
        raise InputError(f"--as needs printable text of 1 to {LABEL_LIMIT} characters, not {job.label!r:.80}")
    job.cmd = " ".join(options.words)[:COMMAND_LIMIT]
    if not keeps_arguments(reader.settings, reader.snapshotter.proc_root):
        job.cmd = program_name(job.cmd)
    named = [state.cards[device.index] for device in select(options.gpu or (), [card.device for card in state.cards])]
    for card in named:
        if not card.device.id:
            raise GpuwhoError(f"GPU {card.device.index} is unknown: {card.trouble}")
    job.among = tuple(card.id for card in named)
    job.count, job.vram = options.gpus or len(named) or 1, options.vram
    job.pid = os.getpid()
    job.ticks = _native.read_start_ticks(b"/proc", [os.getpid()])[0] or 0
    if reason := impossibility(job, state.cards):
        raise InputError(f"this job can never fit: {reason}")
    return job


def main(options: Options) -> int:
    try:
        if not options.words:
            raise InputError("run needs a command: gpuwho run [flags] -- COMMAND...")
        reader = QueueReader(options.snapshotter())
        prepare_folders(options)
        limits = _limits(options, reader.settings)
        state = QueueState()
        job = _job(options, reader, state)
        job.budget_s = limits.budget_s
        indices = options.indices if options.indices or options.uuids else None
        variables = JobVariables(reader.snapshotter, options.words, indices, state.gpus, warn)
        run = Run(reader, job, limits, variables, options.state_dir, warn)
        if options.job_id is None:
            exit_code = run.execute(options.words, options.timeout or None)
        else:
            from gpuwho.cli.run_window import RunWindow

            window = RunWindow(options.state_dir, options.job_id, reader.snapshotter)
            exit_code = run.execute(options.words, options.timeout or None, window.open, window.close)
            window.print_summary()
        run.die_if_interrupted()
        return exit_code
    except WaitTimeout as error:
        warn(str(error))
        return STOPPED
    except OSError as error:
        warn(f"{error.filename or 'the queue'}: {error.strerror}")
    except GpuwhoError as error:
        warn(str(error))
    except KeyboardInterrupt:
        return 130
    return OWN_ERROR
