"""Signals that ask a long-running command to stop."""

import signal


def stop_like_interrupt() -> None:
    """Make SIGTERM raise KeyboardInterrupt too, so that one path cleans up after both."""
    # SIGINT is set as well: a shell starts background jobs with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
