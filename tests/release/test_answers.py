"""On what a release stored, every later version gives that release's answers. record.py says how they were recorded."""

import contextlib
import json

import pytest

from tests.release.compare import differences
from tests.release.corrections import is_corrected
from tests.release.machine import SAMPLES, Machine, build_library
from tests.release.questions import DATABASE_TOPICS, TOPICS, Database


def recorded(topics):
    paths = [path for path in sorted(SAMPLES.glob("*/answers/*.json")) if path.stem in topics]
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parents[1].name}-{path.stem}")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("machine"))


@pytest.fixture
def machine(server, library):
    with contextlib.closing(Machine(server, library)) as machine:
        yield machine


def hold(path, answers):
    changed = differences(json.loads(path.read_text()), answers)
    broken = [line for line in changed if not is_corrected(path.parents[1].name, line)]
    assert not broken, "\n".join(line.removeprefix(".") for line in broken)


@recorded(TOPICS)
def test_the_released_answers_hold(machine, path):
    hold(path, dict(TOPICS[path.stem](machine, path.parents[1])))


@recorded(DATABASE_TOPICS)
def test_the_released_answers_hold_in_the_database(machine, path, mariadb, database_url):
    answers = dict(DATABASE_TOPICS[path.stem](machine, path.parents[1], Database(mariadb, database_url)))
    hold(path, answers)


def test_every_topic_is_recorded_and_every_recording_is_asked():
    assert {path.stem for path in SAMPLES.glob("*/answers/*")} == {*TOPICS, *DATABASE_TOPICS}
