from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwho import InputError
from gpuwho.units import format_clock, format_size, parse_seconds, parse_size


@given(
    number=st.decimals(0, 99_999, places=3),
    space=st.sampled_from(["", " "]),
    power=st.integers(1, 4),
    ending=st.sampled_from(["", "i", "B", "iB"]),
    case=st.sampled_from([str.lower, str.upper, str]),
)
def test_sizes_are_exact_powers_of_1024(number, space, power, ending, case):
    text = case(f"{number:f}{space}{'KMGT'[power - 1]}{ending}")
    assert parse_size(text) == int(Fraction(Decimal(number)) * 1024**power)


@given(st.text() | st.text("0123456789. kKMGiB-+e_"))
def test_any_text_is_a_size_or_an_error_that_names_it(text):
    try:
        outcome = parse_size(text)
    except InputError as error:
        outcome = str(error)
    assert repr(text) in outcome if isinstance(outcome, str) else 0 <= outcome < 2**62


def test_a_bare_size_is_mib():
    assert [parse_size(text) for text in ("512", ".5", "0", "2.")] == [512 << 20, 1 << 19, 0, 2 << 20]


@pytest.mark.parametrize(
    "text", ["", ".", "G", "-1G", "1e3", "nan", "inf", "1_0", "1,5G", "1.2.3", "1X", "٣", "9" * 50]
)
def test_what_is_no_size_and_no_time(text):
    with pytest.raises(InputError):
        parse_size(text)
    with pytest.raises(InputError):
        parse_seconds(text)


def test_times():
    assert [parse_seconds(text) for text in ("0.25", "90s", "30m", "1.5h", "1d", "1w")] == [
        *(0.25, 90, 1800, 5400, 86_400, 604_800)
    ]


def test_formats():
    assert [format_size(size) for size in (None, 0, 812 << 20, 1 << 30, 14_540 << 20)] == [
        "-",
        "0M",
        "812M",
        "1.0G",
        "14.2G",
    ]
    assert [format_clock(seconds) for seconds in (192, 39_937, 400_000)] == ["0:03:12", "11:05:37", "111:06:40"]
