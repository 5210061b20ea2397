/* Pidfds that prove, in one system call, that a set of pids has not changed hands. */
#ifndef GPUWHO_LIFELINES_H
#define GPUWHO_LIFELINES_H

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* The descriptors belong to the application that imports us, so take only a modest number. */
#define LIFELINE_LIMIT 128

struct lifelines {
    struct pollfd pidfds[LIFELINE_LIMIT];
    nfds_t count;
};

/* False: there is no room, no pidfd, or no such process in this /proc. */
bool lifelines_add(struct lifelines *lifelines, unsigned int pid, uint64_t start_ticks);

/* Whether every process added is still running. */
bool lifelines_hold(struct lifelines *lifelines);

void lifelines_close(struct lifelines *lifelines);

/* -1 with errno on failure. */
int open_pidfd(unsigned int pid);

#endif
