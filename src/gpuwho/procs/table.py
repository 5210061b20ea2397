"""What is remembered of the processes on the GPUs, between one snapshot and the next."""

import posix
from time import CLOCK_BOOTTIME, clock_gettime, monotonic, time

from gpuwho import files, places
from gpuwho._native import PidfdSet, read_start_ticks
from gpuwho.errors import InputError
from gpuwho.procs.boot import TICKS_PER_S, BootClock
from gpuwho.procs.owners import UNREADABLE, attribute
from gpuwho.procs.owners.sources import Sources
from gpuwho.procs.reader import ProcReader
from gpuwho.procs.user_names import user_names
from gpuwho.settings import Settings

# Each snapshot checks that a pid is still the same process. Its owner and command are read again this often.
_REFRESH_S = 0.9
# The kernel counts CPU time in hundredths of a second, so a reading this recent is as good as new.
_LOAD_LIFE_S = 0.01
_SHORTEST_CPU_SPAN_S = 0.5
# Cgroups and ancestors seldom change, so the owner is worked out again only this often, or when the user changes.
_ATTRIBUTION_LIFE_S = 5.0


class Record:
    """One process, whichever GPUs it is on. Once it is in the table, only its `load` can change, to None."""

    __slots__ = (
        "pid", "start_ticks", "start", "uid", "user", "cmd", "is_daemon",
        "attribution", "attributed_until", "load", "cpu_percent", "cpu_mark",
    )  # fmt: skip

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.start_ticks: int | None = None
        self.start = 0
        self.uid = -1
        self.user = "unknown"
        self.cmd = ""
        self.is_daemon = False
        """Whether it is one of the driver's own programs, which work for other processes."""
        self.attribution = UNREADABLE
        self.attributed_until = 0.0
        self.load: tuple[int, int] | None = None
        """Its CPU time in ticks and its resident pages."""
        self.cpu_percent: float | None = None
        """Its share of a core since the reading before. At the first, that of its life so far, as in ps."""
        self.cpu_mark = (0.0, 0)
        """The seconds since boot, and its CPU ticks, that the next share is counted from."""

    def count_cpu(self, before: "Record | None", read_at: float) -> None:
        if before:
            self.cpu_percent, self.cpu_mark = before.cpu_percent, before.cpu_mark
        else:
            born, roughly = (self.start_ticks or 0) / TICKS_PER_S, read_at - (time() - self.start)
            # A /proc that is mounted from elsewhere may count from another boot.
            self.cpu_mark = born if abs(born - roughly) < 3 else roughly, 0
        then, ticks_then = self.cpu_mark
        if self.load and read_at - then >= _SHORTEST_CPU_SPAN_S:
            self.cpu_percent = round(100 * (self.load[0] - ticks_then) / TICKS_PER_S / (read_at - then), 1)
            self.cpu_mark = read_at, self.load[0]

    def is_at_rest(self) -> bool:
        """Whether it has used too little CPU of late to be feeding a GPU."""
        return bool(self.load and (self.load[0] < TICKS_PER_S / 10 or (self.cpu_percent or 0) <= 2))


class ProcessTable:
    """Safe to share between threads: its state is replaced whole, never changed in place."""

    def __init__(self, root: str, settings: Settings, daemon_names: tuple[str, ...]) -> None:
        self.root, self.settings, self._daemon_names = root, settings, daemon_names
        if not files.is_folder(root):
            raise InputError(f"{root} is not a directory: GPUWHO_PROC_ROOT must name a mounted /proc")
        self._root = places.encoded(root)
        self._reader = ProcReader(self._root)
        self._clock = BootClock(root)
        self._state: tuple[dict[int, Record], float, PidfdSet] = ({}, 0.0, PidfdSet({}))

    def read_afresh(self, deadline: float) -> None:
        """As `refresh_if_due`, but at once, and keeping nothing of what was known of them."""
        records, (known, _, pidfds) = dict[int, Record](), self._state
        self._read(records, list(known), deadline)
        self._state = records, monotonic() + _REFRESH_S, pidfds

    def warm_up(self) -> None:
        """Does what the first reading does once, whichever processes it is of. It waits for no name."""
        user_names({posix.geteuid()}, deadline=0)
        self._reader.read([posix.getpid()])
        self._clock.boot_time()

    def refresh_if_due(self, deadline: float, for_load: bool = False) -> None:
        """Read the known processes again. Best called while the driver is being asked."""
        known, fresh_until, pidfds = self._state
        now = monotonic()
        if now >= fresh_until or (for_load and now >= fresh_until - _REFRESH_S + _LOAD_LIFE_S):
            records = known.copy()
            self._read(records, list(records), deadline)
            self._state = records, now + _REFRESH_S, pidfds

    def describe(self, pids: set[int], deadline: float) -> dict[int, Record]:
        """A record for each of `pids`. All others are forgotten."""
        self.refresh_if_due(deadline)
        known, fresh_until, pidfds = self._state
        if pids == pidfds.pids == known.keys() and pidfds.all_running():
            return known
        records = {pid: known[pid] for pid in pids & known.keys()}
        unchanged = pidfds.all_running() and len(records) == len(known)
        self._forget_reused(records, list(records.keys() - pidfds.pids if unchanged else records))
        unread = list(pids - records.keys())
        self._read(records, unread, deadline)
        # Pidfds repay their cost only from the second snapshot on.
        if self._root == b"/proc" and known and (unread or not unchanged or not pidfds.pids):
            pidfds = PidfdSet({pid: record.start_ticks for pid, record in records.items() if record.start_ticks})
        self._state = records, fresh_until, pidfds
        return records

    def _forget_reused(self, records: dict[int, Record], pids: list[int]) -> None:
        for pid, ticks in zip(pids, read_start_ticks(self._root, pids), strict=True):
            if ticks is not None and pid in records and ticks != records[pid].start_ticks:
                del records[pid]

    def _read(self, records: dict[int, Record], pids: list[int], deadline: float) -> None:
        if not pids:
            return
        facts, read_at = self._reader.read(pids), clock_gettime(CLOCK_BOOTTIME)
        names = user_names({found.uid for found in facts.values() if found}, deadline)
        boot_time, now = self._clock.boot_time(), monotonic()
        sources = Sources(self.root, self.settings, deadline)
        for pid, found in facts.items():
            before = records.get(pid)
            if found is None:
                records[pid] = before or Record(pid)
                records[pid].load = None
                continue
            if before and before.start_ticks != found.start_ticks:
                before = None
            record = records[pid] = Record(pid)
            record.start_ticks, record.start = found.start_ticks, boot_time + found.start_ticks // TICKS_PER_S
            record.uid, record.user = found.uid, names[found.uid]
            record.load = found.load
            record.count_cpu(before, read_at)
            # A process that is exiting has lost its command line already, and may have left its cgroup.
            exiting = before if not found.command else None
            if exiting:
                record.cmd, record.is_daemon = exiting.cmd, exiting.is_daemon
            else:
                record.cmd = found.command or found.name
                record.is_daemon = (found.program or found.name).endswith(self._daemon_names)
            if before and before.user == record.user and (exiting or now < before.attributed_until):
                record.attribution, record.attributed_until = before.attribution, before.attributed_until
            else:
                record.attribution = attribute(pid, found, record.user, sources)
                record.attributed_until = now + _ATTRIBUTION_LIFE_S


_tables: dict[str, ProcessTable] = {}
# A child that goes on to close every descriptor must find none of ours among them.
posix.register_at_fork(after_in_child=_tables.clear)


def table_for(root: str, settings: Settings, daemon_names: tuple[str, ...]) -> ProcessTable:
    table = _tables.get(root)
    if table is None or table.settings is not settings:
        table = _tables[root] = ProcessTable(root, settings, daemon_names)
    return table
