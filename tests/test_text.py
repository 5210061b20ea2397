import json

from hypothesis import given
from hypothesis import strategies as st

from gpuwho.jsonline import encode
from gpuwho.text import cut, inert, width

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
def test_json_is_printable_ascii_and_reads_back(value):
    line = encode(value)
    assert line.isascii()
    assert line.isprintable()
    assert json.loads(line) == value


@given(st.text(st.characters()), st.integers(0, 20))
def test_cut_text_is_printable_and_fits(text, columns):
    shown = cut(inert(text), columns)
    assert shown.isprintable()
    assert width(shown) <= columns


def test_wide_and_combining_characters_are_measured():
    assert (width("学習"), width("e\u0301"), cut("学習学習", 6), cut("abcd", 4)) == (4, 1, "学習…", "abcd")
