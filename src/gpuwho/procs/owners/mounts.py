"""Reading /proc/PID/mountinfo."""


def _unescape(path: str) -> str:
    for escape, character in (("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")):
        path = path.replace(escape, character)
    return path


def _mounts(mountinfo: str) -> list[tuple[str, str, str]]:
    """Each mount's device, the folder of that device that it shows, and where it shows it."""
    rows = [line.split(" ", 5) for line in mountinfo.split("\n")]
    return [(row[2], _unescape(row[3]).rstrip("/"), _unescape(row[4]).rstrip("/")) for row in rows if len(row) == 6]


def host_paths(container_mountinfo: str, host_mountinfo: str) -> set[str]:
    """What a container has mounted, by the host's names for it."""
    on_host: dict[str, list[tuple[str, str]]] = {}
    for device, root, mount_point in _mounts(host_mountinfo):
        on_host.setdefault(device, []).append((root, mount_point))
    return {
        mount_point + root[len(host_root) :] or "/"
        for device, root, _ in _mounts(container_mountinfo)
        for host_root, mount_point in on_host.get(device, [("", "")])[:16]
        if f"{root}/".startswith(f"{host_root}/")
    }


def hides_pids(mount_table: str, mount_points: tuple[str, ...]) -> bool:
    """Whether a line of `mountinfo` or `mounts` gives one of these the hidepid option."""
    for line in mount_table.split("\n"):
        level = line.partition("hidepid=")[2].replace(",", " ").partition(" ")[0]
        if level not in ("", "0", "off") and not set(mount_points).isdisjoint(line.split(" ")):
            return True
    return False
