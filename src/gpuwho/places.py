"""The paths of gpuwho's files and folders, and the environment variables that override them."""

import posix
import sys


def variable(name: str) -> str | None:
    """An environment variable; an empty one counts as unset. `os.environ` writes through to `posix.environ`."""
    value = posix.environ.get(name.encode())
    return value.decode(sys.getfilesystemencoding(), "surrogateescape") if value else None


def encoded(path: str) -> bytes:
    return path.encode(sys.getfilesystemencoding(), "surrogateescape")


def settings_file() -> str:
    return variable("GPUWHO_CONFIG") or "/etc/gpuwho/gpuwho.toml"


def ignore_file() -> str:
    return variable("GPUWHO_IGNORE_FILE") or "/etc/gpuwho/ignore.conf"


def state_dir() -> str:
    return variable("GPUWHO_STATE_DIR") or "/var/lib/gpuwho"


def runtime_dir() -> str:
    return variable("GPUWHO_RUNTIME_DIR") or "/run/gpuwho"


def proc_root() -> str:
    return variable("GPUWHO_PROC_ROOT") or "/proc"
