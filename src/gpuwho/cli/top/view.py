"""What the user has chosen to see, and how keys change that. Nothing here touches the terminal or a process."""

import signal
from typing import NamedTuple

from gpuwho.cli.top.rows import ORDERS, JobRow, Row, job_rows, process_rows
from gpuwho.cli.top.servers import Server

SIGNALS = {"y": signal.SIGTERM, "i": signal.SIGINT, "9": signal.SIGKILL}
_MOVES = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -(10**9), "g": -(10**9), "end": 10**9, "G": 10**9}
_SEARCH_LIMIT = 200


class Request(NamedTuple):
    """What a key asks for: `quit`, `open`, `park`, `unpark`, or `stop` with a signal for a process."""

    deed: str
    row: Row | None = None
    signal: int = 0


class View:
    def __init__(self, only_mine: bool = False, can_stop: bool = True) -> None:
        self.order, self.is_reversed, self.only_mine, self._can_stop = "GPU", False, only_mine, can_stop
        self.search, self.is_typing = "", False
        self.selected: Row | None = None
        """It stays the same process or job while rows come and go. If that has gone, no row is selected."""
        self._position = -1
        self.asking: Request | None = None
        """What has yet to be confirmed."""
        self.page: str | None = None
        """`help` or `row`, in place of the tables."""
        self.more: list[str] = []
        """Of the opened row: its summary and log, once they are read."""
        self.scroll = 0
        self.message = ""

    def tables(self, servers: list[Server]) -> tuple[list[Row], list[Row]]:
        words = self.search.lower().split()

        def shown(rows: list[Row]) -> list[Row]:
            rows = [row for row in rows if row.is_mine] if self.only_mine else rows
            texts = (" ".join([str(word) for word in row.words if word]).lower() for row in rows)
            rows = [r for r, text in zip(rows, texts, strict=True) if all(w in text for w in words)] if words else rows
            return rows[::-1] if self.is_reversed else rows

        return shown(process_rows(servers, self.order)), shown(job_rows(servers, self.order))

    def position_in(self, rows: list[Row]) -> int | None:
        wanted = self.selected.identity if self.selected else None
        return next((place for place, row in enumerate(rows) if row.identity == wanted), None) if wanted else None

    def press(self, key: str, servers: list[Server], page_rows: int, longest_scroll: int) -> Request | None:
        """`key` is a character, or a name such as `up`."""
        self.message, move = "", (_MOVES | {"page up": -page_rows, "page down": page_rows, " ": page_rows}).get(key)
        if asked := self.asking:
            self.asking = None
            answers = SIGNALS if asked.deed == "stop" and not isinstance(asked.row, JobRow) else ["y"]
            return asked._replace(signal=SIGNALS[key.lower()]) if key.lower() in answers else None
        if self.is_typing:
            self._type(key)
        elif key in ("q", "Q") and not self.page:
            return Request("quit")
        elif key in ("?", "h") and self.page != "help":
            self.page, self.scroll = "help", 0
        elif self.page and move:
            self.scroll = min(max(self.scroll + move, 0), longest_scroll)
        elif self.page and key in ("q", "Q", "?", "h", "escape", "enter", "backspace"):
            self.page = None
        elif not self.page or (self.page == "row" and key in ("x", "p")):
            return self._press_in_tables(key, move, *self.tables(servers))
        return None

    def _type(self, key: str) -> None:
        self.is_typing = key not in ("enter", "escape")
        if key in ("escape", "backspace"):
            self.search = self.search[:-1] if key == "backspace" else ""
        elif len(key) == 1 and key.isprintable():
            self.search = (self.search + key)[:_SEARCH_LIMIT]

    def _press_in_tables(self, key: str, move: int | None, processes: list[Row], jobs: list[Row]) -> Request | None:
        rows = processes + jobs
        position = self.position_in(rows)
        if rows and (move or key == "tab"):
            here = self._position if position is None else position
            goal = here + move if move else len(processes) if jobs and here < len(processes) else 0
            self._position = min(max(goal, 0), len(rows) - 1)
            self.selected = rows[self._position]
        elif key in ("enter", "x", "delete", "p"):
            if position is not None:
                return self._open(rows[position]) if key == "enter" else self._ask(rows[position], key)
            self.message = (
                "That has gone, or is hidden." if self.selected else "Choose a row first, with the arrow keys."
            )
        elif key in ("s", "S"):
            names = list(ORDERS)
            self.order = names[(names.index(self.order) + (1 if key == "s" else -1)) % len(names)]
        elif key == "escape":
            self.search, self.selected, self._position = "", None, -1
        self.is_typing = key == "/"
        self.is_reversed ^= key == "r"
        self.only_mine ^= key == "m"
        return None

    def _open(self, row: Row) -> Request:
        self.page, self.scroll, self.more, self.selected = "row", 0, [], row
        return Request("open", row)

    def _ask(self, row: Row, key: str) -> Request | None:
        deed = "stop" if key != "p" else "unpark" if isinstance(row, JobRow) and row.job["parking"] else "park"
        if not self._can_stop:
            self.message = f"To {deed} it, run gpuwho top on {row.server.name}."
        elif row.is_mine or row.server.document["uid"] == 0:
            self.asking = Request(deed, row)
        else:
            self.message = "That is another user's."
        return None
