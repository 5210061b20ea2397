# Calls of libc and the kernel that Python lacks, or gets wrong.

cdef extern from "proc/syscalls.h" nogil:
    bint c_take_life_lock "take_life_lock"(int descriptor)
    bint c_life_lock_is_held "life_lock_is_held"(int descriptor)
    cpdef int unread_bytes(int descriptor)
    bint c_adopt_orphans "adopt_orphans"()

cdef extern from "<fnmatch.h>" nogil:
    int c_fnmatch "fnmatch"(const char *pattern, const char *text, int flags)

cdef extern from "<signal.h>" nogil:
    int sigtimedwait(const sigset_t *, siginfo_t *, const timespec *)


# Not cpdef, which would call a function that returns C's bool through a pointer to one that returns int.
def take_life_lock(int descriptor):
    return c_take_life_lock(descriptor)


def life_lock_is_held(int descriptor):
    return c_life_lock_is_held(descriptor)


def adopt_orphans():
    return c_adopt_orphans()


def fnmatch(bytes pattern not None, bytes text not None):
    """libc's fnmatch with no flags, which differs from Python's in escapes and classes."""
    return c_fnmatch(pattern, text, 0) == 0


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
        received = sigtimedwait(&wanted, &info, &timeout)
    return (received, info.si_code, info.si_uid) if received > 0 else None
