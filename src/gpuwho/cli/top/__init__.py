"""`gpuwho top`. A `feed` updates `servers`, keys change the `view`, `frame` draws both, and `screen` runs curses."""
