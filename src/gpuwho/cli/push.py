"""`gpuwho push`."""

import time

from gpuwho import places
from gpuwho.cli.options import Options
from gpuwho.cli.progress import Progress
from gpuwho.cli.terminal import write
from gpuwho.errors import InputError
from gpuwho.extras import extra
from gpuwho.settings import load_settings


def main(options: Options) -> int:
    url = options.db or load_settings().database_url
    if not url:
        raise InputError("push needs --db mysql://user@host:port/name, or database.url in the settings")
    with extra("db"):
        from gpuwho.database.push import push
    row_count = push(url, options.state_dir or places.state_dir(), time.time(), Progress().warn)
    if options.verbose:
        write(f"sent {row_count} row{'s' * (row_count != 1)}\n")
    return 0
