"""The process that `gpuwho run` leaves around a command."""
