# ptrace, as far as holding threads needs it. Only the thread that began to trace another may make the later calls.

cdef extern from "<signal.h>":
    ctypedef struct siginfo_t:
        int si_signo, si_code

cdef extern from "<sys/ptrace.h>":
    enum:
        PTRACE_CONT, PTRACE_DETACH, PTRACE_GETSIGINFO, PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_GETSIGMASK
        PTRACE_SETSIGMASK, PTRACE_EVENT_STOP
    long ptrace(int request, int thread, void *address, void *data)

cdef extern from "<sys/syscall.h>":
    long SYS_tgkill

cdef extern from "<unistd.h>":
    long raw_syscall "syscall"(long number, ...)


def trace_thread(int thread):
    """It goes on running."""
    if ptrace(PTRACE_SEIZE, thread, NULL, NULL):
        PyErr_SetFromErrno(OSError)


def interrupt_thread(int thread):
    """It stops a little later. A thread that has ended is no error, here or below."""
    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL)


def signal_at_stop(int thread):
    """The signal that it was about to take when it stopped, or 0. None: it has not stopped."""
    cdef siginfo_t info
    if ptrace(PTRACE_GETSIGINFO, thread, NULL, &info):
        return None
    return 0 if info.si_code >> 8 == PTRACE_EVENT_STOP else info.si_signo


def resume_thread(int thread, size_t number, bint detach):
    """It takes that signal, unless the number is 0."""
    ptrace(PTRACE_DETACH if detach else PTRACE_CONT, thread, NULL, <void *>number)


def swap_blocked_signals(int thread, uint64_t blocked):
    """Of a stopped thread. Bit 0 is signal 1."""
    cdef uint64_t before = 0
    ptrace(PTRACE_GETSIGMASK, thread, <void *>sizeof(before), &before)
    ptrace(PTRACE_SETSIGMASK, thread, <void *>sizeof(blocked), &blocked)
    return before


def signal_thread(int pid, int thread, int number):
    raw_syscall(SYS_tgkill, pid, thread, number)
