"""Inside a job: lend its lane if someone should go first."""

from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.queue.turns.api import turn


class Options(GlobalOptions):
    work_ms: float | None = flag("--work-ms", "the GPU work since the last turn", type="milliseconds")
    longest_ms: float | None = flag("--longest-ms", "the longest single submission in it", type="milliseconds")


def main(options: Options) -> None:
    turn(options.work_ms, options.longest_ms)
