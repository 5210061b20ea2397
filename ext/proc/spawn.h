/* Starting a job's command, and catching signals on whichever thread they arrive. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct launch {
    const char *path;
    char **arguments, **environment;
    sigset_t blocked;
    int lease; /* open for appending */
    uint64_t tag;
    bool own_session;

    /* Why it did not start: an errno, and whether that came from writing the lease. */
    volatile int error;
    volatile bool lease_failed;
};

/* The child's pid, or -1. It runs the command only once it has written its own identity into the lease. */
pid_t spawn_command(struct launch *launch);

/* From now on, writes this signal's number, code and sender's uid to the pipe, as three 32-bit numbers. */
int send_signal_to_pipe(int number, int pipe_end);
