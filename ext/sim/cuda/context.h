/* A simulated libcuda.so.1: just enough for a program to hold memory, and for another to checkpoint it. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#define EXPORTED __attribute__((visibility("default")))

enum code {
    SUCCESS = 0,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    OPERATING_SYSTEM = 304,
    ILLEGAL_STATE = 401,
    NOT_READY = 600,
    NOT_SUPPORTED = 801,
};

enum action { GET_RESTORE_THREAD, GET_STATE, LOCK, CHECKPOINT, RESTORE, UNLOCK, ACTION_COUNT };

struct request {
    unsigned int action, timeout_ms;
};

struct reply {
    int code, value;
};

/* Where that process's restore thread listens. Returns the address's length. */
socklen_t restore_address(pid_t pid, struct sockaddr_un *address);
