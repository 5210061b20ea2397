"""Parsed settings, kept beside the text they came from, because importing a TOML parser takes 19 ms."""

import marshal
import os
import stat

from gpuwho import __version__, places

_SIZE_LIMIT = 4 << 20


def _paths() -> tuple[str, str]:
    own_dir = os.environ.get("XDG_RUNTIME_DIR") or os.environ.get("TMPDIR") or "/tmp"
    return f"{places.runtime_dir()}/settings.cache", f"{own_dir}/gpuwho-settings-{os.geteuid()}.cache"


def _read_trusted(path: str) -> object:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        trusted = status.st_uid in (0, os.geteuid()) and status.st_nlink == 1 and not status.st_mode & 0o022
        if not trusted or not stat.S_ISREG(status.st_mode):
            return None
        return marshal.loads(os.read(descriptor, min(status.st_size, _SIZE_LIMIT)))
    finally:
        os.close(descriptor)


def read(text: str) -> dict[str, object] | None:
    """What `text` parsed to, if root or this user has parsed it before."""
    for path in _paths():
        try:
            entry = _read_trusted(path)
        except (OSError, ValueError, EOFError, TypeError):
            continue
        if isinstance(entry, dict) and entry.get("source") == (__version__, text):
            values: dict[str, object] = entry["values"]
            return values
    return None


def write(text: str, values: dict[str, object], settings_path: str) -> None:
    """Keep `values` in the first place that takes them. Having none costs only time."""
    content = marshal.dumps({"source": (__version__, text), "values": values})
    for path in _paths():
        draft = f"{path}.{os.urandom(6).hex()}"
        try:
            # No more readable than the settings themselves.
            mode = 0o644 if os.stat(settings_path).st_mode & stat.S_IROTH else 0o600
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(content)
                os.fchmod(file.fileno(), mode)
            os.replace(draft, path)
        except OSError:
            if os.path.lexists(draft):
                os.unlink(draft)
        else:
            return
