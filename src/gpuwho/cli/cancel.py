"""`gpuwho cancel`."""

from gpuwho.cli.observing import observer_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import write
from gpuwho.queue.control import cancel
from gpuwho.queue.scene import Surveyor


def main(options: Options) -> int:
    cancel(Surveyor(observer_for(options)), options.job_id or "")
    write(f"cancelled job {options.job_id}\n")
    return 0
