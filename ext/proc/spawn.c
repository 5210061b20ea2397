#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "parse.h"

static bool note_identity(int lease)
{
    char text[2048];
    struct proc_stat stat;
    int descriptor = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    ssize_t length = descriptor < 0 ? -1 : read(descriptor, text, sizeof text);
    uint64_t ticks = length > 0 && parse_stat(text, (size_t)length, &stat) ? stat.start_ticks : 0;
    length = snprintf(text, sizeof text, "job_pid=%d\tjob_ticks=%" PRIu64 "\n", getpid(), ticks);
    errno = ENOSPC; /* what a short write means */
    return write(lease, text, (size_t)length) == length;
}

/* gpuwho/procs/tags.py says why the tag is a resource limit. A job does without one if the hard limit is in the way. */
static void set_tag(uint64_t tag)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_LOCKS, &limit) == 0) {
        limit.rlim_cur = tag;
        setrlimit(RLIMIT_LOCKS, &limit);
    }
}

static void restore_signals(const sigset_t *blocked)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        /* What the caller ignores stays ignored, but these two Python ignores for itself. */
        bool ours = number == SIGPIPE || number == SIGXFSZ;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL && (action.sa_handler != SIG_IGN || ours))
            signal(number, SIG_DFL);
    }
    sigprocmask(SIG_SETMASK, blocked, NULL);
}

/* The child shares its parent's memory until it has called execve. Returns only on failure. */
static void become_command(struct launch *launch)
{
    set_tag(launch->tag);
    if (launch->own_session)
        setsid();
    if (!(launch->lease_failed = !note_identity(launch->lease))) {
        restore_signals(&launch->blocked);
        execve(launch->path, launch->arguments, launch->environment);
    }
    launch->error = errno;
}

pid_t spawn_command(struct launch *launch)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = vfork();
    if (child == 0) {
        become_command(launch);
        _exit(127);
    }
    if (child < 0)
        launch->error = errno;
    else if (launch->error)
        waitpid(child, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return launch->error ? -1 : child;
}

static volatile sig_atomic_t signal_pipe = -1;

static void write_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved = errno;
    int32_t message[] = {number, info->si_code, (int32_t)info->si_uid};
    /* A full pipe has enough in it to wake its reader. */
    if (write(signal_pipe, message, sizeof message) < 0)
        errno = saved;
}

int send_signal_to_pipe(int number, int pipe_end)
{
    signal_pipe = pipe_end;
    /* A library written in Go, whose threads have small stacks, needs SA_ONSTACK. */
    struct sigaction action = {.sa_sigaction = write_signal, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    return sigaction(number, &action, NULL);
}
