"""`gpuwho prune`."""

import os
import sys
import time

from gpuwho import places
from gpuwho.cli.options import Options
from gpuwho.cli.progress import Progress
from gpuwho.cli.terminal import write, write_stderr
from gpuwho.errors import InputError
from gpuwho.history.store import gauge_files, prune
from gpuwho.history.store.months import EVENTS, USAGE, MonthFile, list_prunable
from gpuwho.history.store.usage_files import by_month
from gpuwho.history.times import parse_age, parse_when
from gpuwho.live.runtime.shared_folders import MARKS, SPOOL
from gpuwho.units import format_file_size


def _choose(options: Options, state_dir: str, now: float) -> list[MonthFile]:
    if options.older_than is not None:
        age_s = parse_age(options.older_than)
        if age_s is not None and age_s < 86400:
            raise InputError(
                f"--older-than {options.older_than} is less than a day (m is minutes); for six months, write --keep 6"
            )
        cutoff = parse_when(options.older_than, now)
        return prune.older_than(list_prunable(state_dir), cutoff, now)
    if options.keep is not None:
        return prune.all_but_newest(list_prunable(state_dir), options.keep, now)
    return list_prunable(state_dir)


def _names(files: list[MonthFile]) -> str:
    names = [os.path.basename(file.path) for file in files if file.kind in (EVENTS, USAGE)]
    kinds = {gauge_files.FOLDER: "of gauges", SPOOL: "in the spool", MARKS: "of job windows"}
    counts = {what: sum(file.kind == kind for file in files) for kind, what in kinds.items()}
    return " ".join(names + [f"({count} {what})" for what, count in counts.items() if count])


def _confirmed(question: str) -> bool:
    if not os.isatty(0):
        raise InputError("there is no terminal to ask on: pass --yes to delete, or --dry-run to look")
    write_stderr(f"{question} [y/N] ")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def main(options: Options) -> int:
    state_dir = options.state_dir or places.state_dir()
    months = by_month(_choose(options, state_dir, time.time()))
    if not months:
        write("nothing to prune\n")
        return 0
    total_bytes = 0
    for month, files in months:
        size_bytes = sum(file.size() for file in files)
        total_bytes += size_bytes
        write(f"{month}  {format_file_size(size_bytes):>7}  {_names(files)}\n")

    amount = f"{len(months)} month{'s' * (len(months) > 1)}, {format_file_size(total_bytes)}"
    if options.dry_run:
        write(f"would delete {amount}\n")
    elif options.yes or _confirmed(f"Delete {amount}?"):
        prune.delete_months(state_dir, {month for month, _ in months}, options.reach == "all", Progress().warn)
        write(f"deleted {amount}\n")
    else:
        write("nothing deleted\n")
    return 0
