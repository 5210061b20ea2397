"""`gpuwho demo`: another command, run against a simulated server."""

import os
import tempfile
import threading
import time

from gpuwho.cli import dispatch, parse
from gpuwho.cli.options import Options
from gpuwho.cli.signals import stop_like_interrupt
from gpuwho.cli.terminal import warn, write
from gpuwho.demo.server import SimulatedServer
from gpuwho.errors import InputError


def _collect_in_background(state_dir: str) -> None:
    from gpuwho.cli.observing import snapshotter_for
    from gpuwho.history.collect.collector import Collector

    collector = Collector(state_dir, lambda: snapshotter_for(Options()), 0, warn, lambda _: None)
    threading.Thread(target=collector.run_resident, args=(1.0, threading.Event().wait), daemon=True).start()


def _stage_estate(options: Options, server: SimulatedServer) -> None:
    from gpuwho.demo import past

    options.source = [server.state_dir, *(f"{server.state_dir}-{number}" for number in range(1, len(past.SERVERS)))]
    for number, state_dir in enumerate(options.source):
        past.write_history(state_dir, time.time(), number)
    server.settings_file.write_text(past.SETTINGS)


def main(options: Options) -> int:
    words = options.words or []
    if words[:2] == ["job", "show"] and all(word.startswith("-") and "pid" not in word for word in words[2:]):
        from gpuwho.demo.jobs import LATEST_ID

        words = [*words, LATEST_ID]
    inner = parse(words)
    if inner.command == "demo":
        raise InputError("demo takes another command, such as `gpuwho demo wait --any`")
    if inner.command == "doctor":
        raise InputError("doctor is for a real server: run `gpuwho doctor`")
    if inner.state_dir or inner.source or inner.command == "push":
        raise InputError("the demo touches no real state, so it takes no --state-dir or --source, and cannot push")
    inner.simulated = True
    stop_like_interrupt()
    warn("demo: this server, its GPUs and its users are simulated")
    with SimulatedServer() as server:
        if inner.bill or inner.command in ("board", "serve"):
            _stage_estate(inner, server)
        elif inner.command in ("report", "events", "prune"):
            from gpuwho.demo.past import write_history

            write_history(server.state_dir, time.time())
        if inner.command in ("status", "stats"):
            from gpuwho.demo.queue import write_job_log

            write_job_log(server.state_dir, time.time())
        if inner.command == "job":
            from gpuwho.demo.jobs import write_jobs

            write_jobs(server.state_dir, time.time())
        if inner.command == "events" and inner.follow:
            _collect_in_background(server.state_dir)
        is_unplaced_page = inner.command == "board" and not inner.output and os.isatty(1)
        if is_unplaced_page:
            inner.output = tempfile.mkstemp(".html", "gpuwho-demo-board-")[1]
        exit_code = dispatch(inner)
        if is_unplaced_page:
            write(f"open file://{inner.output}\n")
        return exit_code
