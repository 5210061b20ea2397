"""Fixtures for the tests and the benchmarks."""

import ctypes
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from gpuwho.demo import SIMULATED_DRIVER
from tests.support.fake_proc import FakeProc
from tests.support.fake_sys import FakeSys
from tests.support.parking import CARD, Lot
from tests.support.queueing import Queue, install_for_everyone
from tests.support.screen import Screen
from tests.support.server import Server
from tests.support.ssh_lab import SshLab
from tests.support.submitting import Desk


@pytest.fixture
def server():
    # pytest's own folders are closed to other users.
    folder = Path(tempfile.mkdtemp(prefix="gpuwho-test-"))
    folder.chmod(0o755)
    server = Server(folder)
    yield server
    server.close()
    shutil.rmtree(folder)


@pytest.fixture
def proc(server):
    fake = FakeProc(server.folder / "proc")
    server.variables["GPUWHO_PROC_ROOT"] = str(fake.root)
    return fake


@pytest.fixture
def sysfs(server):
    """Makes `server` one with AMD's cards alone, whatever this machine has installed."""
    del server.variables["LD_LIBRARY_PATH"]
    server.settings.write_text('devices.vendors = ["amd"]\n')
    return FakeSys(Path(server.variables["GPUWHO_SYS_ROOT"]))


@pytest.fixture
def in_process(server, monkeypatch):
    """Points this process at `server`. List it after `proc`."""
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    ctypes.CDLL(SIMULATED_DRIVER)


@pytest.fixture(scope="session")
def public_install():
    with tempfile.TemporaryDirectory(prefix="gpuwho-test-") as folder:
        yield install_for_everyone(Path(folder))


@pytest.fixture
def queue(server):
    queue = Queue(server)
    yield queue
    queue.close()


@pytest.fixture
def shared_queue(server, queue, public_install):
    """A queue that root has set up, and a gpuwho that any uid can run."""
    server.command = str(public_install / "bin/gpuwho")
    if "LD_LIBRARY_PATH" in server.variables:
        server.variables["LD_LIBRARY_PATH"] = str(next(public_install.glob("lib/*/site-packages/gpuwho/demo")))
    server.output("run", "--", "true", umask=0o077)
    return queue


@pytest.fixture
def screen():
    screen = Screen()
    yield screen
    screen.close()


def _compiled_for_gpu(name):
    if not (shutil.which("nvcc") and shutil.which("nvidia-smi")):
        pytest.skip("needs an NVIDIA GPU and nvcc")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        source = Path(__file__).with_name(f"{name}.cu")
        subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", f"{folder}/{name}"], check=True)
        yield f"{folder}/{name}"


@pytest.fixture(scope="session")
def cuda_program():
    yield from _compiled_for_gpu("cuda_job")


@pytest.fixture(scope="session")
def cuda_poller():
    yield from _compiled_for_gpu("cuda_poller")


@pytest.fixture
def cuda_job(server, cuda_program):
    """Points `server` at the real driver, and starts CUDA processes on its first GPU."""
    del server.variables["LD_LIBRARY_PATH"]
    server.variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"

    def start(mem_mib, seconds=600, duty_percent=0, **keywords):
        arguments = map(str, (mem_mib, seconds, duty_percent))
        job = server.spawn(cuda_program, *arguments, stdout=subprocess.PIPE, **keywords)
        assert job.stdout.readline() == b"ready\n"
        return job

    return start


@pytest.fixture
def receiver():
    """A loopback server that answers with the status that the path names."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            http.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(int(self.path[1:4]))
            self.send_header("Location", "/200")
            self.end_headers()
            self.wfile.write(b"a reply")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.posts, http.url = [], f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield http
        http.shutdown()


@pytest.fixture
def desk(server):
    return Desk(server)


@pytest.fixture
def ssh_lab(server):
    lab = SshLab(server)
    yield lab
    lab.close()


@pytest.fixture
def lot(server, queue):
    """List it after `shared_queue`."""
    queue.configure("grace = 0.5")
    server.play(CARD, traced=True)
    server.trace.touch()
    server.trace.chmod(0o666)
    return Lot(server, queue)
