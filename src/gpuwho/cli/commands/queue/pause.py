"""Start no new jobs; needs root or the queue's admin group."""

import time

from gpuwho.cli.options import GlobalOptions
from gpuwho.cli.terminal import write
from gpuwho.queue.admission import prepare_folders
from gpuwho.queue.offers import wake_successors
from gpuwho.queue.pause import write_pause
from gpuwho.queue.state import QueueReader


def main(options: GlobalOptions) -> None:
    pausing, reader = options.command == "pause", QueueReader(options.lenient_snapshotter())
    prepare_folders(options.given_state_dir)
    write_pause(reader.runtime_dir, pausing, reader.settings.queue_admin_group, time.time_ns())
    wake_successors(reader)
    write("the queue is paused; running jobs carry on\n" if pausing else "the queue is running\n")
