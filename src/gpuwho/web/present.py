"""This machine's snapshot, for the web."""

from gpuwho.history import Line
from gpuwho.live.runtime import published
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.privacy import redactor

# Prometheus gives a scrape 10 s by default.
_DRIVER_PATIENCE_S = 5.0


def latest_snapshot(snapshotter: Snapshotter) -> Line:
    """The collector's comes first, because a GPU cannot be reset while a client has the driver open."""
    return published.read_snapshot() or snapshotter.snapshot(timeout_s=_DRIVER_PATIENCE_S).to_dict()


def present_snapshot(snapshotter: Snapshotter) -> Line:
    """With the keys of `gpuwho --json`, and only as much of each command as may be published."""
    document = {key: value for key, value in latest_snapshot(snapshotter).items() if key not in ("v", "expires")}
    return published.redacted(document, redactor(snapshotter.settings, snapshotter.proc_root))
