"""Who used how much: the collector, its files, and reports over them. docs/formats.md describes the files."""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 1

# One line of a log, as parsed.
Line = dict[str, Any]
# Where a complaint goes that should not stop the work.
Warn = Callable[[str], None]
