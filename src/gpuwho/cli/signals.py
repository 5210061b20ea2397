"""Signals that ask a long-running command to stop."""

import signal


def stop_like_interrupt() -> None:
    """Make the other requests to stop raise KeyboardInterrupt too, so that one path cleans up after all."""
    # SIGINT is set as well: a shell starts background jobs with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
