"""Parsed settings, kept beside the text they came from, because importing a TOML parser takes 19 ms."""

import marshal
import posix
import stat

from gpuwho import __version__, files, places

_SIZE_LIMIT = 4 << 20


def _paths() -> tuple[str, str]:
    own_dir = places.variable("XDG_RUNTIME_DIR") or places.variable("TMPDIR") or "/tmp"
    return f"{places.runtime_dir()}/settings.cache", f"{own_dir}/gpuwho-settings-{posix.geteuid()}.cache"


def read(text: str) -> dict[str, object] | None:
    """What `text` parsed to, if root or this user has parsed it before."""
    for path in _paths():
        try:
            entry = marshal.loads(files.read_trusted(path, _SIZE_LIMIT) or b"")
        except (ValueError, EOFError, TypeError):
            continue
        if isinstance(entry, dict) and entry.get("source") == (__version__, text):
            values: dict[str, object] = entry["values"]
            return values
    return None


def write(text: str, values: dict[str, object], settings_path: str) -> None:
    """Keep `values` in the first place that takes them. Having none costs only time."""
    content = marshal.dumps({"source": (__version__, text), "values": values})
    for path in _paths():
        try:
            # No more readable than the settings themselves.
            mode = 0o644 if posix.stat(settings_path).st_mode & stat.S_IROTH else 0o600
            files.replace(path, content, mode, draft=f"{path}.{posix.urandom(6).hex()}")
        except OSError:
            continue
        return
