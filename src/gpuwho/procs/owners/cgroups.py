"""Parses /proc/PID/cgroup: the session, Slurm job, notebook unit or container that a process is in."""

from gpuwho.units import is_digits

_HEX = frozenset("0123456789abcdef")
# cgroup v1 has a line for each controller, and they can disagree: the later in this list wins.
_RANKS = ("unknown", "service", "shell", "jupyter", "slurm", "container")
JUPYTER_WORDS = ("lab", "notebook", "server", "hub", "singleuser")


class Placement:
    access = "unknown"
    path = host_path = ""
    """The cgroup, and the start of it that the host named: without what a container named below its own."""
    job: str | None = None
    container: str | None = None
    uid: int | None = None
    """The user whose slice or Slurm job the process is in."""
    notebook_unit = ""
    delegated = False
    """Whether the path runs below user@UID.service, where the user does the naming."""


def _number_between(part: str, prefix: str, suffix: str = "") -> int | None:
    digits = part[len(prefix) : len(part) - len(suffix)]
    return int(digits) if part.startswith(prefix) and part.endswith(suffix) and is_digits(digits) else None


def is_container_id(text: str) -> bool:
    return len(text) == 64 and _HEX.issuperset(text)


def _container(parent: str, part: str, child: str) -> str | None:
    """The id or name of the container whose cgroup is `part`. The monitors of LXC and nspawn run on the host."""
    if part.startswith("lxc.payload.") or parent in ("lxc", "lxc.payload"):
        return part.removeprefix("lxc.payload.")
    if len(part) >= 64:
        for word in filter(is_container_id, part.replace(".", "-").replace(":", "-").replace("_", "-").split("-")):
            return word
    name, _, kind = part.rpartition(".")
    is_machine = kind == "scope" and parent.startswith("machine") and parent.endswith(".slice")
    is_nspawn = part.startswith("systemd-nspawn@") or (child == "payload" and kind in ("scope", "service"))
    if not (is_machine or is_nspawn or kind == "libvirt-lxc") or child == "supervisor":
        return None
    name = _unescape_unit(name.removeprefix("machine-").rpartition("@")[2])
    driver, _, numbered = name.partition("-")  # libvirt's names are DRIVER-NUMBER-NAME, once DRIVER-NAME
    if driver == "lxc":
        return numbered.partition("-")[2] if is_digits(numbered.partition("-")[0]) else numbered
    return None if driver == "qemu" else name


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


def _read_host_parts(parts: list[str], place: Placement) -> None:
    for position, part in enumerate(parts):
        is_slurm_root = position == 0 and (part == "slurm" or part.startswith("slurm_"))
        if is_slurm_root or part == "slurmd.service" or ("slurmstepd" in part and part.endswith(".scope")):
            _read_slurm(parts[position + 1 :], place)
            return
        uid = _number_between(part, "user-", ".slice")
        if uid is not None or (uid := _number_between(part, "user@", ".service")) is not None:
            place.access, place.uid, place.delegated = "shell", uid, part.endswith(".service")
            if place.delegated:
                return
        elif part.startswith("jupyter") and part.endswith(".service"):
            place.access = "jupyter"
            unit = _unescape_unit(part.removesuffix(".service"))
            unit = unit.replace("@", "-", 1) if "@" in unit.partition("-")[0] else unit  # jupyter@NAME
            place.notebook_unit = "" if unit.partition("-")[2] in ("", *JUPYTER_WORDS) else unit
            return
        elif part.endswith(".service") and place.access == "unknown":
            place.access = "shell" if part in ("ssh.service", "sshd.service") else "service"


def _parse_path(path: str) -> Placement:
    place = Placement()
    place.path = place.host_path = path
    parts = [part for part in path.removesuffix(" (deleted)").split("/") if part not in ("", "..")]
    # The outermost container, because a container names the cgroups below its own.
    for position, neighbours in enumerate(zip(["", *parts], parts, [*parts[1:], ""], strict=False)):
        if container := _container(*neighbours):
            place.container, place.host_path = container, "/".join(["", *parts[: position + 1]])
            del parts[position:]
            break
    _read_host_parts(parts, place)
    if place.container:
        place.access = "container"
    return place


def parse_cgroups(text: str) -> Placement:
    paths = {line.split(":", 2)[2]: None for line in text.split("\n") if line.count(":") >= 2}
    places = [_parse_path(path) for path in paths if path != "/"]
    return max(places, key=lambda p: (_RANKS.index(p.access), bool(p.job), p.uid is not None), default=Placement())
