"""Write the board: a page of who used what, and what it cost."""

import os
import time

from gpuwho.cli.options import BillingOptions, flag
from gpuwho.cli.output import deliver
from gpuwho.cli.terminal import warn_once
from gpuwho.errors import InputError
from gpuwho.extras import extra


class Options(BillingOptions):
    output: str | None = flag("-o --output", "write the page here", type="file")


def main(options: Options) -> None:
    if options.output is None and os.isatty(1):
        raise InputError("board writes a page of HTML: name a file with --output")
    with extra("web"):
        from gpuwho.web.board import data, page

        board = data.build(options.sources, options.rate, time.time(), warn_once, options.simulated)
        deliver(page.render(board, live=False), options.output)
