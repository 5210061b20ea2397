"""The comparison lets additions pass, and nothing else."""

import pytest

from tests.release.compare import differences


@pytest.mark.parametrize(
    ("released", "now"),
    [
        ({"rows": [{"hours": 2}]}, {"rows": [{"hours": 2.0, "more": 1}], "new": None}),
        ({"csv": [["user"], ["bo"]]}, {"csv": [["user", "new"], ["bo", "1"]]}),
        ({"reason": "in these words"}, {"reason": "in others"}),
        ({"notes": ["one"]}, {"notes": ["another", "and a new one"]}),
        ({"findings": [{"check": "disk"}]}, {"findings": [{"check": "new"}, {"check": "disk", "more": 1}]}),
    ],
)
def test_an_addition_passes(released, now):
    assert list(differences(released, now)) == []


@pytest.mark.parametrize(
    ("released", "now"),
    [
        ({"util": None}, {}),
        ({"util": None}, {"util": 0}),
        ({"guess": False}, {"guess": 0}),
        ({"job": "4242"}, {"job": 4242}),
        ({"gib_hours": 0.123456}, {"gib_hours": 0.123457}),
        ({"t": 1_790_812_800}, {"t": 1_790_812_800.001}),
        ({"rows": [1, 2]}, {"rows": [2, 1]}),
        ({"rows": [1]}, {"rows": [1, 2]}),
        ({"rows": []}, {"rows": {}}),
        ({"csv": [["user"]]}, {"csv": [["new", "user"]]}),
        ({"csv": [["user", "hours"]]}, {"csv": [["user"]]}),
        ({"reason": "words"}, {"reason": None}),
        ({"reason": "words"}, {"reason": ""}),
        ({"reason": None}, {"reason": "words"}),
        ({"notes": ["one"]}, {"notes": []}),
        ({"findings": [{"check": "disk", "level": "ok"}]}, {"findings": [{"check": "disk", "level": "warning"}]}),
    ],
)
def test_a_loss_or_a_change_fails(released, now):
    assert len(list(differences(released, now))) >= 1
