"""`gpuwho job show` for a job of the queue: its result, and a summary of the time that it had its cards."""

from gpuwho import places
from gpuwho.cli.options import GlobalOptions
from gpuwho.cli.render import job as job_text
from gpuwho.cli.render.results import table
from gpuwho.cli.terminal import Style, warn_once
from gpuwho.devices import Device
from gpuwho.errors import DriverError, InputError
from gpuwho.history.windows.summary import MarkNow, summarise_window
from gpuwho.history.windows.window_files import Mark, Window
from gpuwho.jsonline import encode
from gpuwho.live.model import with_slices
from gpuwho.live.runtime import leases
from gpuwho.procs.clock import Clock
from gpuwho.procs.user_names import user_names
from gpuwho.queue.results.lookup import Lookup, NoSuchJob
from gpuwho.queue.results.records import Record, by_queue_id
from gpuwho.queue.results.targets import Target
from gpuwho.text import inert


def named(lookup: Lookup, text: str | None) -> Target | None:
    try:
        return lookup.find(text or "")
    except NoSuchJob:
        return None


def latest(lookup: Lookup, uid: int) -> Target:
    """Of those that have started. A sweep stands for its latest task."""
    records = [record for target in lookup.of_user(uid) for record in target.records() if record.began is not None]
    if not records:
        raise InputError("no job of yours has been started by the queue lately")
    return lookup.find(max(records, key=lambda record: record.began or 0).job.public_id)


def _pids(record: Record) -> tuple[int, ...]:
    lease = None if record.job.result else leases.read_lease(places.runtime_dir(), record.job.id)
    return (
        (*leases.survivors(lease), lease.parking.process[0] if lease.parking else lease.wrapper[0])
        if lease
        else record.job.pids
    )


def with_parkings(window: Window, state_dir: str) -> Window:
    """For the window of a `run --job`. Its pids tell it from a job of the same user that had the card meanwhile."""
    since = window.start.clock.now
    if not (
        window.run_as and (record := by_queue_id(state_dir, places.runtime_dir(), window.uid, window.run_as, since))
    ):
        return window
    pids = _pids(record) if record.job.parkings else ()
    return window._replace(pids=pids, parkings=record.job.parkings, parked_s=round(record.parked_s, 3))


def _window(record: Record, began: float, options: GlobalOptions) -> Window:
    """Nobody read the counters at its ends, which would have slowed the hand-over. The collector's readings serve."""
    job = record.job
    try:
        known = {gpu.uuid: gpu.device for gpu in with_slices(options.snapshotter().snapshot(with_leases=False).gpus)}
    except DriverError:
        known = {}

    def mark(moment: float) -> Mark:
        return Mark(Clock(moment, 0.0, None, None), {}, blind=True)

    end = mark(job.ended) if job.result else None
    units = [known.get(unit_id) or Device(unit_id, -1) for unit_id in job.gpus]
    cards = [known.get(unit.parent, unit) if unit.parent else unit for unit in units]
    window = Window(
        job.public_id, job.uid, cards, mark(began), end, True, job.id, not record.is_end_known, _pids(record)
    )
    return window._replace(slices=tuple(unit.key for unit in units if unit.parent), parkings=job.parkings)


def show(target: Target, options: GlobalOptions, as_json: bool, verbose: bool, mark_now: MarkNow) -> str:
    records, user, style = target.records(), user_names({target.job.uid})[target.job.uid], Style(options.no_color)
    if target.is_sweep:
        head = {"id": target.id, "name": target.job.name or None, "uid": target.job.uid, "user": user}
        head |= {"state": "done" if target.is_done() else "open", "failed": len(target.failures())}
        if as_json:
            return encode(head | {"tasks": [record.to_json(user) for record in records]}) + "\n"
        return "\n".join([*table(records, style), inert(target.outcome())]) + "\n"

    (record,) = records
    facts = record.to_json(user)
    about = [f"it {record.outcome()}", f"command: {record.job.cmd}", *[f"log: {record.log}"] * bool(record.log)]
    if record.began is None or not record.job.gpus:
        return (encode(facts) if as_json else "\n  ".join(map(inert, [f"job {target.id} of {user}", *about]))) + "\n"
    window = _window(record, record.began, options)
    found = summarise_window(options.state_dir, window, mark_now, warn_once, has_marks=False)
    # A lost job has no known run time. Its summary covers the time up to the last sign of it.
    found |= facts | {"run_s": found["run_s"]} if record.run_s is None else facts
    return encode(found) + "\n" if as_json else job_text.summary(found, verbose, style, about)
