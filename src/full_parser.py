"""The whole command line's parser, for the man page and the completions, which are made before gpuwho is installed."""

import sys
from argparse import ArgumentParser
from unittest import mock

# The commands import these, but declaring their flags calls none of them.
_NOT_THERE_YET = ("gpuwho._native", "orjson", "pynvml", "tomli")

_MANUAL_SECTIONS = {
    "environment": """\
GPUWHO_IGNORE_FILE names the rule file (/etc/gpuwho/ignore.conf), and GPUWHO_CONFIG the settings
(/etc/gpuwho/gpuwho.toml). GPUWHO_STATE_DIR is where history is kept (/var/lib/gpuwho), and GPUWHO_RUNTIME_DIR holds
what a reboot may clear (/run/gpuwho). GPUWHO_PROC_ROOT is the host's /proc, for use in a container.
GPUWHO_TOKEN and GPUWHO_DB_PASSWORD, or the files that GPUWHO_TOKEN_FILE and GPUWHO_DB_PASSWORD_FILE name, hold the
secrets of serve and of the database. NO_COLOR turns colour off. An empty variable counts as unset.""",
    "files": """\
/etc/gpuwho/gpuwho.toml lists every setting. The manual is in docs/ of the source, and in /usr/share/doc/gpuwho/docs
where the Debian package is installed. Begin with its cheatsheet.md.""",
    "see also": "nvidia-smi(1), fnmatch(3)",
}


def full_parser() -> ArgumentParser:
    with mock.patch.dict(sys.modules, {name: mock.MagicMock() for name in _NOT_THERE_YET}):
        from gpuwho.cli.parser import build_parser

        parser = build_parser()
    vars(parser)["_manpage"] = [{"heading": name, "content": text} for name, text in _MANUAL_SECTIONS.items()]
    return parser
