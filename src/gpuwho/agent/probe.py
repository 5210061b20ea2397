"""Asking the agent as the launcher would, for `doctor`."""

from gpuwho import _native
from gpuwho.agent.likeness import script_path
from gpuwho.agent.request import DECLINED

# systemd may have to start it first.
_PATIENCE_MS = 5000


def why_it_declines() -> str | None:
    """None: it answers. Raises FileNotFoundError for no agent, PermissionError for an untrusted one, or OSError."""
    reply = _native.ask_agent(script_path(), _PATIENCE_MS)
    return reply[1:].decode(errors="replace") if reply[:1] == DECLINED else None
