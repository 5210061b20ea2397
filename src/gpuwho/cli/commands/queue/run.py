"""Wait for a turn on the GPUs, then run a command.

It exits as the command did; 124: stopped or timed out, 125: our own error, 126 and 127: as a shell.
"""

import os
import signal

from gpuwho import kvlines, places
from gpuwho.cli.messages import Messages
from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, switch
from gpuwho.devices import select
from gpuwho.errors import DriverTimeout, GpuwhoError, InputError, WaitTimeout
from gpuwho.live.runtime import shared_folders
from gpuwho.live.runtime.job import CLASSES, COMMAND_LIMIT, LABEL_LIMIT, STOPPED_EXIT_CODE, Job, Result
from gpuwho.live.runtime.leases import FILE_LIMIT
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.privacy import keeps_arguments, program_name
from gpuwho.procs.user_names import user_names
from gpuwho.queue.policy import impossibility
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wrapper.command import CannotRun, Command
from gpuwho.queue.wrapper.members import identify
from gpuwho.queue.wrapper.run import Hooks, Run
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.queue.wrapper.watchdog import Limits
from gpuwho.settings import Settings, load_settings
from gpuwho.text import inert

_OWN_ERROR = 125
_LARGE_PRIME = 4_294_967_291
# What a lease gains after its first line is far less than this.
_AMENDMENTS_LIMIT = 6000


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


def _read_cards(options: Options, reader: QueueReader) -> QueueState:
    has_short_timeout = 0 < options.timeout < reader.snapshotter.patience_s()
    state = reader.read(max(options.timeout, 0.5) if has_short_timeout else None, with_names=False)
    if has_short_timeout and isinstance(state.driver_error, DriverTimeout):
        raise WaitTimeout(f"timed out after {options.timeout:g} s: {state.driver_error}")
    if state.driver_error:
        raise state.driver_error
    return state


def _job(options: Options, reader: QueueReader, state: QueueState) -> Job:
    job = Job(os.urandom(4).hex(), os.geteuid())
    job.job_class, job.wrapper, job.tag = options.job_class, identify(os.getpid()), int(f"1{job.id}", 16)
    job.label = user_names({job.uid})[job.uid][:LABEL_LIMIT] if options.label is None else options.label
    if not (0 < len(job.label) <= LABEL_LIMIT and job.label.isprintable() and job.label.strip()):
        raise InputError(f"--as needs printable text of 1 to {LABEL_LIMIT} characters, not {job.label!r:.80}")
    job.cmd = " ".join(options.words)[:COMMAND_LIMIT]
    if not keeps_arguments(reader.settings, reader.snapshotter.proc_root):
        job.cmd = program_name(job.cmd)
    job.cmd = inert(job.cmd)[:COMMAND_LIMIT]
    rules = options.ignore, options.ignore_file or places.ignore_file(), options.min_mem, options.no_ignore
    job.rules = str(int.from_bytes(ascii((rules, places.settings_file())).encode(), "big") % _LARGE_PRIME)

    named = [state.gpus[device.index] for device in select(options.gpu or (), [gpu.device for gpu in state.gpus])]
    for gpu in named:
        if not (gpu.uuid and gpu.listed):
            raise GpuwhoError(f"GPU {gpu.index} is unknown: {gpu.reason}")
    job.among = tuple(gpu.device.key for gpu in named)
    job.count, job.vram = options.gpus or len(named) or 1, options.vram
    if reason := impossibility(job, state.cards):
        raise InputError(f"this job can never fit: {reason}")
    widest_id = max([len(card.id) + 1 for card in state.cards])
    if len(kvlines.encode(job.to_fields())) + job.count * widest_id > FILE_LIMIT - _AMENDMENTS_LIMIT:
        raise InputError("this job names too many GPUs: its lease would be too large for others to read")
    return job


def _die_if_interrupted(result: Result) -> None:
    """A shell leaves its loop on Ctrl+C only if the command died of it; it reports that as 130 too."""
    if (result.ending, result.number) == ("signalled", signal.SIGINT) and os.getsid(0) != os.getpid():
        try:
            os.close(os.open("/dev/tty", os.O_RDONLY))
        except OSError:
            return
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


def _run(options: Options, messages: Messages) -> Result:
    if not options.words:
        raise InputError("run needs a command: gpuwho run [flags] -- COMMAND...")
    snapshotter = Snapshotter(options.rules(messages.warn), load_settings(), options.given_state_dir)
    reader = QueueReader(snapshotter, options.rules)
    prepare_folders(options)
    limits, state = _limits(options, reader.settings), _read_cards(options, reader)
    job, command = _job(options, reader, state), Command(options.words)
    job.budget_s = limits.budget_s
    indices = options.indices if options.indices or options.uuids else None
    variables = JobVariables(snapshotter, options.words, indices, state.gpus, messages.warn)
    hooks = Hooks()
    if options.job_id is not None:
        from gpuwho.cli.run_window import RunWindow

        hooks = RunWindow(options.state_dir, options.job_id, job, snapshotter, messages)
    run = Run(reader, job, command, limits, options.state_dir, messages.warn)
    return run.execute(variables, options.timeout or None, hooks)


def main(options: Options) -> int:
    messages = Messages()
    try:
        result = _run(options, messages)
    except KeyboardInterrupt:
        return 130
    except GpuwhoError as error:
        messages.warn(str(error))
        if isinstance(error, CannotRun):
            return error.exit_code
        return STOPPED_EXIT_CODE if isinstance(error, WaitTimeout) else _OWN_ERROR
    except OSError as error:
        messages.warn(f"{error.filename or 'the queue'}: {error.strerror}")
        return _OWN_ERROR
    finally:
        messages.flush()
    _die_if_interrupted(result)
    return result.exit_code or 0
