"""List the recorded starts and ends of jobs."""

import time
from contextlib import suppress

import orjson

from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import sleep_while_read, warn_once, write
from gpuwho.history import Line
from gpuwho.history.query.dimensions import owner_of
from gpuwho.history.query.event_stream import EventStream
from gpuwho.history.times import format_moment, parse_when
from gpuwho.jsonline import encode
from gpuwho.text import inert
from gpuwho.units import MIB, format_clock, format_size

_POLL_S = 0.1


class Options(GlobalOptions):
    since: str | None = flag("--since", "leave out earlier events", metavar="WHEN")
    follow: bool = switch("-f --follow", "go on to print new events as they are written")
    json: bool = switch("--json", "print a line of JSON for each")


def _as_json(event: Line, _: Line) -> str:
    line = orjson.dumps(event).decode()
    # orjson does not escape bidirectional marks or C1 control characters.
    return line if line.isascii() and line.isprintable() else encode(event)


def _as_text(event: Line, who: Line) -> str:
    owner = owner_of(who) + "?" * bool(who.get("guess"))
    words = [format_moment(event["t"], with_seconds=True), f"{event['ev']:<5}", f"GPU {event['gpu']}"]
    words += [f"{owner:<8}", f"{event['pid']:>7}"]
    if event["ev"] == "end":
        util, peak_mib = event.get("avg_util"), event.get("max_mem_mb")
        words.append(f"after {format_clock(event['dur_s'])}" if event.get("dur_s") is not None else "")
        words.append(f"util {util}%" if isinstance(util, (int, float)) and 0 <= util <= 100 else "")
        has_peak = isinstance(peak_mib, (int, float)) and 0 <= peak_mib < 1e12
        words.append(f"peak {format_size(event['max_mem_mb'] * MIB)}" if has_peak else "")
    return inert("  ".join(filter(None, [*words, str(who.get("cmd") or "")])))


def main(options: Options) -> int:
    since = 0 if options.since is None else parse_when(options.since, time.time())
    stream = EventStream(options.state_dir, since, warn_once)
    render = _as_json if options.json else _as_text

    def print_new() -> None:
        for entries in stream.read(options.follow):
            write("".join(f"{render(*entry)}\n" for entry in entries))

    if not options.follow:
        print_new()
        return 0
    stop_like_interrupt()
    with suppress(KeyboardInterrupt):
        while True:
            print_new()
            sleep_while_read(_POLL_S)
    return 0
