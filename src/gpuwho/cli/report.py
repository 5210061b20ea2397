"""`gpuwho report`."""

import time

from gpuwho.cli import report_formats
from gpuwho.cli.options import Options
from gpuwho.cli.progress import Progress
from gpuwho.cli.sourcing import source_names
from gpuwho.cli.terminal import Style, warn, write, write_bytes
from gpuwho.errors import InputError
from gpuwho.extras import is_url
from gpuwho.history import Warn
from gpuwho.history.query import periods
from gpuwho.history.query.report import Query, Stretch, build_report
from gpuwho.history.store.months import log_size, oversize_warning


def _stretches(names: list[str], query: Query, now: float, warn_once: Warn) -> list[Stretch]:
    if any(map(is_url, names)):
        raise InputError("a database holds minutes of use, not jobs: add --bill")
    if len(names) == 1:
        return [Stretch(names[0], query.since, query.until)]
    from gpuwho.billing import sources

    with sources.opened(names, now, warn_once) as servers:
        parts = [part for server in servers for part in server.parts]
    found = [Stretch(p.history.state_dir or "", max(p.since, query.since), min(p.until, query.until)) for p in parts]
    return [stretch for stretch in found if stretch.since < stretch.until]


def main(options: Options) -> int:
    names, now = source_names(options), time.time()
    since, until = periods.window(now, options.reach, options.since, options.until, options.month)
    for size_bytes in [log_size(name) for name in names if not is_url(name)]:
        if 0 < options.log_max_size < size_bytes:
            warn(oversize_warning(size_bytes, options.log_max_size))
    if options.bill:
        from gpuwho.cli.bill import print_bill

        print_bill(options, since, until, now)
        return 0
    if options.rate is not None:
        raise InputError("--rate needs --bill")
    query = Query(since, until, options.by, frozenset(options.user or ()))
    with Progress() as progress:
        report = build_report(_stretches(names, query, now, progress.warn), query, now, progress.warn, progress.show)

    if options.json:
        write(report_formats.as_json(report))
    elif options.csv:
        write_bytes(report_formats.as_csv(report).encode())
        for note in report_formats.notes(report):
            warn(note)
    else:
        write(report_formats.as_text(report, Style(options.no_color)))
    return 0
