"""`gpuwho metrics`."""

import os

from gpuwho import places
from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.output import deliver
from gpuwho.extras import extra


def measure(options: Options) -> bytes:
    with extra("web"):
        from gpuwho.web.metrics import exposition
    return exposition(snapshotter_for(options), options.state_dir or places.state_dir())


def main(options: Options) -> int:
    # node_exporter runs as a user of its own.
    os.umask(0o022)
    deliver(measure(options), options.output)
    return 0
