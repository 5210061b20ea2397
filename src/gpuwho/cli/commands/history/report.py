"""Show who used how much."""

import time
from contextlib import closing

from gpuwho.cli.options import BillingOptions, flag, json_flag, repeatable, switch
from gpuwho.cli.progress import Progress
from gpuwho.cli.render import report as formats
from gpuwho.cli.terminal import Style, warn, warn_once, write, write_bytes
from gpuwho.errors import InputError
from gpuwho.extras import is_url
from gpuwho.history import Warn
from gpuwho.history.query import periods
from gpuwho.history.query.report import Query, Stretch, build_report
from gpuwho.history.store.months import log_size, oversize_warning
from gpuwho.jsonline import encode

_GROUPINGS = ("user", "job", "gpu", "day", "access", "command")


def _reach_flag(name: str, about: str) -> object:
    return flag(f"--{name}", about, dest="reach", action="store_const", const=name)


class Options(BillingOptions):
    reach = "week"
    _day = _reach_flag("day", "reach back 24 hours")
    _week = _reach_flag("week", "reach back 7 days (the default)")
    _month = _reach_flag("month", "reach back 30 days")
    _all = _reach_flag("all", "reach back to the beginning")
    _today = _reach_flag("today", "reach back to midnight")
    _quarter = _reach_flag("quarter", "reach back to the quarter's first day")
    month: str | None = flag("--in", "cover this calendar month", metavar="YYYY-MM")
    since: str | None = flag("--since", "begin the window here instead", metavar="WHEN")
    until: str | None = flag("--until", "end the window here (default: now)", metavar="WHEN")
    by: str = flag("--by", "what a row is (default: user)", "user", choices=_GROUPINGS)
    _by_job = flag("--by-job", "the same as --by job", dest="by", action="store_const", const="job")
    user: list[str] | None = repeatable("--user", "count only this owner; repeatable", metavar="NAME")
    bill: bool = switch("--bill", "price the GiB-hours, by user, server and access path")
    json: bool = json_flag(group="optional")
    csv: bool = switch("--csv", "print CSV", group="optional")


def _stretches(names: list[str], query: Query, now: float, on_warning: Warn) -> list[Stretch]:
    if any(map(is_url, names)):
        raise InputError("a database holds minutes of use, not jobs: add --bill")
    if len(names) == 1:
        return [Stretch(names[0], query.since, query.until)]
    from gpuwho.billing import sources

    with sources.opened(names, now, on_warning) as servers:
        parts = [part for server in servers for part in server.parts]
    found = [Stretch(p.history.state_dir or "", max(p.since, query.since), min(p.until, query.until)) for p in parts]
    return [stretch for stretch in found if stretch.since < stretch.until]


def _write_csv(text: str, notes: list[str]) -> None:
    write_bytes(text.encode())
    for note in notes:
        warn(note)


def _print_bill(options: Options, since: float, until: float, now: float) -> None:
    from gpuwho.billing import sources
    from gpuwho.billing.bill import Accounts, whole_minutes
    from gpuwho.billing.rates import Prices
    from gpuwho.cli.render.bill import as_text
    from gpuwho.settings import load_settings

    if "by" in vars(options):
        raise InputError("a bill has a row for each user, server and access path, and takes no --by")
    edges, prices = whole_minutes(since, until, now), Prices(load_settings(), options.rate)
    with sources.opened(options.sources, now, warn_once) as servers:
        bill = Accounts(servers, edges, prices).bill(*edges, options.user or ())
    if options.csv:
        _write_csv(bill.to_csv(), bill.notes())
    else:
        write(encode(bill.to_document()) + "\n" if options.json else as_text(bill, Style(options.no_color)))


def _print_report(options: Options, since: float, until: float, now: float) -> None:
    if options.rate is not None:
        raise InputError("--rate needs --bill")
    query = Query(since, until, options.by, frozenset(options.user or ()))
    with closing(Progress()) as progress:
        stretches = _stretches(options.sources, query, now, progress.warn)
        report = build_report(stretches, query, now, progress.warn, progress.show)
    if options.csv:
        _write_csv(formats.as_csv(report), formats.notes(report))
    else:
        write(formats.as_json(report) if options.json else formats.as_text(report, Style(options.no_color)))


def main(options: Options) -> int:
    now = time.time()
    since, until = periods.window(now, options.reach, options.since, options.until, options.month)
    for size_bytes in [log_size(name) for name in options.sources if not is_url(name)]:
        if 0 < options.log_max_size < size_bytes:
            warn(oversize_warning(size_bytes, options.log_max_size))
    (_print_bill if options.bill else _print_report)(options, since, until, now)
    return 0
