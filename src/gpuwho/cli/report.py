"""`gpuwho report`."""

import time

from gpuwho import places
from gpuwho.cli import report_formats
from gpuwho.cli.options import Options
from gpuwho.cli.progress import Progress
from gpuwho.cli.terminal import Style, warn, write
from gpuwho.errors import InputError
from gpuwho.history.months import log_size, oversize_warning
from gpuwho.history.report import Query, build_report
from gpuwho.history.when import format_moment, parse_when

_REACH_S = {"day": 86400, "week": 7 * 86400, "month": 30 * 86400, "all": float("inf")}


def _query(options: Options, now: float) -> Query:
    until = now if options.until is None else parse_when(options.until, now)
    reach_s = _REACH_S[options.reach]
    since = max(until - reach_s, 0) if options.since is None else parse_when(options.since, now)
    if since > until:
        raise InputError(f"the window begins at {format_moment(since)}, after its end at {format_moment(until)}")
    return Query(since, until, options.by, frozenset(options.user or ()))


def main(options: Options) -> int:
    state_dir, now = options.state_dir or places.state_dir(), time.time()
    query = _query(options, now)
    size_bytes = log_size(state_dir)
    if 0 < options.log_max_size < size_bytes:
        warn(oversize_warning(size_bytes, options.log_max_size))
    with Progress() as progress:
        report = build_report(state_dir, query, now, progress.warn, progress.show)

    if options.json:
        write(report_formats.as_json(report))
    elif options.csv:
        write(report_formats.as_csv(report))
        for note in report_formats.notes(report):
            warn(note)
    else:
        write(report_formats.as_text(report, Style(options.no_color)))
    return 0
