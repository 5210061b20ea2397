"""`gpuwho pause`, and `gpuwho resume`."""

import time

from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.run import prepare_folders
from gpuwho.cli.terminal import write
from gpuwho.queue.pause import write_pause
from gpuwho.queue.state import QueueReader
from gpuwho.queue.waiter import ring_successors


def main(options: Options) -> int:
    pausing, reader = options.command == "pause", QueueReader(snapshotter_for(options))
    prepare_folders(options)
    write_pause(reader.runtime_dir, pausing, reader.settings.queue_admin_group, time.time_ns())
    ring_successors(reader)
    write("the queue is paused; running jobs carry on\n" if pausing else "the queue is running\n")
    return 0
