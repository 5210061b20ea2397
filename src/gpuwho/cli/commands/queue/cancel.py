"""Stop a job of the queue, or take it out."""

from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.terminal import warn, write
from gpuwho.queue.cancel import cancel
from gpuwho.queue.state import QueueReader


class Options(GlobalOptions):
    job_id: str = flag("", "as `gpuwho status` shows it", metavar="ID")


def main(options: Options) -> None:
    if not cancel(QueueReader(options.lenient_snapshotter()), options.job_id):
        warn("its GPUs are freed, but a process of it could not be found or stopped, and is now outside the queue")
    write(f"cancelled job {options.job_id}\n")
