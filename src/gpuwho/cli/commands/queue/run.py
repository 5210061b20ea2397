"""Wait for a turn on the GPUs, then run a command.

It exits as the command did; 124: stopped or timed out, 125: our own error, 126 and 127: as a shell.
"""

import os
import signal

from gpuwho.cli.job_options import JobOptions
from gpuwho.cli.messages import Messages
from gpuwho.errors import GpuwhoError, WaitTimeout
from gpuwho.live.runtime.job import STOPPED_EXIT_CODE, Result
from gpuwho.queue.ticket import Ticket
from gpuwho.queue.wrapper.command import CannotRun, Command
from gpuwho.queue.wrapper.run import Hooks, Run
from gpuwho.queue.wrapper.variables import JobVariables

_OWN_ERROR = 125

Options = JobOptions


def _die_if_interrupted(result: Result) -> None:
    """A shell leaves its loop on Ctrl+C only if the command died of it; it reports that as 130 too."""
    if (result.ending, result.number) == ("signalled", signal.SIGINT) and os.getsid(0) != os.getpid():
        try:
            os.close(os.open("/dev/tty", os.O_RDONLY))
        except OSError:
            return
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


def _run(options: Options, messages: Messages) -> Result:
    reader, state, job, limits = options.admit(options.words, messages.warn)
    command = Command(options.words)
    variables = JobVariables(reader.snapshotter, options.words, options.wants_indices, state.gpus, messages.warn)
    hooks: list[Hooks] = []
    if options.job_id is not None:
        from gpuwho.cli.run_window import RunWindow

        hooks.append(RunWindow(options.state_dir, options.job_id, job, reader.snapshotter, messages))
    if options.destinations:
        from gpuwho.queue.notices import NoticeHooks, Notices

        hooks.append(NoticeHooks(Notices(options.destinations, options.occasions, messages.warn), tells_end=True))
    ticket = Ticket(reader, job)
    run = Run(ticket, command, limits, options.state_dir, messages.warn, hooks)
    return run.queue(ticket, variables, options.timeout or None)


def main(options: Options) -> int:
    messages = Messages()
    try:
        result = _run(options, messages)
    except KeyboardInterrupt:
        return 130
    except GpuwhoError as error:
        messages.warn(str(error))
        if isinstance(error, CannotRun):
            return error.exit_code
        return STOPPED_EXIT_CODE if isinstance(error, WaitTimeout) else _OWN_ERROR
    except OSError as error:
        messages.warn(f"{error.filename or 'the queue'}: {error.strerror}")
        return _OWN_ERROR
    finally:
        messages.flush()
    _die_if_interrupted(result)
    return result.exit_code or 0
