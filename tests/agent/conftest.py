import time

import pytest

from tests.support.compiling import preload


@pytest.fixture(scope="session")
def still_clock_library(tmp_path_factory):
    return preload(tmp_path_factory.mktemp("clock"), "still_clock.c")


@pytest.fixture
def stop_the_clock(server, still_clock_library):
    """For the commands that are started from then on."""
    return lambda: server.variables.update(LD_PRELOAD=still_clock_library, STILL_CLOCK=str(int(time.time()) + 100))
