# Calls of libc and the kernel that Python lacks, or gets wrong.

cdef extern from "<fcntl.h>":
    int F_OFD_GETLK, F_OFD_SETLK

cdef extern from "<sys/ioctl.h>":
    int FIONREAD

cdef extern from "<sys/prctl.h>":
    int PR_SET_CHILD_SUBREAPER
    int prctl(int option, ...)

cdef extern from "<fnmatch.h>" nogil:
    int c_fnmatch "fnmatch"(const char *pattern, const char *text, int flags)

cdef extern from "<signal.h>" nogil:
    int sigtimedwait(const sigset_t *, siginfo_t *, const timespec *)


def take_life_lock(int descriptor):
    """A lock that lasts while any process has this descriptor open. Only a writer, so only the owner, can take it."""
    cdef flock lock = flock(l_type=F_WRLCK, l_whence=SEEK_SET, l_start=0, l_len=0, l_pid=0)
    return fcntl(descriptor, F_OFD_SETLK, &lock) == 0


def life_lock_is_held(int descriptor):
    cdef flock lock = flock(l_type=F_RDLCK, l_whence=SEEK_SET, l_start=0, l_len=0, l_pid=0)
    return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 and lock.l_type != F_UNLCK


def unread_bytes(int descriptor):
    """The bytes waiting in a FIFO, or -1."""
    cdef int count = 0
    return count if ioctl(descriptor, FIONREAD, &count) == 0 else -1


def adopt_orphans():
    """Make this process the parent of its descendants' orphans."""
    return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0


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
