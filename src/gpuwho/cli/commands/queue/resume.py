"""End a pause."""

from gpuwho.cli.commands.queue.pause import main

__all__ = ["main"]
