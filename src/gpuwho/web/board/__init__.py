"""The board: one self-contained page. Needs the `web` extra."""
