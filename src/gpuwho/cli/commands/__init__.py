"""One module for each command.

The module's docstring is the command's help: a summary line, then perhaps an epilog. Its class `Options` declares the
flags, if it has any of its own. `main(options)` returns the exit code; None means 0, as for `sys.exit`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# Each command's module, in the order of `gpuwho --help`. The snapshot is the command without a name.
_MODULES = """
    top wait prompt history.collect history.report history.events history.job history.reassign history.prune
    setup agent queue.run queue.submit queue.turn queue.status queue.logs queue.rerun queue.stats queue.cancel
    queue.park queue.unpark
    queue.pause queue.resume queue.drain queue.undrain
    web.board web.serve web.metrics alerts.idle alerts.alert history.push doctor demo
"""
COMMANDS = {module.rpartition(".")[2]: module for module in _MODULES.split()}


def load(command: str) -> "ModuleType":
    name = f"{__name__}.{COMMANDS.get(command, command)}"
    return sys.modules.get(name) or __import__(name, fromlist=["main"])


def summary(command: str) -> str:
    """The first line of the command's docstring, read as text: importing every command would take 130 ms."""
    with open(f"{__path__[0]}/{COMMANDS[command].replace('.', '/')}.py", encoding="utf-8") as source:
        return source.readline().strip('"\n')
