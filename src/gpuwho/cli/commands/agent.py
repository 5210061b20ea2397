"""Keep the driver open, to answer the snapshot and status sooner.

It answers only you. The package runs one for everyone, whenever it is needed.
"""

import contextlib
import gc

from gpuwho.agent.likeness import Likeness, Outdated, script_path
from gpuwho.agent.listener import listening
from gpuwho.agent.server import Server
from gpuwho.cli.options import GlobalOptions, flag
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import warn
from gpuwho.errors import GpuwhoError, InputError


class Options(GlobalOptions):
    idle: float = flag("--idle", "exit after this long without callers (default: 60; 0: never)", 60.0, type="seconds")


def main(options: Options) -> None:
    # It loads the commands that the agent answers for.
    from gpuwho.cli.answers import Answers

    if options.ignore or options.ignore_file or options.min_mem or options.no_ignore or options.given_state_dir:
        raise InputError("the agent takes no rules or places as flags: it must see what its callers see")
    if not script_path().endswith(b"/gpuwho-python"):
        raise InputError("the agent must be started by the `gpuwho` command")
    stop_like_interrupt()
    with contextlib.suppress(KeyboardInterrupt), listening() as listener:
        # Under systemd an agent that exited on trouble would be started again by each caller.
        with contextlib.suppress(GpuwhoError, OSError):
            options.snapshotter(quiet=True).snapshot()
        server = Server(listener, Answers(Likeness(listener.is_shared)).answer)
        gc.freeze()
        listener.announce_ready()
        warn(f"the agent is listening on {listener.path}")
        try:
            server.run(options.idle or float("inf"))
        except Outdated as change:
            warn(f"the agent exits, because its {change} has changed")
