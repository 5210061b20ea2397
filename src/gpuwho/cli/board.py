"""`gpuwho board`."""

import os
import time

from gpuwho.cli.options import Options
from gpuwho.cli.output import deliver
from gpuwho.cli.progress import Progress
from gpuwho.cli.sourcing import source_names
from gpuwho.errors import InputError
from gpuwho.extras import extra


def main(options: Options) -> int:
    if options.output is None and os.isatty(1):
        raise InputError("board writes a page of HTML: name a file with --output")
    with extra("web"):
        from gpuwho.web.board import data, page

        board = data.build(source_names(options), options.rate, time.time(), Progress().warn, options.simulated)
        deliver(page.render(board, live=False), options.output)
    return 0
