"""The board's HTML, with its style, its script and the chart library inlined."""

import base64
import hashlib
import os
from functools import cache
from importlib.resources import files

import jinja2
import orjson

from gpuwho.history import Line


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def _parts() -> tuple[jinja2.Template, dict[str, str]]:
    def own(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    library = (files("chartkick") / "django/static/chartkick/Chart.bundle.js").read_text("utf-8")
    parts = {"style": own("page.css"), "library": library, "script": own("page.js")}
    scripts = f"{_digest(library)} {_digest(parts['script'])}"
    parts["policy"] = f"default-src 'none'; img-src data:; style-src {_digest(parts['style'])}; script-src {scripts}"
    return jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(own("page.html")), parts


def render(board: Line, live: bool) -> bytes:
    """A `live` page asks the server that it came from for fresh figures."""
    template, parts = _parts()
    # With `<` escaped, a user's name cannot close the <script> element that holds this JSON.
    embedded = orjson.dumps(board).decode().replace("<", "\\u003c")
    host = "atlas" if board["simulated"] else os.uname().nodename
    return template.render(board=board, embedded=embedded, live=live, host=host, **parts).encode()
