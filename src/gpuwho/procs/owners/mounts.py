"""Parses /proc/PID/mountinfo."""

# A container engine mounts these from its data folder, which may be in anyone's home.
_ENGINE_FILES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


def _clean(path: str) -> str:
    for character in " \t\n#\\":
        path = path.replace(f"\\{ord(character):03o}", character)
    return path.replace("//", "/").rstrip("/")


def folders_to(path: str) -> list[str]:
    """Each folder from the root, written "", down to `path`."""
    parts = path.split("/", 32)
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def _mounts(mountinfo: str) -> list[tuple[str, str, str, str, bool]]:
    """Each mount's device, file server, folder on that device or server, mount point, and whether it is writable."""
    mounts = []
    for row in [line.split(" ") for line in mountinfo.split("\n")]:
        if "-" in row[6:-2]:
            source = row[row.index("-", 6) + 2]
            # NFS always gives its root as /, and the folder in the source: SERVER:/FOLDER. CIFS has //SERVER/FOLDER.
            server, remote, folder = source[2:].partition("/") if source[:2] == "//" else source.partition(":/")
            root = _clean(f"/{folder}{row[3]}".replace("//", "/"))
            mounts.append((row[2], server if remote else "", root, _clean(row[4]), row[5].startswith("rw")))
    return mounts


def host_paths(container_mountinfo: str, host_mountinfo: str) -> dict[str, bool]:
    """A container's mounts by their paths on the host, each with whether it was chosen for the container to write to.

    A network folder that the host has not mounted, as after autofs has expired it, is given as SERVER:/FOLDER.
    """
    on_host: dict[tuple[str, str], list[str]] = {}
    for device, _, root, point, _ in _mounts(host_mountinfo):
        on_host.setdefault((device, root), []).append(point)
    mounts = set()
    for device, server, root, point, writable in _mounts(container_mountinfo):
        paths = [at + root[len(top) :] for top in folders_to(root) for at in on_host.get((device, top), [])[:16]]
        fallback = [f"{server}:{root}"] if server else [] if on_host else [root]
        mounts |= {(path, point, writable and point not in _ENGINE_FILES) for path in paths or fallback}
    # A recursive bind of /home brings along whichever homes are mounted below it.
    chosen = {
        path
        for path, point, writable in mounts
        if writable
        and not any((up, point.removesuffix(path[len(up) :]), True) in mounts for up in folders_to(path)[:-1])
    }
    return {path or "/": path in chosen for path, _, _ in mounts}


def hides_pids(mount_table: str, mount_points: tuple[str, ...]) -> bool:
    """Whether a line of `mountinfo` or `mounts` gives one of `mount_points` the hidepid option."""
    for line in mount_table.split("\n"):
        level = line.partition("hidepid=")[2].replace(",", " ").partition(" ")[0]
        if level not in ("", "0", "off") and not set(mount_points).isdisjoint(line.split(" ")):
            return True
    return False
