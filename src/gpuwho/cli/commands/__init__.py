"""One module for each command.

The module's docstring is the command's help: a summary line, then perhaps an epilog. Its class `Options` declares the
flags, if it has any of its own. `main(options)` returns the exit code; None means 0, as for `sys.exit`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# Each command's module, by who needs it, in the order of `gpuwho --help`. The snapshot is the command without a name.
AUDIENCES = {
    "anyone at a shell": "top wait alerts.idle history.job history.report history.events prompt demo",
    "those who queue jobs": """
        queue.run queue.submit queue.status queue.logs queue.cancel queue.rerun queue.turn queue.stats
        queue.park queue.unpark
    """,
    "the administrator": """
        doctor setup history.collect agent queue.pause queue.resume queue.drain queue.undrain alerts.alert web.metrics
        history.prune
    """,
    "whoever does the accounts": "web.board web.serve history.reassign history.push",
}
COMMANDS = {module.rpartition(".")[2]: module for modules in AUDIENCES.values() for module in modules.split()}


def load(command: str) -> "ModuleType":
    name = f"{__name__}.{COMMANDS.get(command, command)}"
    return sys.modules.get(name) or __import__(name, fromlist=["main"])


def summary(command: str) -> str:
    """The first line of the command's docstring, read as text: importing every command would take 130 ms."""
    with open(f"{__path__[0]}/{COMMANDS[command].replace('.', '/')}.py", encoding="utf-8") as source:
        return source.readline().strip('"\n')
