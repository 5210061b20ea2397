import gzip
import json

from tests.support.logs import DAY, T0, append, end, job, start
from tests.support.server import finish


def test_listing(server):
    first, last = job(T0, 2, avg_util=79, max_mem_mb=14_540)
    append(server.state_dir, first, first, last, last, odd := start(T0 + DAY, 2, cmd="\u009b\u202e é"))
    lines = server.output("events", "--json").splitlines()
    assert list(map(json.loads, lines)) == [first, last, odd]
    assert all(line.isprintable() for line in lines)
    assert server.output("events", "--since", f"@{T0 + 1}").splitlines()[0] == (
        "2026-09-21 16:13:20  end    GPU 0  alice           1  after 2:00:00  util 79%  peak 14.2G  python a.py"
    )


def test_following_misses_and_repeats_nothing(server):
    september, october = (server.state_dir / f"events-2026-{month}.jsonl" for month in ("09", "10"))
    append(server.state_dir, start(T0, 1))
    follower = server.start("events", "--follow", "--json")

    def expect(*events):
        assert [json.loads(follower.stdout.readline()) for _ in events] == list(events)

    expect(start(T0, 1))
    # A line that arrives in two pieces.
    line = json.dumps(start(T0, 2)) + "\n"
    with september.open("a") as log:
        log.write(json.dumps(end(T0, 1)) + "\n" + line[:30])
        log.flush()
        expect(end(T0, 1))
        log.write(line[30:])
    expect(start(T0, 2))

    # The last of a month, the first of the next, and the old month compressed, all at once.
    append(server.state_dir, end(T0, 2), start(T0 + 20 * DAY, 3))
    september.with_suffix(".jsonl.gz").write_bytes(gzip.compress(september.read_bytes()))
    september.unlink()
    expect(end(T0, 2), start(T0 + 20 * DAY, 3))

    # An editor's save, then a line just before everything is pruned, and one just after.
    (server.state_dir / "saved").write_bytes(
        october.read_bytes() + json.dumps(start(T0 + 20 * DAY, 4)).encode() + b"\n"
    )
    (server.state_dir / "saved").replace(october)
    expect(start(T0 + 20 * DAY, 4))
    append(server.state_dir, start(T0 + 20 * DAY, 5))
    server.output("prune", "--all", "-y")
    append(server.state_dir, start(T0 + 20 * DAY, 6))
    expect(start(T0 + 20 * DAY, 5), start(T0 + 20 * DAY, 6))

    follower.terminate()
    result = finish(follower)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
