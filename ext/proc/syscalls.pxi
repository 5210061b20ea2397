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

cdef extern from "<locale.h>":
    ctypedef void *locale_t
    int LC_CTYPE_MASK
    locale_t newlocale(int mask, const char *name, locale_t base)
    locale_t uselocale(locale_t)

cdef extern from "proc/spawn.h" nogil:
    struct launch:
        const char *path
        char **arguments
        char **environment
        sigset_t blocked
        int lease, error
        uint64_t tag
        bint own_session, lease_failed

    int spawn_command(launch *)
    int c_send_signal_to_pipe "send_signal_to_pipe"(int number, int pipe_end)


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


cdef locale_t utf8_locale = NULL


def fnmatch(bytes pattern not None, bytes text not None):
    """libc's fnmatch with no flags, which differs from Python's in escapes and classes. Both are UTF-8."""
    global utf8_locale
    if pattern.isascii() and text.isascii():
        return c_fnmatch(pattern, text, 0) == 0
    # A rule must match the same for everyone, whatever their locale.
    utf8_locale = utf8_locale or newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL) or newlocale(LC_CTYPE_MASK, "C", NULL)
    cdef locale_t before = uselocale(utf8_locale)
    cdef bint matches = c_fnmatch(pattern, text, 0) == 0
    uselocale(before)
    return matches


def send_signal_to_pipe(int number, int pipe_end):
    """Unlike a handler in Python, this one tells who sent the signal."""
    if c_send_signal_to_pipe(number, pipe_end):
        PyErr_SetFromErrno(OSError)


cdef char **as_array(list texts) except NULL:
    cdef bytes text
    cdef char **array = <char **>calloc(len(texts) + 1, sizeof(char *))
    if not array:
        raise MemoryError
    for position, text in enumerate(texts):
        array[position] = text
    return array


def spawn(bytes path not None, list arguments not None, list environment not None, blocked, int lease, uint64_t tag,
          bint own_session=False):
    """The command's pid. An OSError has `path` as its file name, unless the lease could not be written."""
    cdef launch start
    cdef int pid
    memset(&start, 0, sizeof(start))
    start.path, start.lease, start.tag, start.own_session = path, lease, tag, own_session
    sigemptyset(&start.blocked)
    for number in blocked:
        sigaddset(&start.blocked, number)
    try:
        start.arguments = as_array(arguments)
        start.environment = as_array(environment)
        with nogil:
            pid = spawn_command(&start)
    finally:
        free(start.arguments)
        free(start.environment)
    if pid < 0:
        raise OSError(start.error, strerror(start.error).decode(), None if start.lease_failed else path)
    return pid
