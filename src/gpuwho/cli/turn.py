"""`gpuwho turn`."""

from gpuwho.cli.options import Options
from gpuwho.queue.turn import turn


def main(options: Options) -> int:
    turn(options.work_ms, options.longest_ms)
    return 0
