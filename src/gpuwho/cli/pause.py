"""`gpuwho pause`, and `gpuwho resume`."""

import time

from gpuwho.cli.observing import observer_for
from gpuwho.cli.options import Options
from gpuwho.cli.run import prepare_folders
from gpuwho.cli.terminal import write
from gpuwho.queue.notes import write_pause
from gpuwho.queue.scene import Surveyor
from gpuwho.queue.waiting import ring_successors


def main(options: Options) -> int:
    pausing, surveyor = options.command == "pause", Surveyor(observer_for(options))
    prepare_folders(options)
    write_pause(surveyor.runtime_dir, pausing, surveyor.settings.queue_admin_group, time.time_ns())
    ring_successors(surveyor)
    write("the queue is paused; running jobs carry on\n" if pausing else "the queue is running\n")
    return 0
