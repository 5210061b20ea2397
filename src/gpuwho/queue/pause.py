"""The files that pause and resume the queue."""

from gpuwho.live.runtime.shared_folders import QUEUE

PAUSE_PREFIX = "pause-"
_PAUSED, _RESUMED = b"paused\n", b"resumed\n"


def read_pause(runtime_dir: str, names: list[str], group: str | None) -> tuple[int, float] | None:
    """Who paused the queue, and when. The newest file of an authorised user decides."""
    from gpuwho.live.runtime.orders import read_orders  # `status` seldom needs it

    orders = read_orders(f"{runtime_dir}/{QUEUE}", names, group)
    return (orders[-1].uid, orders[-1].moment_ns / 1e9) if orders and orders[-1].content == _PAUSED else None


def write_pause(runtime_dir: str, paused: bool, group: str | None, now_ns: int) -> None:
    from gpuwho.live.runtime.orders import write_order

    content = _PAUSED if paused else _RESUMED
    write_order(f"{runtime_dir}/{QUEUE}", PAUSE_PREFIX, content, group, now_ns, "pause and resume the queue")
