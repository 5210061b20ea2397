# The C that the launcher uses to ask the agent: for the agent to describe itself alike, and for `doctor` to ask.

cdef extern from "agent/view.h" nogil:
    struct text:
        size_t length
        bint overflowed
        char bytes[1]

    void describe_process(text *, const char *script)
    void describe_files(text *)
    cpdef uint64_t effective_capabilities()

cdef extern from "agent/client.h" nogil:
    ssize_t c_ask_agent "ask_agent"(const char *script, char **arguments, int patience_ms, bint waits, char **reply)


def process_view(bytes script not None):
    cdef text view
    view.length = view.overflowed = 0
    describe_process(&view, script)
    return view.bytes[:view.length]


def files_view():
    cdef text view
    view.length = view.overflowed = 0
    describe_files(&view)
    return view.bytes[:view.length]


def ask_agent(bytes script not None, int patience_ms):
    """The reply to a request for a snapshot. client.h lists the errors."""
    cdef char *no_arguments = NULL
    cdef char *reply
    cdef ssize_t length = c_ask_agent(script, &no_arguments, patience_ms, True, &reply)
    try:
        if length < 0:
            raise OSError(-length, strerror(-length).decode())
        return reply[:length]
    finally:
        free(reply)
