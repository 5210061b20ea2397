"""Stop a job of the queue, or take it out."""

from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.terminal import write
from gpuwho.queue.cancel import cancel
from gpuwho.queue.state import QueueReader


class Options(GlobalOptions):
    job_id: str = flag("", "as `gpuwho status` shows it", metavar="ID")


def main(options: Options) -> None:
    cancel(QueueReader(options.snapshotter()), options.job_id)
    write(f"cancelled job {options.job_id}\n")
