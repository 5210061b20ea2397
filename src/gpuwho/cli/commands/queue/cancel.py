"""Stop jobs of the queue, or take them out."""

import os

from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.queue.results.cancellation import cancel_all
from gpuwho.queue.results.lookup import Lookup
from gpuwho.queue.results.targets import Target
from gpuwho.queue.state import QueueReader
from gpuwho.text import inert


class Options(GlobalOptions):
    job_ids: list[str] = flag(
        "", "a job, sweep or task: its id, the start of that, or its name", nargs="*", metavar="ID"
    )
    all: bool = switch("--all", "all of your own")


def _is_open(target: Target) -> bool:
    return not target.is_done()


def _named(lookup: Lookup, text: str) -> list[Target]:
    found = lookup.find_all(text, _is_open)
    if not (targets := list(filter(_is_open, found))):
        raise InputError(f"there is no job {text!r} in the queue any more: {found[-1].outcome()}")
    for target in targets:
        target.check_own("cancel it", or_root=True)
    return targets


def main(options: Options) -> int:
    if options.all == bool(options.job_ids):
        raise InputError("cancel needs ids, as `gpuwho status` shows them, or else --all")
    reader, lookup, exit_code = QueueReader(options.lenient_snapshotter()), options.lookup(), 0
    targets = list(filter(_is_open, lookup.of_user(os.geteuid()))) if options.all else []
    for text in options.job_ids or ():
        try:
            targets += _named(lookup, text)
        except GpuwhoError as error:
            warn(str(error))
            exit_code = 1
    targets = list({target.id: target for target in targets}.values())
    if not cancel_all(reader, targets):
        warn("its GPUs are freed, but a process of it could not be found or stopped, and is now outside the queue")
    write("".join(f"cancelled job {inert(target.id)}\n" for target in targets))
    if options.all and not targets:
        warn("nothing of yours is queued")
    return exit_code
