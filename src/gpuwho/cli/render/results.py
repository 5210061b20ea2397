"""Jobs with their results, as a table."""

import time

from gpuwho.cli.render.columns import Cell, cells, heading_row, lay_out
from gpuwho.cli.terminal import CYAN, DIM, GREEN, RED, Style
from gpuwho.jsonline import encode
from gpuwho.procs.user_names import user_names
from gpuwho.queue.results.records import Record
from gpuwho.text import cut, inert
from gpuwho.units import format_span

_ROWS_ON_A_TERMINAL = 100
_COMMAND_COLUMNS = 32
_HEADINGS = "id|user|name|>exit|>time|>parked|ended|command|log"
_NAMED_LIMIT = 3


def _row(record: Record, user: str, command_columns: int | None) -> list[Cell]:
    job, result = record.job, record.job.result
    code = record.state if not result else "lost" if result.exit_code is None else str(result.exit_code)
    return [
        (job.public_id, DIM),
        (user, CYAN),
        (job.name or ("" if job.label == user else job.label), None),
        (code, RED if record.has_failed else GREEN if result else None),
        ("-" if record.run_s is None else format_span(record.run_s), None),
        (f"{format_span(record.parked_s)} ({job.parkings}x)" if job.parkings else "", None),
        (time.strftime("%m-%d %H:%M", time.localtime(min(job.ended, 1e11))) if result else "-", None),
        *cells(cut(inert(job.cmd), command_columns), record.log or ""),
    ]


def _notes(records: list[Record]) -> list[str]:
    """Why jobs were stopped or lost; each reason once."""
    ids: dict[str, list[str]] = {}
    for record in records:
        if record.job.result and record.job.result.ending != "exited":
            ids.setdefault(record._replace(is_end_known=False).outcome(), []).append(record.job.public_id)
    more = {why: f" and {len(named) - _NAMED_LIMIT} more" * (len(named) > _NAMED_LIMIT) for why, named in ids.items()}
    return [inert(f"{', '.join(named[:_NAMED_LIMIT])}{more[why]}: it {why}.") for why, named in ids.items()]


def _telling(records: list[Record]) -> list[Record]:
    """Of a sweep's tasks that were given up unstarted for one reason, the first stands for all. A note counts them."""
    firsts: dict[object, Record] = {}
    for place, record in enumerate(records):
        is_given_up = record.job.result and record.began is None
        firsts.setdefault((record.job.public_id.partition("_")[0], record.outcome()) if is_given_up else place, record)
    return list(firsts.values())


def table(records: list[Record], style: Style, row_limit: int | None = None) -> list[str]:
    """A log's path is never cut, so that it can be copied."""
    telling = _telling(records)
    shown = telling[-row_limit:] if row_limit else telling
    names, command_columns = user_names({record.job.uid for record in shown}), style.columns and _COMMAND_COLUMNS
    rows = [_row(record, names[record.job.uid], command_columns) for record in shown]
    heading, alignment = heading_row(_HEADINGS, rows)
    lines = lay_out([heading, *rows], alignment, style.wrapping())
    lines += [style.paint(note, DIM) for note in _notes(records[records.index(shown[0]) :])]
    more = f"These are the latest {len(shown)} of {len(telling)}; a pipe or --json gets all."
    return lines + [more] * (len(shown) < len(telling))


def listing(records: list[Record], as_json: bool, style: Style, if_none: str) -> str:
    if as_json:
        names = user_names({record.job.uid for record in records})
        return encode({"t": int(time.time()), "jobs": [each.to_json(names[each.job.uid]) for each in records]}) + "\n"
    return "\n".join(table(records, style, style.columns and _ROWS_ON_A_TERMINAL) if records else [if_none]) + "\n"
