"""The fuzzers' starting inputs, and each input with which one has found a fault."""

import contextlib
from pathlib import Path

import pytest

from gpuwho.errors import GpuwhoError
from tests.fuzz.targets import TARGETS, seeds

CASES = {f"{name}-seed-{number}": seed for name in TARGETS for number, seed in enumerate(seeds(name))}
CASES |= {path.name: path.read_bytes() for path in sorted(Path(__file__).with_name("findings").iterdir())}


@pytest.mark.parametrize("case", CASES)
def test_it_is_read_or_refused(tmp_path, case):
    with contextlib.suppress(GpuwhoError):
        TARGETS[case.partition("-")[0]](CASES[case], tmp_path)
