"""What /proc/PID/cgroup says of how a process came to run."""

from gpuwho.units import is_digits

_HEX = frozenset("0123456789abcdef")
# cgroup v1 has a line for each controller, and they can disagree: the most telling wins.
_RANKS = ("unknown", "service", "shell", "jupyter", "slurm", "container")
_NOT_USERS = ("lab", "notebook", "server", "hub", "singleuser")


class Placement:
    access = "unknown"
    path = ""
    job: str | None = None
    container: str | None = None
    uid: int | None = None
    """Whose slice or Slurm job it is in."""
    notebook_user: str | None = None
    delegated = False
    """Whether the path runs below user@UID.service, where the user does the naming."""


def _number_between(part: str, prefix: str, suffix: str = "") -> int | None:
    digits = part[len(prefix) : len(part) - len(suffix)]
    return int(digits) if part.startswith(prefix) and part.endswith(suffix) and is_digits(digits) else None


def _container_id(part: str) -> str | None:
    if len(part) >= 64:
        for word in part.replace(".", "-").replace(":", "-").replace("_", "-").split("-"):
            if len(word) == 64 and _HEX.issuperset(word):
                return word
    return None


def _unescape_unit(name: str) -> str:
    first, *escaped = name.split("\\x")
    try:
        return (first.encode() + b"".join([bytes.fromhex(p[:2]) + p[2:].encode() for p in escaped])).decode()
    except ValueError:
        return name


def _read_slurm(parts: list[str], place: Placement) -> None:
    place.access = "slurm"
    for part in parts:
        if (uid := _number_between(part, "uid_")) is not None:
            place.uid = uid
        elif (job := _number_between(part, "job_")) is not None:
            place.job = str(job)
            return
        elif len(part) == 14 and part[0] == "s" and part.isalnum() and part[1:] == part[1:].upper():
            place.job = part  # Slurm 26.05 names the folder by the job's unique id
            return


def _read_system_parts(parts: list[str], place: Placement) -> None:
    for position, part in enumerate(parts):
        is_slurm_root = position == 0 and (part == "slurm" or part.startswith("slurm_"))
        if is_slurm_root or part == "slurmd.service" or ("slurmstepd" in part and part.endswith(".scope")):
            _read_slurm(parts[position + 1 :], place)
            return
        uid = _number_between(part, "user-", ".slice")
        if uid is not None or (uid := _number_between(part, "user@", ".service")) is not None:
            place.access, place.uid = "shell", uid
        elif part.startswith("jupyter") and part.endswith(".service"):
            place.access = "jupyter"
            name = part.removesuffix(".service").removesuffix("-singleuser").removeprefix("jupyter-")
            if part.startswith("jupyter-") and name and name not in _NOT_USERS:
                place.notebook_user = _unescape_unit(name)
            return
        elif part.endswith(".service") and place.access == "unknown":
            place.access = "shell" if part in ("ssh.service", "sshd.service") else "service"


def _parse_path(path: str) -> Placement:
    place = Placement()
    place.path = path
    parts = [part for part in path.removesuffix(" (deleted)").split("/") if part not in ("", "..")]
    system_parts = parts
    for position, part in enumerate(parts):
        if _number_between(part, "user@", ".service") is not None:
            system_parts, place.delegated = parts[: position + 1], True
            break
    # The outermost id, because a container that runs systemd names the cgroups below its own.
    for position, part in enumerate(parts):
        if container := _container_id(part):
            place.container, system_parts = container, system_parts[:position]
            break
    _read_system_parts(system_parts, place)
    if place.container:
        place.access = "container"
    return place


def parse_cgroups(text: str) -> Placement:
    paths = {line.split(":", 2)[2]: None for line in text.split("\n") if line.count(":") >= 2}
    places = [_parse_path(path) for path in paths if path != "/"]
    return max(places, key=lambda place: (_RANKS.index(place.access), place.job is not None), default=Placement())
