"""Finding the owner of a process whose uid does not say: in a container, under a hub, or by the settings' rules."""

from __future__ import annotations

from gpuwho._native import fnmatch
from gpuwho.background import call_within
from gpuwho.procs.owners.mounts import host_paths
from gpuwho.procs.owners.sources import is_ordinary, read_head
from gpuwho.units import is_digits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuwho._native import ProcessFacts
    from gpuwho.procs.owners import Finding
    from gpuwho.procs.owners.cgroups import Placement
    from gpuwho.procs.owners.sources import Sources

# Container engines remap everybody's containers into the range of one account, which is nobody in particular.
_SHARED_RANGES = ("root", "0", "dockremap", "containers", "lxd", "kubelet")
_ENVIRONMENT_PATIENCE_S = 0.25
_NAME_LIMIT = 64

# Like a command line, an environment can block its reader for ever. Each stuck read costs a thread.
_stuck_environments: set[tuple[int, int]] = set()
_STUCK_LIMIT = 8


class Inquiry:
    def __init__(self, pid: int, facts: ProcessFacts, user: str, place: Placement, sources: Sources) -> None:
        self._pid, self._facts, self._user, self._place, self._sources = pid, facts, user, place, sources

    def conclude(self) -> Finding | None:
        """The first finding, certain ones before guesses. None: it is simply its user's."""
        if finding := self._by_rule(forgeable=False) or self._by_subordinate_uid() or self._by_cgroup():
            return finding
        if not self._place.container:
            return None if is_ordinary(self._facts.uid) else self._by_rule(forgeable=True)
        return (
            self._by_ancestor()
            or self._by_rule(forgeable=True)
            or self._by_login()
            or self._by_home()
            or self._by_environment()
            or ("unknown", "a container with no sign of its owner", False)
        )

    def _by_rule(self, forgeable: bool) -> Finding | None:
        for number, rule in enumerate(self._sources.settings.owner_rules, 1):
            patterns = {key: pattern for key, pattern in rule.items() if key != "owner"}
            if any(map(self._can_forge, patterns)) == forgeable and all(
                any(fnmatch(pattern.encode(), value.encode()) for value in self._values(key))
                for key, pattern in patterns.items()
            ):
                return rule["owner"], f"rule {number} of the settings", forgeable
        return None

    def _can_forge(self, key: str) -> bool:
        if key == "user":
            return bool(self._place.container)
        return self._place.delegated if key in ("cgroup", "container") else True

    def _values(self, key: str) -> list[str]:
        container = self._place.container
        if key == "container":
            return [container, container[:12]] if container else []
        if key == "mount":
            return list(self._mounted()) if container else []
        return [{"user": self._user, "cgroup": self._place.path, "command": self._facts.command}[key]]

    def _by_subordinate_uid(self) -> Finding | None:
        uid = self._facts.uid
        if self._user != str(uid):
            return None
        for line in read_head(self._sources.settings.subuid_file).lstrip("\ufeff").splitlines():
            name, first, count, *_ = [*map(str.strip, line.split(":")), "", ""]
            in_range = is_digits(first) and is_digits(count) and 0 <= uid - int(first) < int(count)
            if in_range and name and name[0] != "#" and name not in _SHARED_RANGES:
                owner = self._sources.name(int(name)) if is_digits(name) else name
                # A container run by root can take any uid, unless its cgroup bears this out.
                guess = bool(self._place.container) and self._place.uid is None
                return owner, f"uid {uid} is one of {owner}'s subordinate uids", guess
        return None

    def _by_cgroup(self) -> Finding | None:
        place = self._place
        if place.notebook_user:
            return place.notebook_user, "the name of its JupyterHub unit", False
        if place.container and place.uid is not None:
            return self._sources.name(place.uid), f"its cgroup belongs to uid {place.uid}", False
        return None

    def _by_ancestor(self) -> Finding | None:
        for pid, ancestor in self._sources.ancestors(self._facts):
            if is_ordinary(ancestor.uid) and not self._sources.placement(pid).container:
                return self._sources.name(ancestor.uid), f"its ancestor {pid} runs on the host as that user", False
        return None

    def _by_login(self) -> Finding | None:
        # A process whose login uid is unset, as under Docker, may set it to anything.
        uid = self._sources.login_uid(self._pid)
        return (self._sources.name(uid), f"login uid {uid}", True) if uid else None

    def _mounted(self) -> set[str]:
        return host_paths(self._sources.read(self._pid, "mountinfo"), self._sources.read(1, "mountinfo"))

    def _by_home(self) -> Finding | None:
        parents = [f"{parent.rstrip('/')}/" for parent in self._sources.settings.home_parents]
        homes = {
            parent + path[len(parent) :].partition("/")[0]
            for path in self._mounted()
            for parent in parents
            if path.startswith(parent)
        }
        if len(homes) != 1:
            return None
        home = homes.pop()
        return home.rpartition("/")[2][:_NAME_LIMIT], "that user's home folder is mounted into it", True

    def _by_environment(self) -> Finding | None:
        # A worker may have wiped its environment, so its ancestors' count too.
        for pid, facts in [(self._pid, self._facts), *self._sources.ancestors(self._facts)]:
            if name := self._hub_user(pid, facts.start_ticks):
                return name[:_NAME_LIMIT], f"JUPYTERHUB_USER in the environment of {pid}", True
        return None

    def _hub_user(self, pid: int, start_ticks: int) -> str | None:
        identity = pid, start_ticks
        if identity in _stuck_environments or len(_stuck_environments) >= _STUCK_LIMIT:
            return None

        def read_one_key() -> str:
            # The rest may hold tokens, and goes no further than here.
            environment = "\0" + self._sources.read(pid, "environ")
            _stuck_environments.discard(identity)
            return environment.partition("\0JUPYTERHUB_USER=")[2].partition("\0")[0]

        _stuck_environments.add(identity)
        try:
            return call_within(_ENVIRONMENT_PATIENCE_S, read_one_key)
        except TimeoutError:
            return None
