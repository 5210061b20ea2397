# cython: language_level=3, binding=False, auto_pickle=False
"""The compiled core: turns what the C code read into Python objects. Internal."""

from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_get_thread_ident, PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t
from libc.stdlib cimport atoi, calloc, free, getenv, realloc
from libc.string cimport strcpy, strlen
from posix.signal cimport sigaddset, sigemptyset, siginfo_t, sigset_t
from posix.time cimport timespec
from posix.unistd cimport getpid

cimport core

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    int PY_LOCK_ACQUIRED

NOT_SUPPORTED = core.NVML_ERROR_NOT_SUPPORTED
NO_PERMISSION = core.NVML_ERROR_NO_PERMISSION
NOT_FOUND = core.NVML_ERROR_NOT_FOUND
INSUFFICIENT_SIZE = core.NVML_ERROR_INSUFFICIENT_SIZE
DRIVER_NOT_LOADED = core.NVML_ERROR_DRIVER_NOT_LOADED
LIBRARY_NOT_FOUND = core.NVML_ERROR_LIBRARY_NOT_FOUND
FUNCTION_NOT_FOUND = core.NVML_ERROR_FUNCTION_NOT_FOUND
GPU_IS_LOST = core.NVML_ERROR_GPU_IS_LOST
RESET_REQUIRED = core.NVML_ERROR_RESET_REQUIRED
BLOCKED_BY_SYSTEM = core.NVML_ERROR_OPERATING_SYSTEM
VERSION_MISMATCH = core.NVML_ERROR_LIB_RM_VERSION_MISMATCH
UNKNOWN_ERROR = core.NVML_ERROR_UNKNOWN
FORKED_MID_CALL = core.DRIVER_FORKED_MID_CALL

# A signal taken by another thread does not interrupt our sleep, so look for one this often.
cdef double SIGNAL_CHECK_S = 0.1


class DriverFailure(Exception):
    """The driver could not be loaded or asked. The arguments are its code and the loader's words."""


cdef str decode(const char *text, size_t length):
    return PyUnicode_DecodeUTF8(text, length, "replace")


cdef object text_or_none(const char *text):
    return decode(text, strlen(text)) if text[0] else None


cdef object bytes_or_none(uint64_t count):
    return None if count == core.BYTES_UNKNOWN else count


cdef core.worker *new_worker(core.job_function run, core.job_function dispose, void *job) except NULL:
    cdef core.worker *worker = core.worker_new(run, dispose, job) if job else NULL
    if not worker:
        free(job)
        raise MemoryError
    return worker


cdef int submit(core.worker *worker) except -1:
    cdef int error = core.worker_submit(worker)
    if error:
        raise OSError(error, "cannot start a thread")
    return 0


cdef bint finished_by(core.worker *worker, double deadline) except -1:
    cdef bint finished
    while True:
        with nogil:
            finished = core.worker_wait(worker, min(deadline - core.monotonic_s(), SIGNAL_CHECK_S))
        if finished or core.monotonic_s() >= deadline:
            return finished
        PyErr_CheckSignals()


cdef class Card:
    """What the driver said of one GPU. Sizes are bytes; None is unknown."""

    cdef readonly object name, uuid, util, total, used, free, reserved
    cdef readonly int failure, memory_failure
    cdef readonly bint mig
    cdef readonly dict compute, graphics


cdef int add_holder(dict sizes, object key, object size) except -1:
    # A process with two contexts is listed twice, each time with its whole memory.
    known = sizes.get(key)
    if known is None or (size is not None and size > known):
        sizes[key] = size
    return 0


cdef Card convert_card(core.card *source, core.holder *holders):
    cdef Card card = Card.__new__(Card)
    card.name, card.uuid = text_or_none(source.name), text_or_none(source.uuid)
    card.util = source.util_percent if source.util_percent >= 0 else None
    card.total, card.used = bytes_or_none(source.total_bytes), bytes_or_none(source.used_bytes)
    card.free, card.reserved = bytes_or_none(source.free_bytes), bytes_or_none(source.reserved_bytes)
    card.failure, card.memory_failure, card.mig = source.failure, source.memory_failure, source.mig
    card.compute, card.graphics = {}, {}

    cdef dict by_instance = {}
    cdef core.holder *holder
    cdef size_t i
    for i in range(source.holder_count):
        holder = &holders[source.first_holder + i]
        pid, size = holder.pid, bytes_or_none(holder.used_bytes)
        if holder.mig_slot:
            add_holder(by_instance, (pid, holder.mig_slot), size)
        elif not holder.graphics:
            add_holder(card.compute, pid, size)
        elif pid not in card.compute:
            add_holder(card.graphics, pid, size)
    for (pid, _), size in by_instance.items():
        known = card.compute.get(pid)
        card.compute[pid] = size if known is None else known + (size or 0)
    return card


# One thread makes every driver call, and callers take turns at it.
cdef core.survey *survey = <core.survey *>calloc(1, sizeof(core.survey))
cdef core.worker *driver_worker = new_worker(core.survey_run, core.survey_free, survey)
cdef PyThread_type_lock driver_turn = NULL
cdef int driver_turn_host = 0
cdef unsigned long asked_ahead_by = 0
# Where the launcher's child will put the first answer, or 0.
cdef int handover_pipe = atoi(getenv(core.HANDOVER_VARIABLE)) if getenv(core.HANDOVER_VARIABLE) else 0


cdef PyThread_type_lock turn_lock() except NULL:
    global driver_turn, driver_turn_host, asked_ahead_by
    # After a fork, the thread that held the old lock no longer exists.
    if driver_turn_host != getpid():
        driver_turn = PyThread_allocate_lock()
        if not driver_turn:
            raise MemoryError
        driver_turn_host, asked_ahead_by = getpid(), 0
    return driver_turn


cdef int take_turn(PyThread_type_lock lock, double deadline) except -1:
    cdef bint taken = PyThread_acquire_lock(lock, NOWAIT_LOCK)
    cdef double left_s
    while not taken:
        PyErr_CheckSignals()
        left_s = min(deadline - core.monotonic_s(), SIGNAL_CHECK_S)
        if left_s <= 0:
            raise TimeoutError
        with nogil:
            taken = PyThread_acquire_lock_timed(lock, <long long>(left_s * 1e6), 1) == PY_LOCK_ACQUIRED
    return 0


cdef bint take_handover(double deadline) except -1:
    global handover_pipe
    cdef int pipe_end = handover_pipe
    cdef bint arrived = False
    handover_pipe = 0
    while not arrived:
        PyErr_CheckSignals()
        with nogil:
            arrived = core.handover_arrived(pipe_end, min(deadline - core.monotonic_s(), SIGNAL_CHECK_S))
        if not arrived and core.monotonic_s() >= deadline:
            raise TimeoutError
    return core.handover_receive(survey, pipe_end)


def ask_ahead():
    """Begin this thread's next read_cards() now, so that the driver works while the caller does."""
    global asked_ahead_by
    cdef PyThread_type_lock lock = turn_lock()
    if handover_pipe or not PyThread_acquire_lock(lock, NOWAIT_LOCK):
        return
    asked_ahead_by = 0
    if core.worker_wait(driver_worker, 0):
        survey.always_read_mps = False
        if core.worker_submit(driver_worker) == 0:
            asked_ahead_by = PyThread_get_thread_ident()
    PyThread_release_lock(lock)


def driver_started():
    """Whether the driver's slow start-up is behind us."""
    return survey.driver_started


def read_cards(double timeout_s, bint always_read_mps):
    """Ask the driver about every GPU. Raises DriverFailure or TimeoutError."""
    global asked_ahead_by
    cdef double deadline = core.monotonic_s() + timeout_s
    cdef PyThread_type_lock lock = turn_lock()
    cdef size_t i
    take_turn(lock, deadline)
    try:
        # A run that an earlier caller gave up on is stale by now: let it end, then ask again.
        if not finished_by(driver_worker, deadline):
            raise TimeoutError
        answered = take_handover(deadline) if handover_pipe else asked_ahead_by == PyThread_get_thread_ident()
        if not answered or always_read_mps:
            survey.always_read_mps = always_read_mps
            submit(driver_worker)
            if not finished_by(driver_worker, deadline):
                raise TimeoutError
        if survey.failure:
            raise DriverFailure(survey.failure, text_or_none(survey.failure_detail))
        return [convert_card(&survey.cards[i], survey.holders) for i in range(survey.card_count)]
    finally:
        asked_ahead_by = 0
        PyThread_release_lock(lock)


cdef class ProcessFacts:
    """What /proc said of one process."""

    cdef readonly object start_ticks, parent_pid, uid
    cdef readonly str name, command, program
    cdef readonly bint zombie


cdef ProcessFacts convert_process(core.process *source):
    if not source.readable:
        return None
    cdef ProcessFacts facts = ProcessFacts.__new__(ProcessFacts)
    facts.start_ticks, facts.parent_pid, facts.uid = source.stat.start_ticks, source.stat.parent_pid, source.uid
    facts.name = decode(source.stat.name, source.stat.name_length)
    facts.command = decode(source.command, source.command_length)
    facts.program = decode(source.command, source.program_length)
    facts.zombie = source.stat.state in b"ZX"
    return facts


cdef class ProcessReader:
    """Reads processes on a thread of its own. Not to be shared between threads."""

    cdef core.worker *worker
    cdef core.process_batch *batch
    cdef readonly bint in_use

    def __cinit__(self, bytes root not None):
        if len(root) >= core.PATH_MAX:
            raise ValueError("the path of /proc is too long")
        self.batch = <core.process_batch *>calloc(1, sizeof(core.process_batch))
        self.worker = new_worker(core.process_batch_run, core.process_batch_free, self.batch)
        strcpy(self.batch.root, root)

    def __dealloc__(self):
        if self.worker:
            core.worker_retire(self.worker)

    def start(self, list pids not None, skip_command_of=()):
        """Begin reading these processes."""
        if self.in_use:
            raise RuntimeError("the reader has not finished")
        cdef void *room = realloc(self.batch.processes, (len(pids) + 1) * sizeof(core.process))
        if not room:
            raise MemoryError
        self.batch.processes, self.batch.count, self.batch.done = <core.process *>room, 0, 0
        for pid in pids:
            self.batch.processes[self.batch.count].pid = pid
            self.batch.processes[self.batch.count].skip_command = pid in skip_command_of
            self.batch.count += 1
        submit(self.worker)
        self.in_use = True

    def finish(self, double timeout_s):
        """The facts, or None, for each pid in order. A short list: the next pid's read is stuck."""
        cdef size_t i
        if finished_by(self.worker, core.monotonic_s() + timeout_s):
            self.in_use = False
        return [convert_process(&self.batch.processes[i]) for i in range(self.batch.done)]


cdef class Lifelines:
    """Holds on to processes of our own /proc, given as {pid: start ticks}. `pids` are those that it got hold of."""

    cdef core.lifelines lines
    cdef readonly frozenset pids

    def __cinit__(self, dict start_ticks not None):
        self.pids = frozenset([pid for pid, ticks in start_ticks.items() if core.lifelines_add(&self.lines, pid, ticks)])

    def __dealloc__(self):
        core.lifelines_close(&self.lines)

    def hold(self):
        """Whether all of `pids` are still running, and so are still the same processes."""
        return core.lifelines_hold(&self.lines)


def read_lineage(bytes root not None, unsigned int pid):
    """A process's facts without its command line, which is the part that can block; None if it cannot be read."""
    cdef core.process process
    process.pid, process.skip_command = pid, True
    process.readable = core.read_process(root, &process)
    return convert_process(&process)


def read_start_ticks(bytes root not None, list pids not None):
    """Each process's start time, in clock ticks since boot; None where it cannot be read."""
    cdef const char *path = root
    cdef size_t i, count = len(pids)
    cdef core.proc_stat stat
    cdef long long *values = <long long *>calloc(count + 1, sizeof(long long))
    if not values:
        raise MemoryError
    try:
        for i in range(count):
            values[i] = pids[i]
        with nogil:
            for i in range(count):
                values[i] = <long long>stat.start_ticks if core.read_stat(path, values[i], &stat) else -1
        return [values[i] if values[i] >= 0 else None for i in range(count)]
    finally:
        free(values)


def fnmatch(bytes pattern not None, bytes text not None):
    """libc's fnmatch with no flags, which differs from Python's in escapes and classes."""
    return core.fnmatch(pattern, text, 0) == 0


def open_pidfd(unsigned int pid):
    """conda's Pythons are built without os.pidfd_open."""
    cdef int descriptor = core.open_pidfd(pid)
    if descriptor < 0:
        PyErr_SetFromErrno(OSError)
    return descriptor


def take_life_lock(int descriptor):
    return core.life_lock_take(descriptor)


def life_lock_is_held(int descriptor):
    return core.life_lock_is_held(descriptor)


def unread_bytes(int descriptor):
    return core.unread_bytes(descriptor)


def adopt_orphans():
    return core.adopt_orphans()


def await_signal(numbers, double timeout_s):
    """The number, code and sender's uid of one of these blocked signals. None: the time ran out, or was interrupted.

    Python's own sigtimedwait returns garbage if the process was stopped until after the deadline.
    """
    cdef sigset_t wanted
    cdef siginfo_t info
    cdef timespec timeout
    cdef int received
    sigemptyset(&wanted)
    for number in numbers:
        sigaddset(&wanted, number)
    timeout_s = min(max(timeout_s, 0), 86400)
    timeout.tv_sec = <long>timeout_s
    timeout.tv_nsec = <long>((timeout_s - timeout.tv_sec) * 1e9)
    with nogil:
        received = core.sigtimedwait(&wanted, &info, &timeout)
    return (received, info.si_code, info.si_uid) if received > 0 else None
