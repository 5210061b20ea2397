"""Keeping a runner alive after its user has logged out, where systemd would end it."""

import os
import shlex

from gpuwho.procs.user_names import user_names
from gpuwho.queue.wrapper.scope import lingers, move_to_scope, output_of, own_placement

_ENCLOSURES = {"slurm": "this Slurm job", "jupyter": "this notebook server"}


def kills_at_logout(properties: str, user: str) -> bool:
    """As logind.conf(5) has it. `properties` is busctl's KillUserProcesses, KillOnlyUsers and KillExcludeUsers."""
    everyone, only, excluded = [shlex.split(line) for line in properties.splitlines()]
    if user in (excluded[2:] or ["root"]):
        return False
    return user in only[2:] if only[2:] else everyone[1] == "true"


def _session_ends_at_logout() -> bool:
    manager = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
    found = output_of("busctl", "get-property", *manager, "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    return found is not None and kills_at_logout(os.fsdecode(found), user_names({os.geteuid()})[os.geteuid()])


def outlive_logout(submission_id: str) -> str | None:
    """Moves this process out of the login's scope if it has to. Returns a warning if that is not enough."""
    if not (place := own_placement()):
        return None
    if place.access in _ENCLOSURES:
        return (
            f"job {submission_id} will be killed when {_ENCLOSURES[place.access]} ends; from a login shell it would not"
        )
    if place.access != "shell" or not (place.delegated or ("/session-" in place.path and _session_ends_at_logout())):
        return None
    threat = f"systemd will kill job {submission_id} when you log out"
    if not move_to_scope(f"{submission_id}-{os.getpid()}") and not place.delegated:
        return f"{threat}: ask the administrator to add you to KillExcludeUsers in logind.conf"
    if os.geteuid() and not lingers():
        return f"{threat}, unless you run `loginctl enable-linger` first"
    return None
