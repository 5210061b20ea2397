"""Signals that ask a long-running command to stop."""

import signal


def stop_like_interrupt() -> None:
    """Makes SIGTERM, SIGHUP and SIGQUIT raise KeyboardInterrupt, so that one handler cleans up for all."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        # An ignored SIGHUP or SIGQUIT stays so, for nohup. Not SIGINT, which a shell ignores in every background job.
        if number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
