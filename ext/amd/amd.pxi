# AMD's back end: turns a survey of sysfs, and the clients in /proc, into DeviceStates. Only gpuwho.devices calls it.

cdef extern from "<errno.h>":
    int EACCES, EOPNOTSUPP, EPERM

cdef extern from "amd/survey.h" nogil:
    ctypedef int64_t amd_figure "figure"
    const int AMD_MALFORMED, AMD_EMPTY, AMD_ASLEEP, AMD_UNSUPPORTED, AMD_GAUGES, AMD_ERRORS, AMD_ENERGY
    const uint64_t AMD_NO_ADDRESS

    struct amd_uevent:
        bint is_vga
        uint64_t address
        unsigned int pci_id

    struct amd_sensors:
        amd_figure util_percent, mem_util_percent, millicelsius, microwatts, limit_microwatts, sm_hertz, memory_hertz
        amd_figure fan_pwm, millijoules, corrected, uncorrected, replays

    struct amd_card:
        amd_uevent uevent
        uint64_t unique_id
        amd_figure revision, total_bytes, used_bytes, uncorrected_so_far
        char name[1]
        bint has_connectors, has_holders, hides_holders
        int id_failure, list_failure
        amd_sensors sensors

    struct amd_node:
        uint64_t unique_id
        int card

    struct amd_holder:
        unsigned int pid
        int card
        amd_figure used_bytes

    struct amd_process:
        unsigned int pid
        bint holds

    struct amd_survey:
        char root[1]
        uint64_t only_address
        int parts, failure
        unsigned int layout_number
        amd_card *cards
        amd_node *nodes
        amd_holder *holders
        amd_process *processes
        size_t card_count, node_count, holder_count, process_count

    void amd_survey_run(void *) noexcept
    void amd_survey_free(void *) noexcept

cdef extern from "amd/clients.h" nogil:
    struct amd_fdinfo:
        uint64_t address, client_id
        amd_figure vram_bytes, gtt_bytes
        bint computes

    struct amd_client:
        unsigned int pid
        bint is_display
        amd_fdinfo fdinfo

    struct amd_clients:
        char root[1]
        bint searches
        unsigned int *idle_rocm_pids
        size_t idle_rocm_count
        amd_client *clients
        size_t count

    void amd_clients_run(void *) noexcept
    void amd_clients_free(void *) noexcept

# amdgpu counts its own memory as used: some 300 MiB on an idle MI300X.
cdef int64_t AMDGPU_ALLOWANCE = 512 << 20
# What a desktop may hold and how hard it may work. Only its user and root can see whose that is.
cdef int64_t DESKTOP_BYTES = <int64_t>2 << 30
cdef int DESKTOP_PERCENT = 30

# Searching /proc takes milliseconds. It is done only while a card has this much memory that is not ROCm's,
cdef int64_t SEARCH_FROM_BYTES = 64 << 20
# and then when the unexplained part has grown by this much, or at intervals: the shorter one while a card is working.
cdef int64_t SEARCH_STEP_BYTES = 32 << 20
cdef double SEARCH_OFTEN_S = 1, SEARCH_SELDOM_S = 10
cdef double CLIENTS_PATIENCE_S = 1


cdef str amd_cause(amd_figure failure):
    if failure == AMD_MALFORMED or failure == AMD_EMPTY:
        return "the file is empty" if failure == AMD_EMPTY else "the file's content makes no sense"
    cdef const char *text = strerror(-failure)
    return decode(text, strlen(text)).lower()


cdef str amd_reason(amd_figure failure):
    """As in devices/readings.py. EPERM is no denial: it is how amdgpu says that a card is being reset."""
    if failure == AMD_UNSUPPORTED or failure == -EOPNOTSUPP:
        return "unsupported"
    return "asleep" if failure == AMD_ASLEEP else "denied" if failure == -EACCES else "failed"


cdef object amd_reading(amd_figure value, int64_t unit=1):
    return amd_reason(value) if value < 0 else <object>((value + unit // 2) // unit)


cdef object amd_watts(amd_figure microwatts):
    return amd_reason(microwatts) if microwatts < 0 else <object>((microwatts // 1000) / 1000.0)


cdef dict amd_gauges(amd_sensors *read):
    return {
        "temperature_c": amd_reading(read.millicelsius, 1000),
        "power_w": amd_watts(read.microwatts),
        "power_limit_w": amd_watts(read.limit_microwatts),
        "sm_clock_mhz": amd_reading(read.sm_hertz, 1000000),
        "mem_clock_mhz": amd_reading(read.memory_hertz, 1000000),
        "fan_percent": amd_reading(read.fan_pwm if read.fan_pwm < 0 else read.fan_pwm * 100, 255),
    }


cdef dict amd_details(amd_card *source):
    cdef dict readings = amd_gauges(&source.sensors) | {"throttled": "unsupported"}
    details = {key: None if type(reading) is str else reading for key, reading in readings.items()}
    readings["util"] = amd_reading(source.sensors.util_percent)
    readings["mem_used"], readings["mem_total"] = amd_reading(source.used_bytes), amd_reading(source.total_bytes)
    details["unavailable"] = {key: reading for key, reading in readings.items() if type(reading) is str}
    return details


cdef int add_part(dict sizes, object pid, amd_figure size) except -1:
    """A process's memory on a card is that on all its partitions, or that of all its clients."""
    known = sizes.get(pid)
    sizes[pid] = known if size < 0 else size + (known or 0)
    return 0


cdef DeviceState amd_state(amd_card *source, object device, dict holders, dict graphics):
    cdef DeviceState state = DeviceState.__new__(DeviceState)
    cdef amd_figure util = source.sensors.util_percent, used = source.used_bytes, total = source.total_bytes
    # Only its load tells a desktop from a hidden job of that size. An old card never gives it.
    cdef bint is_quiet = 0 <= util < DESKTOP_PERCENT or util == AMD_UNSUPPORTED
    cdef bint may_be_desktop = (source.has_connectors or source.uevent.is_vga) and is_quiet
    state.device, state.holders = device, holders
    state.util, state.ecc_uncorrected = figure_or_none(util), figure_or_none(source.uncorrected_so_far)
    state.used, device.mem_total = figure_or_none(used), figure_or_none(total)
    state.allowance = DESKTOP_BYTES if may_be_desktop else AMDGPU_ALLOWANCE
    state.has_graphics = may_be_desktop or len(graphics) > 0
    if device.id is None:
        state.failure = f"sysfs does not say which card it is: {amd_cause(source.id_failure)}"
    elif source.list_failure == -EPERM:
        state.failure = "this process may not use it, as in a container or a Slurm job that was not given it"
    elif source.list_failure:
        state.failure = f"KFD's topology does not say which processes are on it: {amd_cause(source.list_failure)}"
    elif source.hides_holders:
        state.failure = "ROCm can use it, but class/kfd/kfd/proc is not there to list its processes"
    if used >= 0:
        state.free = total - used if total > 0 else None
        if not state.failure:
            state.unattributed = max(used - sum(filter(None, holders.values())) - sum(filter(None, graphics.values())), 0)
    if used < 0 and used != AMD_UNSUPPORTED:
        state.doubt = f"its memory cannot be read: {amd_cause(used)}"
    elif util >= DESKTOP_PERCENT and not holders:
        state.doubt = f"{util}% active, but no process is listed"
    return state


cdef class AmdReader:
    """Reads the cards on one thread of its own, and their clients on another. Not to be shared between threads."""

    cdef worker *surveyor
    cdef worker *searcher
    cdef amd_survey *survey
    cdef amd_clients *clients
    cdef int host
    cdef double searched_at
    cdef dict least_unexplained  # since the last search, in bytes by address

    def __cinit__(self, bytes sys_root not None, bytes proc_root not None):
        if max(len(sys_root), len(proc_root)) >= PATH_MAX:
            raise ValueError("the path of /sys or /proc is too long")
        self.host, self.searched_at, self.least_unexplained = getpid(), -SEARCH_SELDOM_S, {}
        self.survey = <amd_survey *>calloc(1, sizeof(amd_survey))
        self.surveyor = new_worker(amd_survey_run, amd_survey_free, self.survey)
        self.clients = <amd_clients *>calloc(1, sizeof(amd_clients))
        self.searcher = new_worker(amd_clients_run, amd_clients_free, self.clients)
        strcpy(self.survey.root, sys_root)
        strcpy(self.clients.root, proc_root)

    def __dealloc__(self):
        # A fork may have caught the threads in the middle of moving what would be freed.
        if self.host == getpid():
            if self.surveyor:
                worker_retire(self.surveyor)
            if self.searcher:
                worker_retire(self.searcher)

    cdef int ask(self, uint64_t only_address, int parts, double deadline) except -1:
        # A run that an earlier caller gave up on is stale by now: let it end, then ask again.
        if not finished_by(self.surveyor, deadline):
            raise TimeoutError
        self.survey.only_address, self.survey.parts = only_address, parts
        submit(self.surveyor)
        if not finished_by(self.surveyor, deadline):
            raise TimeoutError
        if self.survey.failure:
            raise DriverFailure(amd_cause(self.survey.failure))
        return 0

    cdef tuple layout(self):
        cdef list cards = [], nodes = []
        cdef amd_card *source
        cdef size_t i
        for i in range(self.survey.card_count):
            source = &self.survey.cards[i]
            cards.append((
                None if source.uevent.address == AMD_NO_ADDRESS else source.uevent.address,
                source.uevent.pci_id,
                figure_or_none(source.revision),
                None if source.id_failure else source.unique_id,
                decode(source.name, strlen(source.name)),
            ))
        for i in range(self.survey.node_count):
            nodes.append((figure_or_none(self.survey.nodes[i].card), self.survey.nodes[i].unique_id))
        return cards, nodes

    def survey_cards(self, double timeout_s, bint with_details, known_number):
        """For states(). Returns the layout and its number, unless that is known. Raises DriverFailure or TimeoutError."""
        self.ask(AMD_NO_ADDRESS, AMD_GAUGES if with_details else 0, monotonic_s() + timeout_s)
        return None if known_number == self.survey.layout_number else (self.survey.layout_number, *self.layout())

    def states(self, list devices not None, double timeout_s):
        """What survey_cards() has just found, with the clients that /proc shows in time."""
        if not worker_wait(self.surveyor, 0) or <size_t>len(devices) != self.survey.card_count:
            raise RuntimeError("there is no survey of these devices")
        cdef double deadline = monotonic_s() + min(timeout_s, CLIENTS_PATIENCE_S)
        cdef list rocm = [{} for _ in devices], states
        cdef amd_holder *listed
        cdef size_t i
        for i in range(self.survey.holder_count):
            listed = &self.survey.holders[i]
            add_part(rocm[listed.card], listed.pid, listed.used_bytes)
        # A search that is stuck is not waited for again. Its clients' memory is unattributed till it ends.
        cdef bint has_clients = worker_wait(self.searcher, 0)
        if has_clients and self.clients.count:
            has_clients = self.read_clients(False, deadline)
        states = self.convert(devices, rocm, has_clients)
        if has_clients and self.is_search_due(states):
            has_clients = self.read_clients(True, deadline)
            self.searched_at, self.least_unexplained = monotonic_s(), {}
            states = self.convert(devices, rocm, has_clients)
            self.is_search_due(states)
        return states

    cdef bint is_search_due(self, list states) except -1:
        """Also notes how little has been unexplained."""
        cdef double since_s = monotonic_s() - self.searched_at
        cdef bint is_due = False, has_grown
        cdef amd_card *source
        cdef DeviceState state
        cdef int64_t unexplained, least
        cdef size_t i
        for i in range(self.survey.card_count):
            source, state = &self.survey.cards[i], states[i]
            if state.failure or source.sensors.millicelsius == AMD_ASLEEP:
                continue
            unexplained = SEARCH_FROM_BYTES if state.unattributed is None else state.unattributed
            least = min(unexplained, self.least_unexplained.get(source.uevent.address, unexplained))
            self.least_unexplained[source.uevent.address] = least
            has_grown = unexplained >= least + SEARCH_STEP_BYTES
            if unexplained >= SEARCH_FROM_BYTES:
                # A ROCm job's memory and the card's are not read at one instant, so under such a job they often differ.
                is_due |= since_s >= SEARCH_SELDOM_S or (has_grown and (since_s >= SEARCH_OFTEN_S or not source.has_holders))
            is_due |= since_s >= SEARCH_OFTEN_S and source.sensors.util_percent >= DESKTOP_PERCENT and not state.holders
        return is_due

    cdef bint read_clients(self, bint searches, double deadline) except -1:
        cdef void *room = realloc(self.clients.idle_rocm_pids, (self.survey.process_count + 1) * sizeof(unsigned int))
        cdef size_t i
        if not room:
            raise MemoryError
        self.clients.searches, self.clients.idle_rocm_pids, self.clients.idle_rocm_count = searches, <unsigned int *>room, 0
        for i in range(self.survey.process_count):
            if not self.survey.processes[i].holds:
                self.clients.idle_rocm_pids[self.clients.idle_rocm_count] = self.survey.processes[i].pid
                self.clients.idle_rocm_count += 1
        submit(self.searcher)
        return finished_by(self.searcher, deadline)

    cdef tuple clients_of(self, uint64_t address, dict rocm):
        """Sizes by pid: of ROCm's processes with the clients that are jobs, and of the clients that only draw."""
        cdef dict holders = rocm.copy(), graphics = {}, weights = {}
        cdef set counted = set(), computing = set()
        cdef amd_client *client
        cdef size_t i
        # ROCm's memory is in fdinfo too, and stays there in the processes that share its descriptor.
        for i in range(self.clients.count):
            client = &self.clients.clients[i]
            if client.fdinfo.address == address and client.pid in rocm:
                counted.add(client.fdinfo.client_id)
        for i in range(self.clients.count):
            client = &self.clients.clients[i]
            if client.fdinfo.address != address or client.fdinfo.client_id in counted:
                continue
            counted.add(client.fdinfo.client_id)
            add_part(graphics, client.pid, client.fdinfo.vram_bytes)
            if not client.is_display:
                # An APU keeps most of a job in system memory.
                add_part(weights, client.pid, max(client.fdinfo.vram_bytes, 0) + max(client.fdinfo.gtt_bytes, 0))
                if client.fdinfo.computes:
                    computing.add(client.pid)
        for pid, weight in weights.items():
            if pid in computing or weight >= DESKTOP_BYTES:
                holders[pid] = graphics.pop(pid)
        return holders, graphics

    cdef list convert(self, list devices, list rocm, bint has_clients):
        cdef list states = []
        cdef amd_card *source
        cdef DeviceState state
        cdef size_t i
        for i in range(self.survey.card_count):
            source, holders, graphics = &self.survey.cards[i], rocm[i], {}
            if has_clients and self.clients.count:
                holders, graphics = self.clients_of(source.uevent.address, holders)
            state = amd_state(source, devices[i], holders, graphics)
            # amdgpu tells only the card's load, which cannot be divided among several processes unless it is 0.
            if state.util == 0:
                state.activity = {}
            elif len(holders) == 1 and state.util is not None:
                state.activity = dict.fromkeys(holders, float(state.util))
            if self.survey.parts & AMD_GAUGES:
                state.gauges = amd_details(source)
            states.append(state)
        return states

    def read_sensors(self, uint64_t address, str kind not None, double timeout_s):
        """One card's readings by name. None if it is no longer there. Raises DriverFailure or TimeoutError."""
        parts = {"gauges": AMD_GAUGES, "errors": AMD_ERRORS, "energy": AMD_ENERGY}[kind]
        self.ask(address, parts, monotonic_s() + timeout_s)
        cdef amd_sensors *read
        cdef size_t i
        for i in range(self.survey.card_count):
            if self.survey.cards[i].uevent.address != address:
                continue
            read = &self.survey.cards[i].sensors
            if kind == "gauges":
                loads = {"sm_util": amd_reading(read.util_percent), "mem_util": amd_reading(read.mem_util_percent)}
                return amd_gauges(read) | loads
            if kind == "energy":
                return {"energy": amd_reading(read.millijoules)}
            return {
                "ecc_corrected": amd_reading(read.corrected),
                "ecc_uncorrected": amd_reading(read.uncorrected),
                "pcie_replays": amd_reading(read.replays),
            }
        return None
