"""`gpuwho cancel`."""

from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import write
from gpuwho.queue.cancel import cancel
from gpuwho.queue.state import QueueReader


def main(options: Options) -> int:
    cancel(QueueReader(snapshotter_for(options)), options.job_id or "")
    write(f"cancelled job {options.job_id}\n")
    return 0
