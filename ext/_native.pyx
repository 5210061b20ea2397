# cython: language_level=3, binding=False, auto_pickle=False
"""The compiled core: turns what the C code read into Python objects. Internal."""

from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_get_thread_ident, PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.errno cimport ENOENT
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport atoi, calloc, free, getenv, realloc
from libc.string cimport memset, strcpy, strerror, strlen
from posix.dlfcn cimport RTLD_LAZY, RTLD_LOCAL, dlerror, dlopen
from posix.fcntl cimport F_RDLCK, F_UNLCK, F_WRLCK, SEEK_SET, fcntl, flock
from posix.ioctl cimport ioctl
from posix.resource cimport RLIMIT_NOFILE, getrlimit, rlimit
from posix.signal cimport sigaddset, sigemptyset, sigset_t
from posix.unistd cimport close, getpid


cdef str decode(const char *text, size_t length):
    return PyUnicode_DecodeUTF8(text, length, "replace")


def is_library_installed(bytes name not None):
    """One that is there and cannot be loaded counts. One that can stays loaded."""
    cdef const char *path = name
    cdef void *library
    with nogil:
        library = dlopen(path, RTLD_LAZY | RTLD_LOCAL)
    if library:
        return True
    # Where a library that it needs is missing, the message names that one.
    message = <bytes>dlerror()
    return not (name + b": " in message and message.endswith(<bytes>strerror(ENOENT)))


cdef class DeviceState:
    """What a back end read of one device. _native.pyi describes each member."""

    cdef readonly object device, util, used, free, reserved, unattributed, allowance, holders, failure, doubt
    cdef readonly object ecc_uncorrected, gauges, activity
    cdef readonly bint partitioned, keeps_pages, has_graphics
    cdef readonly list slices


include "worker.pxi"
include "nvidia/nvidia.pxi"
include "proc/processes.pxi"
include "amd/amd.pxi"
include "proc/syscalls.pxi"
include "proc/tracing.pxi"
include "agent/agent.pxi"
