"""Show how the queue shared the cards."""

import time

from gpuwho import places
from gpuwho.cli.options import GlobalOptions, flag, json_flag, switch
from gpuwho.cli.render.stats import overview, pace
from gpuwho.cli.terminal import Style, write
from gpuwho.history.times import format_moment
from gpuwho.jsonline import encode
from gpuwho.live.runtime.leases import read_leases
from gpuwho.queue import job_log, stats
from gpuwho.queue.open_records import lost_jobs
from gpuwho.queue.stats import Row


class Options(GlobalOptions):
    days: int = flag("--days", "today and the days before it (default: 7)", 7, type="days")
    pace: bool = switch("--pace", "show how often each label takes turns")
    json: bool = json_flag()


def main(options: Options) -> None:
    now = time.time()
    since = stats.window_start(options.days, now)
    # The log is read before the leases, so that a job that ends in between is missed, not counted twice.
    lines = list(job_log.read_since(options.state_dir, since))
    found: Row = {"from": int(since), "to": int(now)}
    if options.pace:
        found["labels"] = stats.pace_rows(lines)
    else:
        lost = [(job, hold) for job, hold in lost_jobs(options.state_dir, places.runtime_dir()) if job.ended >= since]
        leased = [job for job in read_leases(places.runtime_dir())[0] if not job.is_adopted]
        unlogged = [hold for job in leased for hold in job_log.unlogged_holds(job, now)]
        unlogged += [hold for _, hold in lost if hold]
        found["stopped"], found["benches"] = stats.notable_jobs(lines)
        found["lost"] = stats.lost_rows([job for job, _ in lost])
        found["parked"] = stats.parked_rows(lines, leased, now)
        found["days"] = stats.day_rows(job_log.holds_in(lines) + unlogged, since, now)
    if options.json:
        write(encode(found) + "\n")
    else:
        text = "\n".join((pace if options.pace else overview)(found, Style(options.no_color).wrapping()))
        write(text or f"No job has been through the queue since {format_moment(since)}.\n")
