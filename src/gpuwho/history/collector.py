"""The collector: one tick, or tick after tick."""

import contextlib
import os
import time
from collections.abc import Callable

import orjson

from gpuwho.errors import DriverError, GpuwhoError
from gpuwho.history import Line, Warn, gauges, meter
from gpuwho.history.identity import Registrar
from gpuwho.history.instruments import Instruments
from gpuwho.history.ledger import Ledger
from gpuwho.history.locks import RESIDENT_LOCK, WRITE_LOCK, Lock
from gpuwho.history.lookout import Lookout
from gpuwho.history.months import log_size, oversize_warning
from gpuwho.history.recovery import recover
from gpuwho.history.store import Store, create_folders
from gpuwho.history.tracker import Tick
from gpuwho.live import published
from gpuwho.live.model import Gpu, Snapshot
from gpuwho.live.observer import Observer
from gpuwho.live.privacy import keeps_arguments, program_name
from gpuwho.live.shared_folders import create_runtime_folders

# A single tick holds the resident's lock for an instant, to see whether it is taken.
_RESIDENT_LOCK_PATIENCE_S = 0.5
_PARTING_PATIENCE_S = 1.0


class Collector:
    def __init__(
        self,
        state_dir: str,
        new_observer: Callable[[], Observer],
        log_limit_bytes: int,
        warn: Warn,
        echo: Callable[[list[Line]], None],
    ) -> None:
        """`new_observer` is asked at each tick, so that changed rules apply. `echo` gets the events written."""
        self._state_dir = state_dir
        self._new_observer = new_observer
        self._observer = new_observer()
        self._log_limit_bytes = log_limit_bytes
        self._warn = warn
        self._echo = echo
        self._store = Store(state_dir)
        self._write_lock = Lock(state_dir, WRITE_LOCK)
        self._resident_lock = Lock(state_dir, RESIDENT_LOCK)
        self._instruments: Instruments | None = None
        self._registrar = Registrar(state_dir, warn)
        self._gpus: list[Gpu] | None = None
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
            ledger = self._recover()
            trouble, _ = self._tick(ledger, Lookout(None))
            self._write(ledger)
        if trouble:
            raise DriverError(trouble)

    def run_resident(self, interval_s: float, stop_requested_within: Callable[[float], bool]) -> None:
        patience_ends = time.monotonic() + _RESIDENT_LOCK_PATIENCE_S
        while not self._resident_lock.take():
            if time.monotonic() > patience_ends:
                raise GpuwhoError(f"a resident collector is already running in {self._state_dir}")
            time.sleep(0.02)
        while not self._write_lock.take():
            if stop_requested_within(0.05):
                return
        ledger, lookout = self._recover(), Lookout(interval_s)
        self._instruments = Instruments(self._state_dir, interval_s, lookout.allowance_s)
        self._write_lock.release()

        due = time.monotonic()
        while True:
            self._resident_tick(ledger, lookout)
            now = time.monotonic()
            due += interval_s * ((now - due) // interval_s + 1)
            if stop_requested_within(due - now):
                break
        with contextlib.suppress(OSError):
            published.withdraw()
        self._tick(ledger, lookout, _PARTING_PATIENCE_S)
        self._store.add([], meter.close_minute(ledger))
        self._store.add_gauges(self._instruments.recorder.finish())
        ledger.gauges = ""
        self._write_lock.take(wait=True)
        self._write(ledger)

    def _recover(self) -> Ledger:
        ledger = recover(self._state_dir, self._warn)
        if left_in_progress := gauges.parse_line(ledger.gauges):
            self._store.add_gauges([left_in_progress])
        ledger.gauges = ""
        return ledger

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

    def _resident_tick(self, ledger: Ledger, lookout: Lookout) -> None:
        def reload() -> None:
            self._observer = self._new_observer()

        def write() -> None:
            create_folders(self._state_dir)
            if self._write_lock.take():
                try:
                    self._write(ledger)
                finally:
                    self._write_lock.release()

        def publish() -> None:
            if snapshot:
                published.publish(snapshot, lookout.allowance_s + 1, self._redactor())
            else:
                published.withdraw()

        self._attempt("apply the rules and settings", reload)
        trouble, snapshot = self._tick(ledger, lookout)
        self._complain("see the GPUs", trouble)
        self._attempt("publish for prompts", publish)
        self._attempt("write history", write)

    def _redactor(self) -> Callable[[str], str]:
        return str if keeps_arguments(self._observer.settings, self._observer.proc_root) else program_name

    def _tick(
        self, ledger: Ledger, lookout: Lookout, timeout_s: float | None = None
    ) -> tuple[str | None, Snapshot | None]:
        redact = self._redactor()
        for stay in ledger.open:
            stay.who.cmd = redact(stay.who.cmd)
        seen, snapshot = lookout.observe(self._observer, redact, timeout_s)
        self._gpus = snapshot.gpus if snapshot else None
        tick = Tick(ledger, seen)
        self._store.add(tick.events, tick.usage)
        self._unechoed += tick.events
        if instruments := self._instruments:
            patience_s = timeout_s or self._observer.patience_s()
            self._store.add_gauges(instruments.tick(seen, ledger.open, patience_s, parting=timeout_s is not None))
            line = instruments.recorder.line_in_progress()
            ledger.gauges = orjson.dumps(line).decode() if line else ""
        return seen.trouble, snapshot

    def _write(self, ledger: Ledger) -> None:
        multiple = 0
        if self._log_limit_bytes:
            size_bytes = log_size(self._state_dir)
            multiple = max(size_bytes - 1, 0) // self._log_limit_bytes
            if multiple > ledger.log_warned:
                self._warn(oversize_warning(size_bytes, self._log_limit_bytes))
        ledger.log_warned = multiple
        name = self._observer.settings.server_name
        self._attempt("describe this server", lambda: self._registrar.record(ledger, name, self._gpus))
        self._store.commit(ledger)
        written, self._unechoed = self._unechoed, []
        self._echo(written)
        self._attempt("compress a finished month", lambda: self._store.compress_finished_months(time.time()))
