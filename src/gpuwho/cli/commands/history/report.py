"""Show who used how much."""

import time
from contextlib import closing

from gpuwho import sources
from gpuwho.cli.options import BillingOptions, flag, json_flag, repeatable, switch
from gpuwho.cli.progress import Progress
from gpuwho.cli.render import report as formats
from gpuwho.cli.terminal import Style, warn, warn_once, write, write_bytes
from gpuwho.errors import InputError
from gpuwho.history.query import periods
from gpuwho.history.query.dimensions import DIMENSIONS
from gpuwho.history.query.report import build_report
from gpuwho.history.store.months import log_size, oversize_warning
from gpuwho.history.times import LAST_DAY
from gpuwho.jsonline import encode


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
    by: str = flag("--by", "what a row is (default: user)", "user", choices=tuple(DIMENSIONS))
    _by_job = flag("--by-job", "the same as --by job", dest="by", action="store_const", const="job")
    user: list[str] | None = repeatable("--user", "count only this owner; repeatable", metavar="NAME")
    bill: bool = switch("--bill", "price the GiB-hours, by user, server and access path")
    json: bool = json_flag(group="optional")
    csv: bool = switch("--csv", "print CSV", group="optional")


def _write_csv(text: str, notes: list[str]) -> None:
    write_bytes(text.encode())
    for note in notes:
        warn(note)


def _read_until(options: Options, until: float) -> float:
    """A clock that was stepped back leaves history after now, which `--all` includes."""
    return LAST_DAY if options.reach == "all" and options.until is None and options.month is None else until


def _print_bill(options: Options, since: float, until: float, now: float) -> None:
    from gpuwho.billing.bill import Accounts, whole_minutes
    from gpuwho.billing.rates import Prices
    from gpuwho.cli.render.bill import as_text
    from gpuwho.settings import load_settings

    if "by" in vars(options):
        raise InputError("a bill has a row for each user, server and access path, and takes no --by")
    edges, prices = whole_minutes(since, _read_until(options, until), now), Prices(load_settings(), options.rate)
    with sources.opened(options.sources, now, warn_once) as servers:
        bill = Accounts(servers, edges, prices, options.user or ()).bill(*edges)
    bill = bill._replace(until=whole_minutes(since, until, now)[1])
    if options.csv:
        _write_csv(bill.to_csv(), bill.notes())
    else:
        write(encode(bill.to_document()) + "\n" if options.json else as_text(bill, Style(options.no_color)))


def _print_report(options: Options, since: float, until: float, now: float) -> None:
    if options.rate is not None:
        raise InputError("--rate needs --bill")
    if any(map(sources.is_url, options.sources)):
        raise InputError("a database holds minutes of use, not jobs: add --bill")
    with closing(Progress()) as progress, sources.opened(options.sources, now, progress.warn, progress.show) as servers:
        owners = frozenset(options.user or ())
        report = build_report(servers, since, _read_until(options, until), now, options.by, owners)._replace(
            until=until
        )
    if options.csv:
        _write_csv(formats.as_csv(report), formats.notes(report))
    else:
        write(formats.as_json(report) if options.json else formats.as_text(report, Style(options.no_color)))


def main(options: Options) -> None:
    now = time.time()
    since, until = periods.window(now, options.reach, options.since, options.until, options.month)
    for size_bytes in [log_size(name) for name in options.sources if not sources.is_url(name)]:
        if 0 < options.log_max_size < size_bytes:
            warn(oversize_warning(size_bytes, options.log_max_size))
    (_print_bill if options.bill else _print_report)(options, since, until, now)
