"""Each user's recent card-hours, which the collector publishes for the queue's order."""

import posix

from gpuwho import files, kvlines

NAME = "recent-use"
_SIZE_LIMIT = 1 << 20


def publish_recent_use(runtime_dir: str, hours: dict[int, float]) -> None:
    """`hours` is by uid."""
    lines = [kvlines.encode({"v": 1, "uid": uid, "hours": float(amount)}) for uid, amount in hours.items()]
    files.replace(f"{runtime_dir}/{NAME}", b"".join(lines))


def read_recent_use(runtime_dir: str) -> dict[int, float]:
    """Empty without a collector."""
    try:
        content = files.read_trusted(f"{runtime_dir}/{NAME}", _SIZE_LIMIT, posix.stat(runtime_dir).st_uid)
        return {int(line["uid"]): kvlines.number(line["hours"]) for line in kvlines.decode(content or b"")}
    except (OSError, KeyError, ValueError):
        return {}
