"""Where things are on disk. An empty variable counts as unset."""

import os


def settings_file() -> str:
    return os.environ.get("GPUWHO_CONFIG") or "/etc/gpuwho/gpuwho.toml"


def ignore_file() -> str:
    return os.environ.get("GPUWHO_IGNORE_FILE") or "/etc/gpuwho/ignore.conf"


def state_dir() -> str:
    return os.environ.get("GPUWHO_STATE_DIR") or "/var/lib/gpuwho"


def runtime_dir() -> str:
    return os.environ.get("GPUWHO_RUNTIME_DIR") or "/run/gpuwho"


def proc_root() -> str:
    return os.environ.get("GPUWHO_PROC_ROOT") or "/proc"
