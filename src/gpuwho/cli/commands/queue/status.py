"""Show the queue, and why each job waits."""

import time

from gpuwho.cli.options import GlobalOptions, json_flag
from gpuwho.cli.terminal import Style, warn, write
from gpuwho.queue import job_log
from gpuwho.queue.state import QueueReader, QueueState
from gpuwho.queue.status import RECENT_S, describe

_DRIVER_TIMEOUT_S = 5.0


class Options(GlobalOptions):
    json: bool = json_flag()


def read_state(reader: QueueReader) -> QueueState:
    state = reader.read_waiters(reader.read(min(reader.snapshotter.patience_s(), _DRIVER_TIMEOUT_S)))
    reader.drop_the_dead(state)
    return state


def output(options: Options, reader: QueueReader, state: QueueState, now: float, style: Style) -> str:
    holds = job_log.holds_in(list(job_log.read_since(options.state_dir, now - RECENT_S)))
    status = describe(state, state.verdicts(reader.settings.queue_aging_s), holds, now)
    if options.json:
        from gpuwho.jsonline import encode

        return encode(status) + "\n"
    from gpuwho.cli.render.status import as_text

    return as_text(status, style)


def main(options: Options) -> None:
    reader, now = QueueReader(options.lenient_snapshotter()), time.time()
    if options.simulated:
        from gpuwho.demo.queue import staged_state

        state = staged_state(reader, now)
    else:
        state = read_state(reader)
    if state.driver_error:
        warn(str(state.driver_error))
    write(output(options, reader, state, now, Style(options.no_color)))
