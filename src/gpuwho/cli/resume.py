"""`gpuwho resume`."""

from gpuwho.cli.pause import main

__all__ = ["main"]
