"""The commands that need the `web` extra."""
