#include "pidfd_set.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "read.h"

int open_pidfd(unsigned int pid)
{
    return (int)syscall(SYS_pidfd_open, (pid_t)pid, 0);
}

bool pidfd_set_add(struct pidfd_set *set, unsigned int pid, uint64_t start_ticks)
{
    struct rlimit descriptors;
    if (set->count == PIDFD_LIMIT || getrlimit(RLIMIT_NOFILE, &descriptors) ||
        set->count >= descriptors.rlim_cur / 8)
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
    set->pidfds[set->count++] = pidfd;
    return true;
}

bool pidfd_set_all_running(struct pidfd_set *set)
{
    return poll(set->pidfds, set->count, 0) == 0;
}

void pidfd_set_close(struct pidfd_set *set)
{
    while (set->count)
        close(set->pidfds[--set->count].fd);
}
