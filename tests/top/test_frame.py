"""Drawing, over every size of screen and any keys."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from gpuwho.cli.top.frame import Setting, draw
from gpuwho.cli.top.servers import Server
from gpuwho.cli.top.view import View
from gpuwho.live.hosts.reply import Reply
from gpuwho.text import width
from tests.support.server import holds

KEYS = [*"jkgGsSrm/?xyn训 ", "tab", "enter", "escape", "backspace", "page down", "page up"]


def test_a_frame_fills_its_screen_and_always_has_every_card(server, queue):
    server.play(*["gpu"] * 8, *[holds(server.job("训练" * gpu), gpu) for gpu in range(6)])
    queue.waiting("-g", 0)
    document = json.loads(server.start("top", "--json").stdout.readline())

    @given(st.integers(1, 220), st.integers(1, 60), st.sampled_from([1, 1, 2, 5, 30]), st.lists(st.sampled_from(KEYS)))
    def check(columns, height, host_count, keys):
        servers, view = [Server(f"host{number}", 1) for number in range(host_count)], View()
        for each in servers:
            each.update(Reply(each.name, document, None))
        for key in keys:
            view.press(key, servers, 5, 5)
        setting = Setting(columns, height, "12:00:00", 60)
        lines = [re.sub("\x1b.*?m", "", line) for line in draw(servers, view, setting).lines]
        assert (len(lines), max(map(width, lines)) <= columns) == (height, True)
        assert draw(servers, view, setting) == draw(servers, view, setting)
        if columns >= 40 and height >= 16:
            cards = re.sub(r"(?m)^[○●].* (free|busy) .*", "", "\n".join(lines[1:]).partition("\n──")[0])
            counts = [cards.count(word) + cards.count(mark) for word, mark in (("free", "○"), ("busy", "●"))]
            assert counts == [2 * host_count, 6 * host_count]

    check()
