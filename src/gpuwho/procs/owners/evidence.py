"""Finding the owner of a process whose uid does not say: in a container, under a hub, or by the settings' rules."""

from gpuwho._native import ProcessFacts, fnmatch
from gpuwho.background import call_within
from gpuwho.procs.owners import Finding
from gpuwho.procs.owners.accounts import home_owner, person_named
from gpuwho.procs.owners.cgroups import JUPYTER_WORDS, Placement, is_container_id
from gpuwho.procs.owners.mounts import host_paths
from gpuwho.procs.owners.sources import Sources, is_ordinary, read_head
from gpuwho.procs.user_names import look_up
from gpuwho.units import is_digits

# Container engines remap everybody's containers into the range of one account, which is nobody in particular.
_SHARED_RANGES = ("root", "0", "dockremap", "containers", "lxd", "incus", "kubelet")
_HUB_ACCOUNTS = ("jupyter", "jupyterhub", "jovyan")
_DYNAMIC_UIDS = range(61184, 65520)  # systemd's DynamicUser=
_NO_HOMES = ("/dev/", "/proc/", "/run/", "/sys/", "/var/lib/docker/", "/var/lib/kubelet/")
_ENVIRONMENT_PATIENCE_S = 0.25
_NAME_LIMIT = 64

# Like a command line, an environment can block its reader for ever. Each stuck read costs a thread.
_stuck_environments: set[tuple[int, int]] = set()
_STUCK_LIMIT = 8


class OwnerSearch:
    def __init__(self, pid: int, facts: ProcessFacts, user: str, place: Placement, sources: Sources) -> None:
        self._pid, self._facts, self._user, self._place, self._sources = pid, facts, user, place, sources

    def find(self) -> Finding | None:
        """The first finding, certain ones before guesses. None: the process belongs to its own uid."""
        if finding := self._by_rule(guess=False) or self._by_subordinate_uid() or self._by_unit():
            return finding
        if not self._place.container:
            return None if is_ordinary(self._facts.uid) else self._by_rule(guess=True)
        if (uid := self._place.uid) is not None:
            return self._sources.name(uid), f"its cgroup belongs to uid {uid}", False
        return (
            self._by_ancestor()
            or self._by_rule(guess=True)
            or self._by_login()
            or self._by_hub_or_home()
            or ("unknown", "a container with no sign of its owner", False)
        )

    def _by_rule(self, guess: bool) -> Finding | None:
        for number, rule in enumerate(self._sources.settings.owner_rules, 1):
            if all(
                key == "owner" or any(fnmatch(pattern.encode(), value.encode()) for value in self._values(key, guess))
                for key, pattern in rule.items()
            ):
                return rule["owner"], f"rule {number} of the settings", guess
        return None

    def _values(self, key: str, guess: bool) -> list[str]:
        """What a rule's key is matched against. Values that a user can forge serve only for a guess."""
        place, container = self._place, self._place.container or ""
        if key == "cgroup" and (guess or not place.delegated):
            return [place.host_path, place.path if guess else place.path[: len(place.host_path) + 1]]
        if key == "container" and container and (guess or not place.delegated):
            return [container, container[:12]] if is_container_id(container) else [container]
        if key == "user" and (guess or not container):
            return [self._user]
        if key == "mount" and guess and container:
            return list(self._mounted())
        return [self._facts.command] if key == "command" and guess else []

    def _by_subordinate_uid(self) -> Finding | None:
        uid, place = self._facts.uid, self._place
        if self._user != str(uid):
            return None
        holders: list[str] = []
        for line in read_head(self._sources.settings.subuid_file).lstrip("\ufeff").splitlines():
            name, first, count, *_ = [*map(str.strip, line.split(":")), "", ""]
            if is_digits(first) and is_digits(count) and 0 <= uid - int(first) < int(count) and name[:1] not in "#":
                holders.append(name)
        people = [self._sources.name(int(n)) if is_digits(n) else n for n in holders if n not in _SHARED_RANGES]
        # A container run by root can take any uid, and LXD's range overlaps those of users.
        guess = bool(place.container) and place.uid is None
        if place.container and place.uid and not is_digits(slice_owner := self._sources.name(place.uid)):
            people = [name for name in people if name == slice_owner]
        if not people or (guess and len(holders) > 1):
            return None
        return people[0], f"uid {uid} is one of {people[0]}'s subordinate uids", guess

    def _person(self, *names: str) -> str | None:
        """The first of `names` that is a person's account."""
        return next(filter(None, look_up([(person_named, n) for n in names if n], self._sources.deadline)), None)

    def _by_unit(self) -> Finding | None:
        unit, uid, user = self._place.notebook_unit, self._facts.uid, self._user
        if not unit:
            return None
        name, on_host = unit.partition("-")[2].partition("-singleuser")[0], not self._place.container
        # TLJH and DynamicUser= name an account after the unit. TLJH cuts a long name and adds a hash.
        made_for_unit = user == unit or (len(unit) >= 26 and user[:-6] == unit[:26])
        if on_host and (user == name or made_for_unit or (uid in _DYNAMIC_UIDS and unit.endswith("-singleuser"))):
            owner: str | None = name
        elif on_host and is_ordinary(uid) and uid not in _DYNAMIC_UIDS and user not in _HUB_ACCOUNTS:
            return None
        else:
            word, _, rest = name.partition("-")
            owner = self._person(name, unit.partition("@")[2], rest if word in JUPYTER_WORDS else "")
            owner = owner or (self._person(unit) and name)
        return (owner, "the name of its JupyterHub unit", False) if owner else None

    def _by_ancestor(self) -> Finding | None:
        for pid, ancestor in self._sources.ancestors(self._facts):
            if is_ordinary(ancestor.uid) and not self._sources.placement(pid).container:
                return self._sources.name(ancestor.uid), f"its ancestor {pid} runs on the host as that user", False
        return None

    def _by_login(self) -> Finding | None:
        # An unset login uid can be set to anything, and a login inside a container sets it to a uid of the container's.
        sources = self._sources
        uid = sources.login_uid(self._pid)
        if not uid or not is_container_id(self._place.container or ""):
            return None
        for pid, _ in sources.ancestors(self._facts):
            if sources.placement(pid).container and sources.read(pid, "loginuid").strip() not in ("", str(uid)):
                return None
        return sources.name(uid), f"login uid {uid}", True

    def _mounted(self) -> dict[str, bool]:
        return host_paths(self._sources.read(self._pid, "mountinfo"), self._sources.read(1, "mountinfo"))

    def _by_home(self) -> Finding | None:
        paths = [path for path, chosen in self._mounted().items() if chosen and not path.startswith(_NO_HOMES)]
        queries = [(home_owner, path, self._sources.settings.home_parents) for path in sorted(paths)[:64]]
        owners = set(filter(None, look_up(queries, self._sources.deadline)))
        return (owners.pop(), "that user's home folder is mounted into it", True) if len(owners) == 1 else None

    def _by_hub_or_home(self) -> Finding | None:
        # A worker may have wiped its environment, so its ancestors' environments count too.
        for pid, facts in [(self._pid, self._facts), *self._sources.ancestors(self._facts)]:
            if name := (self._hub_user(pid, facts.start_ticks) or "")[:_NAME_LIMIT]:
                evidence = f"JUPYTERHUB_USER in the environment of {pid}"
                # A hub's name for a person need not be an account. The mounted home then gives the account.
                account = self._person(name)
                return (account, evidence, True) if account else self._by_home() or (name, evidence, True)
        return self._by_home()

    def _hub_user(self, pid: int, start_ticks: int) -> str | None:
        identity = pid, start_ticks
        if identity in _stuck_environments or len(_stuck_environments) >= _STUCK_LIMIT:
            return None

        def read_one_key() -> str:
            # The other variables may hold tokens, so they never leave this function.
            environment = "\0" + self._sources.read(pid, "environ")
            _stuck_environments.discard(identity)
            return environment.partition("\0JUPYTERHUB_USER=")[2].partition("\0")[0]

        _stuck_environments.add(identity)
        try:
            return call_within(_ENVIRONMENT_PATIENCE_S, read_one_key)
        except TimeoutError:
            return None
