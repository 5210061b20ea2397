"""`gpuwho demo`: another command, run against a simulated server."""

from gpuwho.cli import dispatch, parse
from gpuwho.cli.options import Options
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import warn
from gpuwho.demo.server import SimulatedServer
from gpuwho.errors import InputError


def main(options: Options) -> int:
    inner = parse(options.words or [])
    if inner.command == "demo":
        raise InputError("demo takes another command, such as `gpuwho demo wait --any`")
    if inner.state_dir:
        raise InputError("the demo touches no real state, so it takes no --state-dir")
    inner.simulated = True
    stop_like_interrupt()
    warn("demo: this server, its GPUs and its users are simulated")
    with SimulatedServer():
        return dispatch(inner)
