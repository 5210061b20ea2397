"""Queue a command or a sweep, print its id, and return.

It runs as you, in this folder and environment, and its output goes to a log.
"""

import os
import time

from gpuwho import textfile
from gpuwho.cli.job_options import JobOptions
from gpuwho.cli.options import flag
from gpuwho.cli.submissions import fix_places, start_runner
from gpuwho.cli.terminal import is_screen, warn, write
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.queue.admission import check_word
from gpuwho.queue.submitted.arrays import TASK_LIMIT
from gpuwho.queue.submitted.journal import Plan
from gpuwho.queue.submitted.logs import chosen_log, default_log
from gpuwho.queue.submitted.request import Request
from gpuwho.queue.submitted.store import store
from gpuwho.queue.wrapper.command import Command, callers_environment
from gpuwho.queue.wrapper.variables import JobVariables
from gpuwho.queue.wrapper.watchdog import Limits
from gpuwho.units import is_digits

_LINES_SIZE_LIMIT = 16 << 20
# Linux passes no longer argument or variable.
_LINE_LIMIT = 100_000


class Options(JobOptions):
    name: str | None = flag("--name", "a name to use in place of its id", metavar="NAME")
    log: str | None = flag("--log", "a file or folder for its output; {id} and {i} are filled in", type="file")
    array: str | None = flag(
        "--array", "a task for each number, as {i}: 0-39, 1,5,7, 0-90:10, 0-39%%4", metavar="LIST", group="sweep"
    )
    each_line: str | None = flag("--each-line", "a task for each line, as {i}; - is stdin", type="file", group="sweep")
    at_once: int = flag("--at-once", "run at most this many of its tasks at once", 0, type="positive")
    after: list[str] | None = flag("--after", "only once this job has succeeded", action="extend", type="jobs")
    after_any: list[str] | None = flag("--after-any", "only once this job has ended", action="extend", type="jobs")
    retries: int = flag("--retries", "run it again, up to this many times, while it exits non-zero", 0, type="retries")


def _read_lines(path: str) -> list[str]:
    text = textfile.read_stdin(_LINES_SIZE_LIMIT) if path == "-" else textfile.read_text(path, _LINES_SIZE_LIMIT)
    lines = [line.strip() for line in text.split("\n")]
    for number, line in enumerate(lines, 1):
        if "\ufffd" in line:
            raise InputError(f"line {number} of {path} is not UTF-8 text")
        if len(line.encode()) > _LINE_LIMIT:
            raise InputError(f"line {number} of {path} is longer than {_LINE_LIMIT:,} bytes")
    if not 0 < len(lines := list(filter(None, lines))) <= TASK_LIMIT:
        raise InputError(f"{path} has {len(lines):,} lines, and a sweep has 1 to {TASK_LIMIT:,} tasks")
    # The command gets UTF-8, even in a locale that could not spell these characters.
    return [os.fsdecode(line.encode()) for line in lines]


def _plan_tasks(options: Options, plan: Plan, lines: list[str] | None) -> None:
    plan.array, plan.at_once, plan.retries = f"1-{len(lines)}" if lines else None, options.at_once, options.retries
    if options.array is not None:
        plan.array, percent, at_once = map(str.strip, options.array.partition("%"))
        if percent and not (is_digits(at_once) and 0 < int(at_once) <= TASK_LIMIT):
            raise InputError(f"in --array, % is followed by how many tasks run at once, not by {at_once!r:.40}")
        plan.at_once = options.at_once or int(at_once or 0)
    plan.at_once = min(plan.at_once, len(plan.numbers()))
    if plan.array is None and (options.at_once or "{i}" in (options.log or "")):
        raise InputError("--at-once, and {i} in --log, go with --array or --each-line")
    if plan.array is None and any("{i}" in word for word in options.words):
        warn("{i} stays as it is, because this is no sweep: that takes --array or --each-line")
    lookup = options.lookup()
    after, after_any = ([lookup.find(text) for text in texts or ()] for texts in (options.after, options.after_any))
    plan.after, plan.after_any = tuple(target.id for target in after), tuple(target.id for target in after_any)
    for target in after:
        if target.is_done() and target.failures():
            warn(f"this job will be cancelled at once, because {target.outcome()}")


def _check_window(options: Options, plan: Plan, window: str) -> None:
    from gpuwho.history.windows.start_stop import check_unused
    from gpuwho.history.windows.window_files import Marks

    if plan.array is not None and "{i}" not in window:
        raise InputError("each task needs a window of its own, so put {i} in --job")
    check_unused(Marks(options.state_dir, warn), window.replace("{i}", str(max(plan.numbers()))), os.geteuid())


def _request(
    options: Options, plan: Plan, lines: list[str] | None, limits: Limits, environment: dict[bytes, bytes]
) -> Request:
    os.umask(umask := os.umask(0o077))
    return Request(
        words=options.words,
        environment={os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()},
        folder=os.getcwd(),
        umask=umask,
        lines=lines,
        log=chosen_log(options.log) if options.log else default_log(plan.job.id, plan.array is not None),
        is_log_default=not options.log,
        timeout_s=options.timeout,
        stall_s=limits.stall_s,
        mem_bytes=limits.mem_bytes,
        vram_bytes=limits.vram_bytes,
        warning=limits.warning,
        indices=options.wants_indices,
        window=options.job_id,
        ignore=options.ignore,
        ignore_file=options.ignore_file,
        min_mem=options.min_mem,
        no_ignore=options.no_ignore,
        destinations=options.destinations,
        notify_on=options.occasions,
    )


def main(options: Options) -> None:
    environment = callers_environment()
    fix_places(options)
    reader, state, job, limits = options.admit(options.words, warn)
    job.name = "" if options.name is None else check_word("--name", options.name)
    if "," in job.name:
        raise InputError("--name can hold no comma, because commas separate the jobs of a list")
    job.submitted = time.time()
    plan, lines = Plan(job), _read_lines(options.each_line) if options.each_line else None
    _plan_tasks(options, plan, lines)
    request = _request(options, plan, lines, limits, environment)
    plan.log, first = request.log, None if plan.array is None else plan.numbers()[0]

    command = Command(request.words_of(first), request.environment_of(first))
    JobVariables(reader.snapshotter, command.words, request.indices, state.gpus, warn)
    if (script := command.missing_script()) and not (plan.after or plan.after_any):
        warn(f"there is no {script} yet, so the command may fail when its turn comes")
    if options.job_id is not None:
        _check_window(options, plan, options.job_id)
    if request.destinations:
        from gpuwho.queue.notices import Notices

        Notices(request.destinations, request.notify_on, warn)

    journal, lock = store(options.state_dir, plan, request)
    start_runner(options, journal, request, lock)
    try:
        write(f"{job.id}\n")
    except (GpuwhoError, BrokenPipeError) as error:
        # Not a failure: a script would submit it again.
        warn(f"job {job.id} is submitted, but its id was not printed: {error}")
    if is_screen(2):
        tasks = "" if first is None else f" with {len(journal.numbers):,} tasks"
        warn(f"job {job.id} is submitted{tasks}; `gpuwho logs -f {job.id}` follows its output")
