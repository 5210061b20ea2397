"""`--hosts` for the commands that print what each server says."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpuwho.cli.options import HostOptions
from gpuwho.cli.render.columns import lay_out
from gpuwho.cli.terminal import BOLD, RED, Style, write
from gpuwho.errors import InputError
from gpuwho.jsonline import encode
from gpuwho.live.hosts.lab import Lab, expand_hosts
from gpuwho.live.hosts.reply import Document, Reply
from gpuwho.settings import load_settings
from gpuwho.text import inert

# For this long the hosts keep their order. After it, each is printed when it answers.
_IN_ORDER_S = 1.5

Render = Callable[[Document, Style], list[str]]


def open_lab(options: HostOptions, arguments: list[str], kind: Any, interval_s: float | None = None) -> Lab:
    if options.ignore_file or options.given_state_dir:
        raise InputError("each of --hosts uses its own files, so it takes no --ignore-file or --state-dir")
    rules = [f"--ignore={rule}" for rule in options.ignore or ()] + ["--no-ignore"] * options.no_ignore
    rules += [f"--min-mem={options.min_mem}B"] * bool(options.min_mem)
    return Lab(expand_hosts(options.hosts or (), load_settings()), arguments + rules, kind, interval_s)


def gpu_arguments(names: list[int | str] | None) -> list[str]:
    return ["-g", ",".join(map(str, names))] if names else []


def _lines(reply: Reply, render: Render, style: Style) -> list[str]:
    if reply.document:
        return [*lay_out([[(f"{reply.host}:", BOLD)]], "<", style), *render(reply.document, style)]
    return [f"{style.paint(f'{reply.host}:', BOLD)} {style.paint(inert(f'unknown: {reply.error}'), RED)}"]


def _as_they_come(lab: Lab) -> Iterator[Reply]:
    early, deadline = dict[str, Reply](), time.monotonic() + _IN_ORDER_S
    with contextlib.suppress(queue.Empty):
        while len(early) < len(lab.hosts):
            reply = lab.replies.get(timeout=max(deadline - time.monotonic(), 0))
            early[reply.host] = reply
    yield from [early[host] for host in lab.hosts if host in early]
    for _ in range(len(lab.hosts) - len(early)):
        yield lab.replies.get()


def _json(replies: list[Reply]) -> str:
    return encode({"t": int(time.time()), "hosts": [reply.to_json() for reply in replies]})


def print_once(lab: Lab, render: Render | None, style: Style) -> int:
    """Without `render`, as JSON. The exit code is 1 if no host answered."""
    replies: dict[str, Reply] = {}
    with lab:
        for reply in _as_they_come(lab):
            if render:
                write("\n" * bool(replies) + "\n".join(_lines(reply, render, style)) + "\n")
            replies[reply.host] = reply
    if not render:
        write(_json([replies[host] for host in lab.hosts]) + "\n")
    return int(not any(reply.document for reply in replies.values()))


def lab_framer(lab: Lab, render: Render | None) -> Callable[[Style], list[str]]:
    """A function that returns the lines of each host's latest reply."""
    latest = {host: Reply(host, None, "no answer yet") for host in lab.hosts}
    lab.on_reply = lambda reply: latest.update({reply.host: reply})

    def take_frame(style: Style) -> list[str]:
        replies = [reply.current() for reply in latest.values()]
        return [line for reply in replies for line in _lines(reply, render, style)] if render else [_json(replies)]

    return take_frame
