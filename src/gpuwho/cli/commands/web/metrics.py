"""Print this server's metrics for Prometheus."""

import os

from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.output import deliver
from gpuwho.extras import extra


class Options(GlobalOptions):
    output: str | None = flag("-o --output", "replace this file atomically", type="file")


def measure(options: GlobalOptions) -> bytes:
    with extra("web"):
        from gpuwho.web.metrics import exposition
    return exposition(options.snapshotter(), options.state_dir)


def main(options: Options) -> None:
    # node_exporter runs as another user, and must be able to read the file.
    os.umask(0o022)
    deliver(measure(options), options.output)
