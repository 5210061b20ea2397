#include "lifelines.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proc_read.h"

int open_pidfd(unsigned int pid)
{
    return (int)syscall(SYS_pidfd_open, (pid_t)pid, 0);
}

bool lifelines_add(struct lifelines *lifelines, unsigned int pid, uint64_t start_ticks)
{
    struct rlimit descriptors;
    if (lifelines->count == LIFELINE_LIMIT || getrlimit(RLIMIT_NOFILE, &descriptors) ||
        lifelines->count >= descriptors.rlim_cur / 8)
        return false;
    struct pollfd pidfd = {.fd = open_pidfd(pid), .events = POLLIN};
    if (pidfd.fd < 0)
        return false;
    /* Only now is the pid pinned down, so only now can we check that it is the process we mean. */
    struct proc_stat stat;
    if (!read_stat("/proc", pid, &stat) || stat.start_ticks != start_ticks || poll(&pidfd, 1, 0) != 0) {
        close(pidfd.fd);
        return false;
    }
    lifelines->pidfds[lifelines->count++] = pidfd;
    return true;
}

bool lifelines_hold(struct lifelines *lifelines)
{
    return poll(lifelines->pidfds, lifelines->count, 0) == 0;
}

void lifelines_close(struct lifelines *lifelines)
{
    while (lifelines->count)
        close(lifelines->pidfds[--lifelines->count].fd);
}
