/* Pidfds that prove, in one system call, that a set of pids has not changed hands. */
#ifndef GPUWHO_PIDFD_SET_H
#define GPUWHO_PIDFD_SET_H

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* The descriptors belong to the application that imports us, so take only a modest number. */
#define PIDFD_LIMIT 128

struct pidfd_set {
    struct pollfd pidfds[PIDFD_LIMIT];
    nfds_t count;
};

/* False: there is no room, no pidfd, or no such process in this /proc. */
bool pidfd_set_add(struct pidfd_set *set, unsigned int pid, uint64_t start_ticks);

/* Whether every process added is still running. */
bool pidfd_set_all_running(struct pidfd_set *set);

void pidfd_set_close(struct pidfd_set *set);

/* -1 with errno on failure. */
int open_pidfd(unsigned int pid);

#endif
