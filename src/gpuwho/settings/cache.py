"""A cache of the parsed settings, keyed by their text, because importing a TOML parser takes 19 ms."""

import marshal
import posix
import stat

from gpuwho import __version__, files, places

_SIZE_LIMIT = 4 << 20


def _paths() -> tuple[str, str]:
    own_dir = places.variable("XDG_RUNTIME_DIR") or places.variable("TMPDIR") or "/tmp"
    return f"{places.runtime_dir()}/settings.cache", f"{own_dir}/gpuwho-settings-{posix.geteuid()}.cache"


def _find(key: str, wanted: str) -> dict[str, object] | None:
    for path in _paths():
        try:
            entry = marshal.loads(files.read_trusted(path, _SIZE_LIMIT) or b"")
        except (ValueError, EOFError, TypeError):
            continue
        if isinstance(entry, dict) and entry.get(key) == (__version__, wanted):
            values: dict[str, object] = entry["values"]
            return values
    return None


def read(text: str) -> dict[str, object] | None:
    """The values of the settings `text`, if root or this user has cached them."""
    return _find("source", text)


def read_last_sound(settings_path: str) -> dict[str, object]:
    """What that file held before it gained a mistake, which is what the queue's waiters still go by."""
    return _find("path", settings_path) or {}


def write(text: str, values: dict[str, object], settings_path: str) -> None:
    """Cache `values` in the first writable place. With none, the next command parses the settings again."""
    content = marshal.dumps({"source": (__version__, text), "path": (__version__, settings_path), "values": values})
    for path in _paths():
        try:
            # The settings can hold a password, so the cache is world-readable only if they are.
            mode = 0o644 if posix.stat(settings_path).st_mode & stat.S_IROTH else 0o600
            files.replace(path, content, mode, draft=f"{path}.{posix.urandom(6).hex()}")
        except OSError:
            continue
        return
