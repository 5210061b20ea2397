"""Show the queue, and why each job waits."""

import posix
import time

from gpuwho.cli.options import GlobalOptions, HostOptions, flag, json_flag, switch
from gpuwho.cli.terminal import Style, warn, write
from gpuwho.errors import InputError
from gpuwho.queue import job_log
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.status import RECENT_S, describe
from gpuwho.queue.submitted.pending import list_waiting

_DRIVER_TIMEOUT_S = 5.0


class Options(HostOptions):
    me: bool = switch("--me", "only your own jobs")
    done: bool = switch("--done", "the jobs that have ended, with their exit codes and logs")
    failed: bool = switch("--failed", "those of them that did not succeed")
    days: int | None = flag("--days", "with those two: how far back (default: 7)", type="days")
    json: bool = json_flag()


def read_state(options: GlobalOptions, reader: QueueReader, now: float) -> QueueState:
    if options.simulated:
        from gpuwho.demo.queue import staged_state

        return staged_state(reader, now)
    state = reader.read_waiters(reader.read(min(reader.snapshotter.patience_s(), _DRIVER_TIMEOUT_S)))
    reader.drop_the_dead(state)
    return state


def output(options: Options, reader: QueueReader, state: QueueState, now: float, style: Style) -> str:
    holds = job_log.holds_in(list(job_log.read_since(options.state_dir, now - RECENT_S)))
    status = describe(state, state.verdicts(reader.settings.queue_aging_s), holds, now, list_waiting(options.state_dir))
    if options.me:
        status["jobs"] = [job for job in status["jobs"] if job["uid"] == posix.geteuid()]
    if options.json:
        from gpuwho.jsonline import encode

        return encode(status) + "\n"
    from gpuwho.cli.render.status import as_text

    return as_text(status, style, options.me)


def _show_hosts(options: Options) -> int:
    from gpuwho.cli import hosts
    from gpuwho.cli.render.status import as_text
    from gpuwho.live.hosts.schema import STATUS

    if options.done or options.failed or options.days:
        raise InputError("--hosts shows the queues as they are now, so it takes no --done, --failed or --days")
    lab = hosts.open_lab(options, ["status", "--json", *["--me"] * options.me], STATUS)
    render: hosts.Render = lambda status, style: as_text(status, style, options.me).splitlines()  # noqa: E731
    return hosts.print_once(lab, None if options.json else render, Style(options.no_color))


def main(options: Options) -> int:
    if options.hosts:
        return _show_hosts(options)
    if options.done or options.failed or options.days:
        from gpuwho.cli.render.results import listing

        records = options.lookup((options.days or 7) * 86400).done(posix.geteuid() if options.me else None)
        records = [record for record in records if record.has_failed or not options.failed]
        none = f"No job{' of yours' * options.me} has {'failed' if options.failed else 'ended'} lately."
        write(listing(records, options.json, Style(options.no_color), none))
        return 0
    reader, now = QueueReader(options.lenient_snapshotter()), time.time()
    state = read_state(options, reader, now)
    if state.driver_error:
        warn(str(state.driver_error))
    write(output(options, reader, state, now, Style(options.no_color)))
    return 0
