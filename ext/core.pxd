from libc.stdint cimport uint32_t, uint64_t
from posix.signal cimport siginfo_t, sigset_t
from posix.time cimport timespec


cdef extern from "fnmatch.h" nogil:
    int fnmatch(const char *pattern, const char *text, int flags)


cdef extern from "worker.h" nogil:
    struct worker
    ctypedef void (*job_function)(void *job) noexcept
    worker *worker_new(job_function run, job_function dispose, void *job)
    int worker_submit(worker *)
    bint worker_wait(worker *, double timeout_s)
    void worker_retire(worker *)
    double monotonic_s()


cdef extern from "survey.h" nogil:
    const uint64_t BYTES_UNKNOWN

    struct holder:
        unsigned int pid
        unsigned int mig_slot
        bint graphics
        uint64_t used_bytes

    struct card:
        char name[1]
        char uuid[1]
        int failure
        int memory_failure
        int util_percent
        bint mig
        uint64_t total_bytes, used_bytes, free_bytes, reserved_bytes
        size_t first_holder, holder_count

    struct survey:
        bint always_read_mps
        int failure
        char failure_detail[1]
        card *cards
        size_t card_count
        holder *holders
        bint driver_started

    void survey_run(void *) noexcept
    void survey_free(void *) noexcept


cdef extern from "handover.h" nogil:
    const char *HANDOVER_VARIABLE
    bint handover_arrived(int pipe_end, double timeout_s)
    bint handover_receive(survey *, int pipe_end)


cdef extern from "nvml.h":
    enum:
        NVML_ERROR_NOT_SUPPORTED
        NVML_ERROR_NO_PERMISSION
        NVML_ERROR_NOT_FOUND
        NVML_ERROR_INSUFFICIENT_SIZE
        NVML_ERROR_DRIVER_NOT_LOADED
        NVML_ERROR_LIBRARY_NOT_FOUND
        NVML_ERROR_FUNCTION_NOT_FOUND
        NVML_ERROR_GPU_IS_LOST
        NVML_ERROR_RESET_REQUIRED
        NVML_ERROR_OPERATING_SYSTEM
        NVML_ERROR_LIB_RM_VERSION_MISMATCH
        NVML_ERROR_UNKNOWN


cdef extern from "driver.h":
    enum:
        DRIVER_FORKED_MID_CALL


cdef extern from "proc_read.h" nogil:
    enum:
        PATH_MAX

    struct proc_stat:
        char name[1]
        size_t name_length
        char state
        uint64_t parent_pid, start_ticks

    struct process:
        unsigned int pid
        bint skip_command
        bint readable
        proc_stat stat
        uint32_t uid
        char command[1]
        size_t command_length, program_length

    struct process_batch:
        char root[1]
        process *processes
        size_t count
        size_t done

    bint read_stat(const char *root, unsigned int pid, proc_stat *stat)
    bint read_process(const char *root, process *)
    void process_batch_run(void *) noexcept
    void process_batch_free(void *) noexcept


cdef extern from "lifelines.h" nogil:
    struct lifelines:
        pass

    bint lifelines_add(lifelines *, unsigned int pid, uint64_t start_ticks)
    bint lifelines_hold(lifelines *)
    void lifelines_close(lifelines *)
    int open_pidfd(unsigned int pid)


cdef extern from "tickets.h" nogil:
    bint life_lock_take(int descriptor)
    bint life_lock_is_held(int descriptor)
    int unread_bytes(int descriptor)
    bint adopt_orphans()


cdef extern from "<signal.h>" nogil:
    int sigtimedwait(const sigset_t *, siginfo_t *, const timespec *)
