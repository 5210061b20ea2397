"""Bring a parked job back, when its card has room.

It queues for the card that it left. Ctrl+C ends only this command's wait.
"""

from gpuwho import places
from gpuwho.cli.options import switch
from gpuwho.cli.parking import ParkOptions, Watch, act_for
from gpuwho.cli.terminal import write
from gpuwho.errors import GpuwhoError, InputError
from gpuwho.live.runtime import leases
from gpuwho.live.runtime.job import Job
from gpuwho.queue.parking.adoption import parked_job_of
from gpuwho.queue.parking.asking import Asker
from gpuwho.text import inert


class Options(ParkOptions):
    no_wait: bool = switch("--no-wait", "return as soon as it is in line")


def _is_in_line(job: Job) -> bool:
    return not job.parking or (job.parking.wants_back and bool(leases.is_running(job.parking.parker)))


def main(options: Options) -> None:
    runtime_dir = places.runtime_dir()
    job = options.named_job() or parked_job_of(runtime_dir, options.pid or 0)
    if not (job and job.parking):
        raise InputError(f"{options.subject(job)} is not parked")
    asker, watch = Asker(runtime_dir, job, "unpark", act_for(job, options, "unpark it")), Watch(tells_of_waiting=True)
    try:
        found = asker.until(_is_in_line if options.no_wait else lambda job: not job.parking, watch.show)
    except GpuwhoError as error:
        raise GpuwhoError(f"{options.subject(job)} cannot come back: {error}") from None
    finally:
        watch.close()
    if found and found.parking:
        write(f"job {inert(job.public_id)} is in line for its GPU\n")
    elif leases.is_running(job.parking.process) is False:
        raise GpuwhoError(f"{options.subject(job)} has ended")
    else:
        write(f"{inert(options.subject(job))} is back on its GPU\n")
