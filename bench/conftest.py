import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
        self.link("chartkick", "jinja2", "markupsafe", "prometheus_client", "pymysql", "waitress")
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
    server.settings.write_text("[snapshot]\ndriver_timeout = 20\n")
    server.rules.write_text("# no rules\n")
