import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.conditions import eventually
from tests.support.server import GPUWHO

_figures = []


@pytest.fixture
def figure():
    """Records a line for the closing table."""

    def record(what, value, unit, at_most=None, at_least=None):
        verdict = ""
        if at_most is not None:
            verdict = f"target <= {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
        if at_least is not None:
            verdict = f"target >= {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
        _figures.append(f"{what:<72} {value:>9.3f} {unit:<4} {verdict}")

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in _figures:
        terminalreporter.line(line)


class BareVenv:
    """gpuwho in a venv without pip or setuptools, whose start-up hooks would pad the baseline."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.python, self.gpuwho = str(folder / "bin/python"), str(folder / "bin/gpuwho")
        self._site = next(folder.glob("lib/python*/site-packages"))
        self.link("gpuwho", "orjson", "pynvml", "tomli", "psutil", "gpustat", "nvitop", "blessed", "wcwidth", "jinxed")
        self.link("msgspec", "chartkick", "jinja2", "markupsafe", "prometheus_client", "pymysql", "waitress")
        subprocess.run([self.python, "-m", "compileall", "-q", "-l", self._site], check=True)
        shutil.copy(GPUWHO, self.gpuwho)
        script = Path(shutil.copy(f"{GPUWHO}-python", folder / "bin"))
        script.write_text(f"#!{self.python}\n" + script.read_text().partition("\n")[2])

    def link(self, *modules):
        for spec in filter(None, map(importlib.util.find_spec, modules)):
            path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
            (self._site / path.name).symlink_to(path)


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    return BareVenv(tmp_path_factory.mktemp("bare"))


@pytest.fixture(autouse=True)
def settings_file(server):
    shipped = Path(__file__).parents[1] / "src/etc"
    server.settings.write_text((shipped / "gpuwho.toml").read_text() + "snapshot.driver_timeout = 20\n")
    shutil.copy(shipped / "ignore.conf", server.rules)


@pytest.fixture(autouse=True)
def running_collector(request, server, bare, settings_file):
    """As on a real server. It has folders of its own, so that it leaves a benchmark's history alone."""
    if request.path.parent.name == "real":
        request.getfixturevalue("cuda_job")
    own = {"GPUWHO_STATE_DIR": f"{server.folder}/other-state", "GPUWHO_RUNTIME_DIR": f"{server.folder}/other-run"}
    server.spawn(bare.gpuwho, "collect", "--follow", env=server.env | own)
    eventually((server.folder / "other-state/state.json").exists)
