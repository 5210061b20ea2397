"""A test's server leaves no process behind, and ends none of another's."""

import contextlib
import subprocess

from tests.support.server import Server


def test_closing_ends_an_orphan_in_a_session_of_its_own(server, tmp_path):
    """As a parker is."""
    with contextlib.closing(Server(tmp_path)) as neighbour:
        bystander = neighbour.job()
        starter = server.spawn("setsid", "--fork", "sh", "-c", "echo $$; sleep 20; :", stdout=subprocess.PIPE)
        orphan = int(starter.stdout.readline())
        assert orphan in server.processes()
        server.close()
        assert (server.processes(), bystander.poll()) == ([], None)
