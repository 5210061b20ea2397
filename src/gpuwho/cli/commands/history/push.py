"""Send new history to a MariaDB or MySQL database.

The password comes from GPUWHO_DB_PASSWORD, or the file that GPUWHO_DB_PASSWORD_FILE names.
"""

import time

from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.terminal import warn_once, write
from gpuwho.errors import InputError
from gpuwho.extras import extra
from gpuwho.settings import load_settings


class Options(GlobalOptions):
    db: str | None = flag("--db", "mysql://user@host:port/name (default: from the settings)", metavar="URL")
    verbose: bool = switch("-v --verbose", "say how many rows were sent")


def main(options: Options) -> None:
    url = options.db or load_settings().database_url
    if not url:
        raise InputError("push needs --db mysql://user@host:port/name, or database.url in the settings")
    with extra("db"):
        from gpuwho.database.push import push
    row_count = push(url, options.state_dir, time.time(), warn_once)
    if options.verbose:
        write(f"sent {row_count} row{'s' * (row_count != 1)}\n")
