# NVIDIA's back end: turns a survey into DeviceStates. Only gpuwho.devices calls it.

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    int PY_LOCK_ACQUIRED

cdef extern from "nvidia/driver.h" nogil:
    int NVML_ERROR_NOT_SUPPORTED
    bint c_driver_started "driver_started"()
    cpdef int driver_borrow()
    cpdef void driver_give_back()

cdef extern from "nvidia/survey.h" nogil:
    const uint64_t BYTES_UNKNOWN

    struct holder:
        unsigned int pid, util_sum, util_samples
        bint graphics
        uint64_t used_bytes

    struct gauges:
        int64_t celsius, milliwatts, limit_milliwatts, sm_megahertz, memory_megahertz, fan_percent, throttle_reasons

    struct slice_shape:
        char profile[1]
        unsigned int slot, parts, card_parts
        int64_t instance

    struct card:
        char name[1]
        char uuid[1]
        int failure, memory_failure, mig_failure, util_percent
        int64_t ecc_uncorrected
        bint mig, keeps_pages, reservation_counts_as_used, has_gauges, has_utils
        gauges gauges
        uint64_t total_bytes, used_bytes, free_bytes, reserved_bytes
        size_t first_holder, holder_count, first_slice, slice_count
        slice_shape shape

    struct survey_job "survey":
        bint always_read_mps, with_details
        int failure
        char failure_detail[1]
        card *cards
        card *slices
        size_t card_count
        holder *holders

    void survey_run(void *) noexcept

cdef extern from "nvidia/handover.h" nogil:
    const char *HANDOVER_VARIABLE
    bint handover_arrived(int pipe_end, double timeout_s)
    bint handover_receive(survey_job *, int pipe_end)

# The reservation is 480 MiB on an idle H100.
cdef uint64_t RESERVATION_ALLOWANCE = 512 << 20


class DriverFailure(Exception):
    """The driver could not be loaded or asked. The arguments are its code and the loader's message."""


cdef object text_or_none(const char *text):
    return decode(text, strlen(text)) if text[0] else None


cdef object bytes_or_none(uint64_t count):
    return None if count == BYTES_UNKNOWN else count


cdef int add_holder(dict sizes, object key, object size) except -1:
    # A process with two contexts is listed twice, each time with its whole memory.
    known = sizes.get(key)
    if known is None or (size is not None and size > known):
        sizes[key] = size
    return 0


cdef object convert_holders(card *source, DeviceState state):
    """Returns the bytes that they account for."""
    cdef dict compute = {}, graphics = {}
    cdef holder *listed
    cdef size_t i
    for i in range(source.holder_count):
        listed = &latest.holders[source.first_holder + i]
        pid, size = listed.pid, bytes_or_none(listed.used_bytes)
        if not listed.graphics:
            add_holder(compute, pid, size)
        elif pid not in compute:
            add_holder(graphics, pid, size)
    state.holders, state.has_graphics = compute, len(graphics) > 0
    return total_size(compute) + total_size(graphics)


cdef object total_size(dict sizes):
    total = 0
    for size in sizes.values():
        total += size or 0
    return total


cdef int set_unattributed(DeviceState state, object attributed) except -1:
    if state.used is not None and state.failure is None:
        state.unattributed = max(state.used - attributed, 0)
    return 0


cdef object figure_or_none(int64_t figure, bint is_milli=False):
    if figure < 0:
        return None
    return figure / 1000.0 if is_milli else <object>figure


cdef tuple throttle_reasons(int64_t mask):
    """Without being idle and the clocks that someone has set, which are no trouble."""
    # The bit for a slowdown by the hardware comes with that of its cause, if the cause is known.
    mask &= ~0x8 if mask & 0xC0 else ~0
    names = (0x4, "power"), (0x60, "thermal"), (0x80, "power_brake"), (0x8, "hardware"), (0x10, "sync_boost")
    return tuple([name for bits, name in names if mask & bits])


cdef int convert_details(card *source, DeviceState state) except -1:
    cdef gauges *read = &source.gauges
    cdef holder *listed
    cdef size_t i
    state.gauges = {
        "temperature_c": figure_or_none(read.celsius),
        "power_w": figure_or_none(read.milliwatts, True),
        "power_limit_w": figure_or_none(read.limit_milliwatts, True),
        "sm_clock_mhz": figure_or_none(read.sm_megahertz),
        "mem_clock_mhz": figure_or_none(read.memory_megahertz),
        "fan_percent": figure_or_none(read.fan_percent),
        "throttled": throttle_reasons(read.throttle_reasons) if read.throttle_reasons >= 0 else None,
    }
    state.activity = {} if source.has_utils else None
    for i in range(source.holder_count):
        listed = &latest.holders[source.first_holder + i]
        if listed.util_sum:
            state.activity[listed.pid] = listed.util_sum / <double>listed.util_samples
    return 0


cdef DeviceState new_state(card *source, object device, object describe_code):
    """With what cards and slices have in common, but for their processes."""
    cdef DeviceState state = DeviceState.__new__(DeviceState)
    state.device = device
    state.used, state.free = bytes_or_none(source.used_bytes), bytes_or_none(source.free_bytes)
    state.reserved = bytes_or_none(source.reserved_bytes)
    state.allowance = RESERVATION_ALLOWANCE if source.reservation_counts_as_used else 0
    state.failure = describe_code(source.failure) if source.failure else None
    if source.mig:
        state.doubt = "MIG is on, so the whole card is never free"
    elif state.used is None and source.memory_failure != NVML_ERROR_NOT_SUPPORTED:
        cause = describe_code(source.memory_failure) if source.memory_failure else "the driver gave no figure"
        state.doubt = f"its memory cannot be read: {cause}"
    elif source.mig_failure:
        state.doubt = f"its MIG mode cannot be read: {describe_code(source.mig_failure)}"
    return state


cdef object convert_slices(card *source, DeviceState whole, object new_device, object describe_code):
    """Gives the card its slices and their processes. Returns the bytes that those account for."""
    # By GPU instance, since siblings report the same memory.
    cdef dict attributed = {}, by_instance = {}, holders = {}
    cdef list states = [], instances = []
    cdef DeviceState state
    cdef card *part
    cdef size_t i
    index, model, parent = whole.device.index, whole.device.model, whole.device.key
    for i in range(source.slice_count):
        part = &latest.slices[source.first_slice + i]
        share = part.shape.parts / <double>part.shape.card_parts if part.shape.parts else None
        device = new_device(
            text_or_none(part.uuid), index, model, bytes_or_none(part.total_bytes), "nvidia", parent,
            part.shape.slot, text_or_none(part.shape.profile), share, figure_or_none(part.shape.instance),
        )
        state = new_state(part, device, describe_code)
        instance = part.shape.instance if part.shape.instance >= 0 else -1 - <int64_t>i
        listed = convert_holders(part, state)
        for pid, size in (<dict>state.holders).items():
            listed -= by_instance.get((pid, instance)) or 0
            add_holder(by_instance, (pid, instance), size)
        attributed[instance] = attributed.get(instance, 0) + max(listed, 0)
        whole.has_graphics |= state.has_graphics
        states.append(state)
        instances.append(instance)
    for state, instance in zip(states, instances):
        set_unattributed(state, attributed[instance])
    for (pid, _), size in by_instance.items():
        known = holders.get(pid)
        holders[pid] = size if known is None else known + (size or 0)
    whole.slices, whole.holders = states, holders
    return total_size(attributed)


cdef DeviceState convert_card(size_t index, object new_device, object describe_code):
    cdef card *source = &latest.cards[index]
    total = bytes_or_none(source.total_bytes)
    device = new_device(text_or_none(source.uuid), index, text_or_none(source.name), total, "nvidia")
    cdef DeviceState state = new_state(source, device, describe_code)
    state.util = source.util_percent if source.util_percent >= 0 else None
    state.ecc_uncorrected = source.ecc_uncorrected if source.ecc_uncorrected >= 0 else None
    state.partitioned, state.keeps_pages = source.mig, source.keeps_pages
    if source.mig:
        set_unattributed(state, convert_slices(source, state, new_device, describe_code))
    else:
        set_unattributed(state, convert_holders(source, state))
    if source.has_gauges:
        convert_details(source, state)
    return state


# One thread makes every survey, and callers take turns to use it.
cdef survey_job *latest = <survey_job *>calloc(1, sizeof(survey_job))
cdef worker *driver_worker = new_worker(survey_run, NULL, latest)
cdef PyThread_type_lock driver_turn = NULL
cdef int driver_turn_host = 0
cdef unsigned long asked_ahead_by = 0
# Where the launcher's child will put the first answer, or 0.
cdef int handover_pipe = atoi(getenv(HANDOVER_VARIABLE)) if getenv(HANDOVER_VARIABLE) else 0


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
        left_s = min(deadline - monotonic_s(), SIGNAL_CHECK_S)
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
            arrived = handover_arrived(pipe_end, min(deadline - monotonic_s(), SIGNAL_CHECK_S))
        if not arrived and monotonic_s() >= deadline:
            raise TimeoutError
    return handover_receive(latest, pipe_end)


def ask_ahead(bint with_details):
    """Begin this thread's next read_nvidia() now, so that the driver works while the caller does."""
    global asked_ahead_by
    cdef PyThread_type_lock lock = turn_lock()
    if handover_pipe or not PyThread_acquire_lock(lock, NOWAIT_LOCK):
        return
    asked_ahead_by = 0
    if worker_wait(driver_worker, 0):
        latest.always_read_mps, latest.with_details = False, with_details
        if worker_submit(driver_worker) == 0:
            asked_ahead_by = PyThread_get_thread_ident()
    PyThread_release_lock(lock)


def forget_asked_ahead():
    """For a caller that may have failed before it read: this thread's next read_nvidia() could be hours away."""
    global asked_ahead_by
    if asked_ahead_by == PyThread_get_thread_ident():
        asked_ahead_by = 0


def is_answer_awaited():
    """Whether the launcher's child is still asking the driver."""
    return handover_pipe != 0 and not handover_arrived(handover_pipe, 0)


def driver_started():
    return c_driver_started()


def read_nvidia(double timeout_s, bint always_read_mps, bint with_details, new_device, describe_code):
    """Ask the driver about every GPU. Raises DriverFailure or TimeoutError."""
    global asked_ahead_by
    cdef double deadline = monotonic_s() + timeout_s
    cdef PyThread_type_lock lock = turn_lock()
    cdef size_t i
    take_turn(lock, deadline)
    try:
        # A run that an earlier caller gave up on is stale by now: let it end, then ask again.
        if not finished_by(driver_worker, deadline):
            raise TimeoutError
        answered = take_handover(deadline) if handover_pipe else asked_ahead_by == PyThread_get_thread_ident()
        if not answered or always_read_mps or (with_details and not latest.with_details):
            latest.always_read_mps, latest.with_details = always_read_mps, with_details
            submit(driver_worker)
            if not finished_by(driver_worker, deadline):
                raise TimeoutError
        if latest.failure:
            raise DriverFailure(latest.failure, text_or_none(latest.failure_detail))
        return [convert_card(i, new_device, describe_code) for i in range(latest.card_count)]
    finally:
        asked_ahead_by = 0
        PyThread_release_lock(lock)
