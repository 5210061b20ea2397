import os
import time

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to run processes as other users")


def eventually(probe, timeout_s=30):
    """The first true value of `probe`."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.005)
    return value
