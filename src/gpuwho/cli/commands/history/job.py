"""Summarise what one job or process did to its GPUs."""

import os
import pwd

from gpuwho import places
from gpuwho.cli.lost_windows import close_lost
from gpuwho.cli.options import GlobalOptions, flag, gpu_flag, json_flag, switch
from gpuwho.cli.terminal import Style, warn, warn_once, write
from gpuwho.errors import InputError
from gpuwho.history.windows import start_stop
from gpuwho.history.windows.window_files import Mark, Marks, Window, check_id
from gpuwho.jsonline import encode
from gpuwho.live.runtime.shared_folders import create_where_entitled
from gpuwho.procs.clock import read_clock
from gpuwho.procs.user_names import user_names
from gpuwho.units import is_digits


class Options(GlobalOptions):
    owner: str | None = flag("--user", "for root: this user's jobs, by name or uid", metavar="NAME")

    def run(self, marks: Marks) -> None:
        raise InputError("the action must come before `--`")  # newer versions of argparse accept `job -- list`

    def uid(self) -> int:
        name = self.owner
        if name is None:
            return os.geteuid()
        try:
            uid = int(name) if is_digits(name) and int(name) < (1 << 32) - 1 else pwd.getpwnam(name).pw_uid
        except (KeyError, ValueError):
            raise InputError(f"there is no user {name!r}") from None
        if os.geteuid() not in (0, uid):
            raise InputError("only root can address another user's jobs")
        return uid

    def sees_every_user(self) -> bool:
        return os.geteuid() == 0 and self.owner is None

    def find(self, marks: Marks, job_id: str | None) -> Window:
        job_id = check_id(job_id)
        for window in marks.windows(self.uid(), job_id):
            return window
        others = marks.windows(None, job_id) if self.sees_every_user() else []
        # Root may show another user's window without --user, but not change it.
        if len(others) == 1 and isinstance(self, Show):
            return others[0]
        names = sorted(user_names({window.uid for window in others}).values())
        hint = f"add --user {' or '.join(names)}" if names else "see `gpuwho job list`"
        raise InputError(f"{'you have' if self.owner is None else f'{self.owner} has'} no job {job_id!r}: {hint}")


class Start(Options):
    """Open a window over some GPUs."""

    job_id: str = flag("", "printable text of 1 to 64 characters", metavar="ID")
    cards: list[int | str] | None = gpu_flag("cover this GPU, in place of those in CUDA_VISIBLE_DEVICES or all")

    def run(self, marks: Marks) -> None:
        job_id, uid = check_id(self.job_id), self.uid()
        create_where_entitled(self.given_state_dir)
        start_stop.start(marks, self.snapshotter(), job_id, self.cards or (), warn, uid)


class Stop(Options):
    """Close a window."""

    job_id: str = flag("", "the window's id", metavar="ID")

    def run(self, marks: Marks) -> None:
        start_stop.stop(marks, self.snapshotter(), self.find(marks, self.job_id), warn)


class Show(Options):
    """Summarise a window, a job of the queue, or a process."""

    job_id: str | None = flag(
        "", "the id of a window, a queued job or a sweep", nargs="?", metavar="ID", group="required"
    )
    last: bool = switch("--last", "your job of the queue that started last", group="required")
    pid: int | None = flag("--pid", "a process, running or finished", type="count", metavar="PID", group="required")
    gpu: list[int | str] | None = gpu_flag("with --pid: only on this GPU")
    verbose: bool = switch("-v --verbose", "each GPU too, with its processes and events")
    json: bool = json_flag()

    def run(self, marks: Marks) -> None:
        # Imported here because they take 100 ms, which `start` and `stop` should not pay.
        from gpuwho.cli import queue_job
        from gpuwho.cli.render.job import summary
        from gpuwho.history.windows.processes import logged_indices
        from gpuwho.history.windows.summary import summarise_process, summarise_window

        def mark_now(uuids: set[str]) -> Mark:
            return start_stop.mark_now(self.snapshotter(), uuids, warn)

        if self.pid is not None and self.owner is not None:
            raise InputError("--user goes with an id; --pid finds anyone's process")
        if self.pid is not None:
            indices = logged_indices(self.state_dir, self.pid, self.gpu or [], warn_once)
            found = summarise_process(self.state_dir, self.pid, indices, mark_now, warn_once)
        elif self.gpu:
            raise InputError("--gpu goes with --pid; --verbose shows each GPU of a window")
        else:
            try:
                window = self.find(marks, self.job_id)
            except InputError:
                lookup = self.lookup()
                if not (
                    target := queue_job.latest(lookup, self.uid())
                    if self.last
                    else queue_job.named(lookup, self.job_id)
                ):
                    raise
                write(queue_job.show(target, self, self.json, self.verbose, mark_now))
                return
            found = summarise_window(
                self.state_dir, queue_job.with_parkings(window, self.state_dir), mark_now, warn_once
            )
        write(encode(found) + "\n" if self.json else summary(found, self.verbose, Style(self.no_color)))


class List(Options):
    """List the windows."""

    json: bool = json_flag()

    def run(self, marks: Marks) -> None:
        from gpuwho.cli.render.job import listing
        from gpuwho.history.windows.summary import describe_window

        windows = marks.windows(None if self.sees_every_user() else self.uid())
        names, clock = user_names({window.uid for window in windows}), read_clock(places.proc_root())
        rows = [
            describe_window(window, names[window.uid], window.stop.clock if window.stop else clock)
            | {"gpus": [card.index for card in window.cards], "uuids": [card.id for card in window.cards]}
            for window in windows
        ]
        write(encode({"jobs": rows}) + "\n" if self.json else listing(rows, Style(self.no_color)))


class Remove(Options):
    """Forget a window, and free its id."""

    job_id: str | None = flag("", "the window's id", nargs="?", metavar="ID", group="required")
    all: bool = switch("--all", "all of this user's", group="required")

    def run(self, marks: Marks) -> None:
        if self.all:
            count = marks.remove(self.uid(), None)
            write(f"removed {count} job{'s' * (count != 1)}\n")
        else:
            window = self.find(marks, self.job_id)
            marks.remove(window.uid, window.id)


class Slurm(Options):
    """For root on a Slurm node: begin or end a job, or release the GPUs of those that Slurm no longer has."""

    hook: str = flag("", "the first two read slurmd's variables", choices=["prolog", "epilog", "check"])

    def run(self, marks: Marks) -> None:
        from gpuwho.history.windows.slurm_hooks import Hooks

        if self.owner is not None:
            raise InputError("--user does not go with `job slurm`: Slurm names the job's user")
        create_where_entitled(self.given_state_dir)
        hooks = Hooks(marks, self.state_dir, self.lenient_snapshotter(), warn)
        {"prolog": hooks.prolog, "epilog": hooks.epilog, "check": hooks.check}[self.hook]()


ACTIONS = {"start": Start, "stop": Stop, "show": Show, "list": List, "remove": Remove, "slurm": Slurm}


def main(options: Options) -> None:
    marks, job_id = Marks(options.state_dir, warn_once), getattr(options, "job_id", None)
    if job_id or isinstance(options, List):
        uid = None if options.sees_every_user() else options.uid()
        close_lost(marks, options.state_dir, uid, job_id and check_id(job_id))
    options.run(marks)
