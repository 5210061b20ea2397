"""Property tests of the C parsers, through the extension and real files."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwho._native import ProcessReader, read_start_ticks

awkward = st.lists(st.sampled_from([b")", b"(", b" ", b"\n", b"S", b"1", b"\xff", b") R 9 "]), max_size=9).map(b"".join)


def read(proc):
    reader = ProcessReader(bytes(proc.root))
    reader.start([7])
    (facts,) = reader.finish(60)
    return facts


@given(
    name=awkward | st.binary(max_size=15),
    ticks=st.integers(0, 2**63 - 1),
    ppid=st.integers(0, 2**22),
    uid=st.integers(0, 2**32 - 1),
    state=st.sampled_from("RSDZTtXI"),
)
def test_any_name_leaves_the_other_fields_alone(proc, name, ticks, ppid, uid, state):
    proc.add(7, name=name, ticks=ticks, ppid=ppid, uid=uid, state=state)
    facts = read(proc)
    assert (facts.start_ticks, facts.parent_pid, facts.uid, facts.zombie) == (ticks, ppid, uid, state in "ZX")
    assert facts.name == name.decode(errors="replace")
    assert read_start_ticks(bytes(proc.root), [7, 8]) == [ticks, None]


@given(st.binary(max_size=40) | st.binary(min_size=1, max_size=8).map(lambda piece: piece * 1500))
def test_a_command_line_is_joined_with_spaces_and_bounded(proc, cmdline):
    proc.add(7, cmdline=cmdline)
    kept = cmdline[:4096].rstrip(b"\0 ")
    facts = read(proc)
    assert facts.command == kept.replace(b"\0", b" ").decode(errors="replace")
    assert facts.program == kept.partition(b"\0")[0].decode(errors="replace")


@given(st.data())
def test_a_damaged_stat_is_read_as_a_plain_split_would_or_refused(proc, data):
    text = b"7 (a) S 1 " + b"0 " * 17 + b"4242 4096\n"
    at = data.draw(st.integers(0, len(text)))
    text = text[:at] + data.draw(st.binary(max_size=4) | awkward) + text[at + data.draw(st.integers(0, 30)) :]
    proc.add(7, stat=text)

    head, _, tail = text.rpartition(b")")
    fields = re.findall(rb"[^ \t\n]+", tail)
    valid = b"(" in head and len(fields) >= 20 and fields[1].isdigit() and fields[19].isdigit()
    assert read_start_ticks(bytes(proc.root), [7]) == [int(fields[19]) if valid else None]


@given(st.lists(st.sampled_from([b"Uid:", b"\n", b"\t", b" ", b"12", b"-", b"99999999999", b"x"])).map(b"".join))
def test_a_damaged_status_is_read_as_a_pattern_would_or_refused(proc, text):
    proc.add(7, status=text)
    word = re.search(rb"(?m)^Uid:[ \t]*([^ \t\n]*)", text)
    valid = word and word[1].isdigit() and int(word[1]) < 2**32
    facts = read(proc)
    assert (facts and facts.uid) == (int(word[1]) if valid else None)


@pytest.mark.parametrize("ticks", [2**63, 2**64, 10**40])
def test_a_number_that_overflows_is_refused(proc, ticks):
    proc.add(7, ticks=ticks)
    assert read(proc) is None
