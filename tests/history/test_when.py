import time
from itertools import pairwise

import pytest

from gpuwho import InputError
from gpuwho.history.query.periods import local_edges
from gpuwho.history.times import parse_when

NOW = 1_790_000_000
NOON_UTC = 1_772_366_400  # 2026-03-01


@pytest.fixture(autouse=True)
def central_europe(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("now", NOW),
        ("90s", NOW - 90),
        ("2w", NOW - 14 * 86_400),
        ("9999w", 0),
        ("@12", 12),
        ("2026-3-1", NOON_UTC - 13 * 3600),
        ("2026-03-01 13:00", NOON_UTC),
        ("2026-03-01T13:0:5", NOON_UTC + 5),
        ("2026-03-01T12:00Z", NOON_UTC),
        ("2026-03-01 15:00:00+03:00", NOON_UTC),
        ("2026-03-01T08:30-0330", NOON_UTC),
    ],
)
def test_times(text, moment):
    assert parse_when(text, NOW) == moment


@pytest.mark.parametrize(
    "text",
    [
        "",
        "7",
        "7y",
        "-1d",
        "@",
        "2026-02-31",
        "2026-03-01 25:00",
        "2026-03-29 02:30",
        "0000-01-01",
        "2026-03-01T1:1+99",
    ],
)
def test_what_is_no_time_is_named(text):
    with pytest.raises(InputError, match="time") as caught:
        parse_when(text, NOW)
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize(("step_h", "lengths_h"), [(1, [1] * 25), (6, [6, 6, 6, 7]), (24, [25])])
def test_only_hourly_periods_gain_one_when_the_clocks_go_back(step_h, lengths_h):
    since, until = (parse_when(day, NOW) for day in ("2026-10-25", "2026-10-26"))
    edges = [since, *local_edges(since, until, step_h * 3600), until]
    assert [(end - begin) / 3600 for begin, end in pairwise(edges)] == lengths_h
