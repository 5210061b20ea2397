"""Real MariaDB, MySQL, Chromium and `gpuwho serve`, on loopback and in temporary folders."""

import contextlib
import http.client
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.conditions import eventually

PASSWORD = "s3cret päss'word"


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        (pytest.fail if os.environ.get("GPUWHO_SKIP_NOTHING") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class DatabaseServer:
    def __init__(self, folder, name, *flags):
        self.folder, self.port, self._numbers = folder, free_port(), itertools.count()
        # A starting server deletes the temporary tables that it finds, so two must not share a folder for them.
        common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}"]
        common += ["--user=root"] * (os.geteuid() == 0)
        self._command = [program(name), *common, f"--socket={folder}/socket", f"--port={self.port}"]
        self._command += ["--bind-address=127.0.0.1", "--skip-name-resolve", "--default-time-zone=+09:00", *flags]
        if name == "mariadbd":
            install = [program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal"]
        else:
            install = [program(name), *common, "--initialize-insecure"]
        subprocess.run(install, check=True, capture_output=True)
        self.start()
        self.ask("CREATE USER lab@'127.0.0.1' IDENTIFIED BY %s", PASSWORD)

    def start(self):
        import pymysql

        def is_up():
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(f"{self.folder}/socket") == 0

        self.process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        eventually(is_up, timeout_s=90)
        self._admin = pymysql.connect(
            unix_socket=f"{self.folder}/socket", user="root", autocommit=True, ssl_disabled=True
        )

    def stop(self):
        self._admin.close()
        self.process.kill()
        self.process.wait()

    def ask(self, statement, *arguments):
        with self._admin.cursor() as cursor:
            cursor.execute(statement, arguments or None)
            return list(cursor.fetchall())

    def new_database(self):
        """Its URL. It is the one that `ask` goes to from now on."""
        name = f"gpus{next(self._numbers)}"
        for statement in (f"CREATE DATABASE {name}", f"GRANT ALL ON {name}.* TO lab@'127.0.0.1'", f"USE {name}"):
            self.ask(statement)
        return f"mysql://lab@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def running_database(*flags, name="mariadbd"):
    with tempfile.TemporaryDirectory(prefix="gpuwho-db-") as folder:
        server = DatabaseServer(Path(folder), name, *flags)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def mariadb():
    with running_database() as server:
        yield server


@pytest.fixture
def database_url(server, mariadb):
    server.variables["GPUWHO_DB_PASSWORD"] = PASSWORD
    return mariadb.new_database()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    path = program("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=quiet)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test on any console error or outside request."""
    contexts, trouble = [], []

    def open_page(address, **settings):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | settings))
        page, home = contexts[-1].new_page(), str(address) if "://" in str(address) else f"file://{address}"
        page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda request: request.url.startswith((home, "blob:")) or trouble.append(request.url))
        page.goto(home)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


class Serving:
    def __init__(self, server, *flags):
        self.process = server.start("serve", "--port", 0, *flags)
        line = next(line for line in self.process.stderr if "serving on" in line)
        self.port = int(line.rstrip("/\n").rpartition(":")[2])
        self.url = f"http://127.0.0.1:{self.port}/"

    def get(self, path, method="GET", **headers):
        return fetch(self.port, path, method, **headers)


def fetch(port, path, method="GET", **headers):
    """The status and the text."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, None, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
