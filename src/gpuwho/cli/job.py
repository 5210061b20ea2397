"""`gpuwho job`."""

import os
import pwd

from gpuwho import _native, places
from gpuwho.cli.observing import snapshotter_for
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import Style, warn, write
from gpuwho.errors import InputError
from gpuwho.history.windows.window_files import Mark, Marks, Window, check_id
from gpuwho.jsonline import encode
from gpuwho.live.runtime.shared_folders import create_where_entitled
from gpuwho.procs.clock import read_clock
from gpuwho.procs.user_names import user_names
from gpuwho.units import is_digits


def _uid(options: Options) -> int:
    name = options.owner
    if name is None:
        return os.geteuid()
    try:
        uid = int(name) if is_digits(name) and int(name) < (1 << 32) - 1 else pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        raise InputError(f"there is no user {name!r}") from None
    if os.geteuid() not in (0, uid):
        raise InputError("only root can address another user's jobs")
    return uid


def _find(marks: Marks, options: Options) -> Window:
    job_id = check_id(options.job_id)
    for window in marks.windows(_uid(options), job_id):
        return window
    others = marks.windows(None, job_id) if os.geteuid() == 0 and options.owner is None else []
    # To change someone else's, root must name them.
    if len(others) == 1 and options.action == "show":
        return others[0]
    names = sorted(user_names({window.uid for window in others}).values())
    hint = f"add --user {' or '.join(names)}" if names else "see `gpuwho job list`"
    raise InputError(f"{'you have' if options.owner is None else f'{options.owner} has'} no job {job_id!r}: {hint}")


def _start(marks: Marks, options: Options) -> None:
    _native.ask_ahead()
    from gpuwho.history.windows import start_stop

    job_id, uid = check_id(options.job_id), _uid(options)
    create_where_entitled(options.state_dir)
    start_stop.start(marks, snapshotter_for(options), job_id, options.cards or (), warn, uid)


def _stop(marks: Marks, options: Options) -> None:
    _native.ask_ahead()
    from gpuwho.history.windows import start_stop

    start_stop.stop(marks, snapshotter_for(options), _find(marks, options), warn)


def _show(marks: Marks, options: Options) -> None:
    from gpuwho.cli import job_text
    from gpuwho.cli.progress import Progress
    from gpuwho.history.windows.summary import summarise_process, summarise_window

    def mark_now(uuids: set[str]) -> Mark:
        from gpuwho.history.windows import start_stop

        return start_stop.mark_now(snapshotter_for(options), uuids, warn)

    state_dir, warn_once = options.state_dir or places.state_dir(), Progress().warn
    if options.pid is not None and options.owner is not None:
        raise InputError("--user goes with an id; --pid finds anyone's process")
    if options.pid is not None:
        summary = summarise_process(state_dir, options.pid, options.gpu or [], mark_now, warn_once)
    elif options.gpu:
        raise InputError("--gpu goes with --pid; --verbose shows each GPU of a window")
    else:
        summary = summarise_window(state_dir, _find(marks, options), mark_now, warn_once)
    write(
        encode(summary) + "\n" if options.json else job_text.summary(summary, options.verbose, Style(options.no_color))
    )


def _list(marks: Marks, options: Options) -> None:
    from gpuwho.cli import job_text
    from gpuwho.history.windows.summary import describe_window

    windows = marks.windows(None if os.geteuid() == 0 and options.owner is None else _uid(options))
    names, clock = user_names({window.uid for window in windows}), read_clock(places.proc_root())
    rows = [
        describe_window(window, names[window.uid], window.stop.clock if window.stop else clock)
        | {"gpus": [card.gpu for card in window.cards], "uuids": [card.uuid for card in window.cards]}
        for window in windows
    ]
    write(encode({"jobs": rows}) + "\n" if options.json else job_text.listing(rows, Style(options.no_color)))


def _remove(marks: Marks, options: Options) -> None:
    if options.reach == "all":
        count = marks.remove(_uid(options), None)
        write(f"removed {count} job{'s' * (count != 1)}\n")
    else:
        window = _find(marks, options)
        marks.remove(window.uid, window.id)


def main(options: Options) -> int:
    action = {"start": _start, "stop": _stop, "show": _show, "list": _list, "remove": _remove}[options.action]
    action(Marks(options.state_dir or places.state_dir(), warn), options)
    return 0
