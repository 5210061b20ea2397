"""`gpuwho run`."""

import posix

from gpuwho import _native, places
from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import warn
from gpuwho.errors import DriverTimeout, GpuwhoError, InputError, WaitTimeout
from gpuwho.live.runtime import shared_folders
from gpuwho.live.runtime.leases import COMMAND_LIMIT, LABEL_LIMIT, Job
from gpuwho.live.snapshot import check_indices
from gpuwho.procs.privacy import keeps_arguments, program_name
from gpuwho.procs.user_names import user_names
from gpuwho.queue.policy import impossibility
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.wrapper.run import OWN_ERROR, STOPPED, Limits, Run
from gpuwho.settings import Settings


def prepare_folders(options: Options) -> str:
    """Returns the state directory."""
    shared_folders.create_where_entitled(options.state_dir)
    for name in (shared_folders.QUEUE, shared_folders.LEASES):
        if not posix.access(f"{places.runtime_dir()}/{name}", posix.W_OK | posix.X_OK):
            raise GpuwhoError(
                f"the queue is not set up in {places.runtime_dir()}: ask the administrator to run `gpuwho collect` "
                "once as root, or set GPUWHO_RUNTIME_DIR and GPUWHO_STATE_DIR to folders of your own for a private one"
            )
    return options.state_dir or places.state_dir()


def _limits(options: Options, settings: Settings) -> Limits:
    """The administrator's limits apply to every job, which can only tighten them."""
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


def _job(options: Options, command: list[str], reader: QueueReader) -> Job:
    state = QueueState()
    is_hurried = 0 < (options.timeout or 0) < reader.snapshotter.patience_s()
    reader.read_cards(state, max(options.timeout or 0, 0.5) if is_hurried else None)
    if is_hurried and isinstance(state.driver_error, DriverTimeout):
        raise WaitTimeout(f"timed out after {options.timeout:g} s: {state.driver_error}")
    if state.driver_error:
        raise state.driver_error
    job = Job()
    job.id, job.uid, job.job_class = posix.urandom(4).hex(), posix.geteuid(), options.job_class
    job.label = user_names({job.uid})[job.uid][:LABEL_LIMIT] if options.label is None else options.label
    if not (0 < len(job.label) <= LABEL_LIMIT and job.label.isprintable() and job.label.strip()):
        raise InputError(f"--as needs printable text of 1 to {LABEL_LIMIT} characters, not {job.label!r:.80}")
    job.cmd = " ".join(command)[:COMMAND_LIMIT]
    if not keeps_arguments(reader.settings, reader.snapshotter.proc_root):
        job.cmd = program_name(job.cmd)
    named = [state.cards[index] for index in check_indices(options.gpu or (), len(state.cards))]
    for card in named:
        if not state.gpus[card.index].uuid:
            raise GpuwhoError(f"GPU {card.index} is unknown: {card.trouble}")
    job.among, job.count, job.vram = (
        tuple([card.uuid for card in named]),
        options.gpus or len(named) or 1,
        options.vram or 0,
    )
    job.pid = posix.getpid()
    job.ticks = _native.read_start_ticks(b"/proc", [posix.getpid()])[0] or 0
    if reason := impossibility(job, state.cards):
        raise InputError(f"this job can never fit: {reason}")
    return job


def main(options: Options) -> int:
    try:
        if not options.words:
            raise InputError("run needs a command: gpuwho run [flags] -- COMMAND...")
        reader = QueueReader(snapshotter_for(options))
        state_dir, limits = prepare_folders(options), _limits(options, reader.settings)
        job = _job(options, options.words, reader)
        job.budget_s = limits.budget_s
        run = Run(reader, job, limits, state_dir, warn)
        if options.job_id is None:
            exit_code = run.execute(options.words, options.timeout)
        else:
            from gpuwho.cli.run_window import RunWindow

            window = RunWindow(state_dir, options.job_id, reader.snapshotter)
            exit_code = run.execute(options.words, options.timeout, window.open, window.close)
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
