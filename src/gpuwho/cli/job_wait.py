"""`gpuwho wait --job`."""

import time

from gpuwho.cli.terminal import warn, warn_once, write
from gpuwho.errors import WaitTimeout
from gpuwho.live.runtime.job import NEVER
from gpuwho.queue.results.lookup import Lookup
from gpuwho.text import inert

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.02, 0.5


def wait_for_jobs(lookup: Lookup, names: list[str], timeout_s: float | None, addresses: list[tuple[str, str]]) -> int:
    targets, began, notices = list(map(lookup.find, names)), time.monotonic(), None
    if addresses:
        from gpuwho.queue.notices import Notices

        notices = Notices(addresses, ["end"], warn)
    for target in targets:
        while not target.is_done():
            if target.is_stranded():
                warn_once(f"job {target.id} has no process: it waits until its owner runs `gpuwho rerun --waiting`")
            if (waited_s := time.monotonic() - began) >= (timeout_s or NEVER):
                raise WaitTimeout(f"timed out after {timeout_s:g} s: {target.outcome()}")
            time.sleep(min(max(waited_s / 100, _SHORTEST_POLL_S), _LONGEST_POLL_S))
        if notices:
            notices.ended(target)
    try:
        write("".join(f"{inert(target.outcome())}\n" for target in targets))
    except BrokenPipeError:
        pass
    return int(any(target.failures() for target in targets))
