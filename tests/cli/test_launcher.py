import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.conditions import eventually
from tests.support.server import GPUWHO, finish, holds, process_state


def hung_launch(server):
    server.play("gpu", "fault call=init hang=1", traced=True)
    command = server.start("--json")
    eventually(lambda: server.calls("init"))
    return command, int(Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text())


def test_a_plain_snapshot_asks_the_driver_once(server):
    server.play("gpu", holds(server.job()), traced=True)
    assert server.gpus()[0]["state"] == "busy"
    assert (server.calls("init"), server.calls("compute")) == (1, 1)


def test_a_child_that_hangs_does_not_outlive_the_command(server):
    command, child = hung_launch(server)
    command.kill()
    eventually(lambda: not Path(f"/proc/{child}").exists() or process_state(child) == "Z")


def test_if_the_child_dies_the_extension_asks_for_itself(server):
    command, child = hung_launch(server)
    os.kill(child, signal.SIGKILL)
    server.play("gpu util=41")
    assert '"util":41' in finish(command).stdout


def test_a_package_that_is_not_beside_the_command_is_found_through_site(server):
    (server.folder / "bin").mkdir()
    shutil.copy(f"{GPUWHO}-python", server.folder / "bin")
    server.command = shutil.copy(GPUWHO, server.folder / "bin")
    assert "(idle)" in server.output()
    assert server.output("collect") == ""


def test_a_link_works_and_a_lone_copy_says_why_not(server):
    server.command = str(server.folder / "link")
    os.symlink(GPUWHO, server.command)
    assert "(idle)" in server.output()
    server.command = shutil.copy(GPUWHO, server.folder)
    assert "gpuwho-python" in server.error()


def test_a_second_failed_import_may_reach_the_finder_that_the_first_removed(server):
    """As in two threads, each of which takes the finder from the list before it waits for the import lock."""
    script = Path(f"{server.command}-python")
    program = f"__file__ = {str(script)!r}\n" + script.read_text().removesuffix("main()\n")
    program += "print([LateSite.find_spec('absent', None) for _ in range(2)], 'site' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-S", "-c", program], text=True) == "[None, None] True\n"
