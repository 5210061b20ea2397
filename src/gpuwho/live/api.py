"""The public functions: they check their arguments, and apply the same rules and settings as the command line."""

from collections.abc import Iterable

from gpuwho._native import forget_asked_ahead
from gpuwho.devices import ask_ahead
from gpuwho.errors import InputError
from gpuwho.live.ignore_rules import load_rules
from gpuwho.live.model import Gpu, Snapshot
from gpuwho.live.snapshot import Snapshotter
from gpuwho.settings import load_settings
from gpuwho.units import parse_gpus, parse_profile, parse_size


def size_in_bytes(name: str, size: int | str | None) -> int | None:
    """Bytes, from an API argument that is bytes already or text such as `4G`."""
    if isinstance(size, str):
        return parse_size(size)
    if size is not None and not (isinstance(size, (int, float)) and size >= 0):
        raise InputError(f"{name} must be a number of bytes or a size such as '4G', not {size!r}")
    return size


def check_seconds(name: str, seconds: object) -> None:
    if not (isinstance(seconds, (int, float)) and (0 < seconds < 1e18 or seconds == float("inf"))):
        raise InputError(f"{name} must be a positive number of seconds, not {seconds!r}")


def gpu_names(gpus: int | str | Iterable[int | str] | None) -> list[int | str] | None:
    if gpus is None:
        return None
    given = list(gpus) if isinstance(gpus, Iterable) and not isinstance(gpus, (str, bytes)) else [gpus]
    if not given or any(
        type(each) is bool or not (isinstance(each, str) or hasattr(each, "__index__")) for each in given
    ):
        raise InputError(f"gpus must be an index or a UUID, several, or None, not {gpus!r}")
    return [name for each in given for name in (parse_gpus(each) if isinstance(each, str) else [int(each)])]


def profile_name(profile: object) -> str:
    if profile is not None and not isinstance(profile, str):
        raise InputError(f"profile must be text such as '3g.40gb', not {profile!r:.80}")
    return "" if profile is None else parse_profile(profile)


def warn(message: str) -> None:
    import warnings

    warnings.warn(f"gpuwho: {message}", RuntimeWarning, stacklevel=2)


def _snapshotter(
    ignore: Iterable[str], min_mem: int | str | None, no_ignore: bool, details: bool = False
) -> Snapshotter:
    ask_ahead(details)
    extra = list(ignore) if isinstance(ignore, (tuple, Iterable)) and not isinstance(ignore, str) else [ignore]
    if extra and not all(isinstance(rule, str) for rule in extra):
        raise InputError(f"ignore must be a rule or several, as text, not {ignore!r}")
    rules = load_rules(extra, None, size_in_bytes("min_mem", min_mem), no_ignore, warn)
    snapshotter = Snapshotter(rules, load_settings())
    return snapshotter.with_details() if details else snapshotter


def snapshot(
    gpus: int | str | Iterable[int | str] | None = None,
    *,
    ignore: Iterable[str] = (),
    min_mem: int | str | None = None,
    no_ignore: bool = False,
    timeout: float | None = None,
    details: bool = False,
) -> Snapshot:
    """Who is on the GPUs now, asked of the driver afresh.

    `gpus` picks cards by index or UUID: one, several, or text such as "0,1". `ignore` adds to the rule file's
    rules, `min_mem` (bytes, or text such as "100M") hides smaller processes, and `no_ignore` cancels all three.
    `timeout` is the driver's deadline, in seconds. `details` adds what `gpuwho -l` does, which takes milliseconds.
    Raises DriverError or InputError.
    """
    if timeout is not None:
        check_seconds("timeout", timeout)
    names = gpu_names(gpus)
    try:
        return _snapshotter(ignore, min_mem, no_ignore, details).snapshot(names, timeout)
    finally:
        forget_asked_ahead()


def wait(
    gpus: int | str | Iterable[int | str] | None = None,
    *,
    any: bool = False,  # noqa: A002
    mem_free: int | str | None = None,
    profile: str | None = None,
    timeout: float | None = None,
    interval: float = 1.0,
    ignore: Iterable[str] = (),
    min_mem: int | str | None = None,
    no_ignore: bool = False,
) -> list[Gpu]:
    """Block until all of `gpus` are free, or one of them with `any`, and return the free ones.

    A partitioned card stands for its slices, and `profile` keeps to slices of one kind.
    `mem_free` (bytes, or text such as "20G") is a further condition. After `timeout` seconds it raises
    WaitTimeout; None or 0 waits for ever, as `--timeout 0` does. `interval` is the seconds between looks for
    changes that no exit announces. The other arguments are those of `snapshot`.
    """
    from gpuwho.live.wait import Wish, wait_until_free

    if timeout:
        check_seconds("timeout", timeout)
    check_seconds("interval", interval)
    wish = Wish(gpu_names(gpus), any, size_in_bytes("mem_free", mem_free), profile_name(profile))
    try:
        return wait_until_free(_snapshotter(ignore, min_mem, no_ignore), wish, interval, timeout)
    finally:
        forget_asked_ahead()
