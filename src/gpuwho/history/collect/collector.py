"""The collector: one tick, or tick after tick."""

import contextlib
import os
import time
from collections.abc import Callable

import orjson

from gpuwho import files
from gpuwho.devices.readings import Fault
from gpuwho.errors import DriverError, GpuwhoError
from gpuwho.history import Line, Warn
from gpuwho.history.collect import health, meter
from gpuwho.history.collect.gauge_sampler import GaugeSampler
from gpuwho.history.collect.observation import Listing
from gpuwho.history.collect.observe import Observer
from gpuwho.history.collect.recovery import recover
from gpuwho.history.collect.summariser import Summariser
from gpuwho.history.collect.tracker import Tick
from gpuwho.history.store import gauge_files
from gpuwho.history.store.checkpoint import Checkpoint
from gpuwho.history.store.locks import RESIDENT_LOCK, WRITE_LOCK, Lock
from gpuwho.history.store.months import log_size, oversize_warning
from gpuwho.history.store.server_file import ServerFile
from gpuwho.history.store.writer import Store, create_folders
from gpuwho.live.model import Gpu, Snapshot
from gpuwho.live.runtime import published
from gpuwho.live.runtime.heartbeat import write_heartbeat
from gpuwho.live.runtime.idle import mark_idle, publish_idle
from gpuwho.live.runtime.shared_folders import create_runtime_folders
from gpuwho.live.snapshot import Snapshotter
from gpuwho.procs.host import describe_host
from gpuwho.procs.privacy import redactor
from gpuwho.text import inert

# A single tick holds the resident's lock for an instant, to see whether it is taken.
_RESIDENT_LOCK_PATIENCE_S = 0.5
_PARTING_PATIENCE_S = 1.0


class Collector:
    def __init__(
        self,
        state_dir: str,
        new_snapshotter: Callable[[], Snapshotter],
        log_limit_bytes: int,
        warn: Warn,
        echo: Callable[[list[Line]], None],
    ) -> None:
        """`new_snapshotter` is asked at each tick, so that changed rules apply. `echo` gets the events written."""
        self._state_dir = state_dir
        self._new_snapshotter = new_snapshotter
        self._snapshotter = new_snapshotter()
        self._log_limit_bytes = log_limit_bytes
        self._warn = warn
        self._echo = echo
        self._store = Store(state_dir)
        self._write_lock = Lock(state_dir, WRITE_LOCK)
        self._resident_lock = Lock(state_dir, RESIDENT_LOCK)
        self._sampler: GaugeSampler | None = None
        self._fault_recorder = health.FaultRecorder()
        self._server_file = ServerFile(state_dir, describe_host(), warn)
        self._summariser = Summariser(state_dir)
        self._listings: list[Listing] | None = None
        self._unechoed: list[Line] = []
        self._complaints: dict[str, str | None] = {}
        create_folders(state_dir)
        if os.geteuid() == 0:
            # History must not depend on the queue's folders.
            with contextlib.suppress(OSError):
                create_runtime_folders()

    def run_once(self) -> None:
        """Does nothing if another collector is at work. Raises DriverError once it has recorded the gap."""
        with contextlib.ExitStack() as held:
            held.callback(self._write_lock.release)
            if not self._write_lock.take() or not self._resident_lock.take():
                return
            self._resident_lock.release()
            checkpoint = self._recover()
            trouble, _ = self._tick(checkpoint, Observer(None))
            self._write(checkpoint)
        self._summariser.run_if_due()
        if trouble:
            raise DriverError(trouble)

    def run_resident(
        self, interval_s: float, stop_requested_within: Callable[[float], bool], keep_accounting: bool = False
    ) -> None:
        patience_ends = time.monotonic() + _RESIDENT_LOCK_PATIENCE_S
        while not self._resident_lock.take():
            if time.monotonic() > patience_ends:
                raise GpuwhoError(f"a resident collector is already running in {self._state_dir}")
            time.sleep(0.02)
        while not self._write_lock.take():
            if stop_requested_within(0.05):
                return
        checkpoint, observer = self._recover(), Observer(interval_s, keep_accounting)
        self._sampler = GaugeSampler(self._state_dir, interval_s, observer.allowance_s)
        self._write_lock.release()

        due = time.monotonic()
        while True:
            self._resident_tick(checkpoint, observer)
            now = time.monotonic()
            due += interval_s * ((now - due) // interval_s + 1)
            if stop_requested_within(due - now):
                break
        self._summariser.stop()
        with contextlib.suppress(OSError):
            published.withdraw()
            write_heartbeat({}, {}, 0)
        self._tick(checkpoint, observer, _PARTING_PATIENCE_S)
        self._store.add([], meter.close_minute(checkpoint))
        self._store.add_gauges(self._sampler.recorder.finish())
        checkpoint.gauges = ""
        self._write_lock.take(wait=True)
        self._write(checkpoint)

    def _recover(self) -> Checkpoint:
        checkpoint = recover(self._state_dir, self._warn)
        if gauge_files.parse_line(checkpoint.gauges):
            self._store.add_gauges([orjson.loads(checkpoint.gauges)])
        checkpoint.gauges = ""
        return checkpoint

    def _complain(self, topic: str, problem: object) -> None:
        """Says when a trouble begins, changes or ends, not at every tick that it lasts."""
        message = None if problem is None else str(problem)
        if isinstance(problem, OSError) and problem.filename:
            message = f"{problem.filename}: {problem.strerror}"
        if message != self._complaints.get(topic):
            self._warn(f"cannot {topic}: {message}" if message else f"can {topic} again")
        self._complaints[topic] = message

    def _attempt(self, topic: str, action: Callable[[], None]) -> None:
        try:
            action()
        except (OSError, GpuwhoError) as error:
            self._complain(topic, error)
        else:
            self._complain(topic, None)

    def _resident_tick(self, checkpoint: Checkpoint, observer: Observer) -> None:
        def reload() -> None:
            self._snapshotter = self._new_snapshotter()

        def write() -> None:
            create_folders(self._state_dir)
            if self._write_lock.take():
                try:
                    self._write(checkpoint)
                finally:
                    self._write_lock.release()

        def publish() -> None:
            if snapshot:
                life_s, runtime_dir = observer.allowance_s + 1, self._snapshotter.runtime_dir
                stays = [stay for stay in checkpoint.open if stay.idle_s and stay.seen == checkpoint.observed_until]
                files.make_folder(runtime_dir)
                publish_idle(runtime_dir, {(s.uuid, s.pid, s.ticks): s.idle_s for s in stays if s.ticks}, life_s)
                mark_idle(snapshot.gpus, runtime_dir)
                published.publish(snapshot, life_s, self._redactor())
            else:
                published.withdraw()

        def beat() -> None:
            # A driver that hangs makes every tick slow, and the collector is no less alive for it.
            life_s = observer.allowance_s + 1 + time.monotonic() - began
            problems = {topic: inert(message) for topic, message in self._complaints.items() if message}
            write_heartbeat(self._sampler.latest if self._sampler else {}, problems, life_s)

        began = time.monotonic()
        self._attempt("apply the rules and settings", reload)
        trouble, snapshot = self._tick(checkpoint, observer)
        self._complain("see the GPUs", trouble)
        self._attempt("publish for prompts", publish)
        self._attempt("write history", write)
        self._attempt("make summaries", self._summariser.start_if_due)
        self._attempt("publish its heartbeat", beat)

    def _redactor(self) -> Callable[[str], str]:
        return redactor(self._snapshotter.settings, self._snapshotter.proc_root)

    def _tick(
        self, checkpoint: Checkpoint, observer: Observer, timeout_s: float | None = None
    ) -> tuple[str | None, Snapshot | None]:
        redact = self._redactor()
        for stay in checkpoint.open:
            stay.who.cmd = redact(stay.who.cmd)
        seen, snapshot = observer.observe(self._snapshotter, checkpoint.open, redact, timeout_s)
        self._listings = seen.listings if snapshot else None
        self._summariser.note_tick(checkpoint.observed_until, seen.now, self._snapshotter.settings.queue_order == "use")
        tick = Tick(checkpoint, seen)
        self._store.add(tick.events, tick.usage)
        self._unechoed += tick.events
        patience_s = timeout_s or self._snapshotter.patience_s()
        faults = self._sampler.take_faults() if self._sampler else []
        self._check_health(checkpoint, snapshot.gpus if snapshot else [], faults, patience_s)
        if sampler := self._sampler:
            parting = timeout_s is not None
            self._store.add_gauges(sampler.tick(seen, checkpoint.open, faults, patience_s, parting))
            line = sampler.recorder.line_in_progress()
            checkpoint.gauges = orjson.dumps(line).decode() if line else ""
        return seen.trouble, snapshot

    def _check_health(self, checkpoint: Checkpoint, gpus: list[Gpu], faults: list[Fault], timeout_s: float) -> None:
        """Says what the snapshot shows. What is recorded now is in the next one."""
        for message in health.changes(checkpoint.failing, gpus):
            self._warn(message)
        energies = {each.device.key: each.energy_mj for each in self._listings or () if each.energy_mj is not None}
        self._attempt(
            "record XIDs", lambda: self._fault_recorder.tick(self._snapshotter, gpus, energies, faults, timeout_s)
        )

    def _describe_server(self, checkpoint: Checkpoint) -> None:
        name, listings = self._snapshotter.settings.server_name, self._listings or ()
        devices = {listing.device: not listing.trouble for listing in listings}
        # A card that cannot be read may be one that the checkpoint never knew.
        present = set(checkpoint.devices) if self._listings is not None and all(each.id for each in devices) else None
        now = checkpoint.observed_until or time.time()
        checkpoint.server_id = self._server_file.update(checkpoint.server_id, name, devices, present, now)

    def _write(self, checkpoint: Checkpoint) -> None:
        multiple = 0
        if self._log_limit_bytes:
            size_bytes = log_size(self._state_dir)
            multiple = max(size_bytes - 1, 0) // self._log_limit_bytes
            if multiple > checkpoint.log_warned:
                self._warn(oversize_warning(size_bytes, self._log_limit_bytes))
        checkpoint.log_warned = multiple
        self._attempt("describe this server", lambda: self._describe_server(checkpoint))
        self._store.commit(checkpoint)
        written, self._unechoed = self._unechoed, []
        self._echo(written)
        self._attempt("compress a finished month", lambda: self._store.compress_finished_months(time.time()))
