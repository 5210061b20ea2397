/* Preloaded into gpuwho, so that it finds the same machine on any date, on any host and under any uid.
 *
 * - The clock stands still at the epoch second in the file $MACHINE_CLOCK. The boot was at $MACHINE_BOOTED.
 * - The host is named $MACHINE_NAME, has the accounts below, and has no NVIDIA kernel module.
 * - Whoever runs the tests is the first account, as a process and as the owner of files.
 * - A file's ctime is its mtime, which a test can set.
 * - With $MACHINE_PACED, a wait for a signal times out when the clock is set: a resident collector then ticks. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const struct passwd accounts[] = {
    {"alice", "x", 71001, 71001, "", "/home/alice", "/bin/sh"},
    {"bo", "x", 71002, 71002, "", "/home/bo", "/bin/sh"},
    {"carmen", "x", 71003, 71003, "", "/home/carmen", "/bin/sh"},
    {"dana", "x", 71004, 71004, "", "/home/dana", "/bin/sh"},
    {"eli", "x", 71005, 71005, "", "/home/eli", "/bin/sh"},
    {"root", "x", 0, 0, "", "/root", "/bin/sh"},
    {"gdm", "x", 120, 120, "", "/var/lib/gdm", "/bin/false"},
    {"ollama", "x", 998, 998, "", "/var/lib/ollama", "/bin/false"},
};

static int find_account(const char *name, uid_t uid, struct passwd *entry, struct passwd **result)
{
    *result = NULL;
    for (size_t i = 0; i < sizeof accounts / sizeof *accounts; i++)
        if (name ? !strcmp(name, accounts[i].pw_name) : uid == accounts[i].pw_uid) {
            *entry = accounts[i];
            *result = entry;
        }
    return 0;
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
    return find_account(NULL, uid, entry, result);
}

int getpwnam_r(const char *name, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
    return find_account(name, 0, entry, result);
}

uid_t getuid(void)
{
    return accounts[0].pw_uid;
}

uid_t geteuid(void)
{
    return accounts[0].pw_uid;
}

int uname(struct utsname *names)
{
    int failed = REAL(uname)(names);
    snprintf(names->nodename, sizeof names->nodename, "%s", getenv("MACHINE_NAME"));
    return failed;
}

static int status_of(int folder, const char *path, void *answer, int flags)
{
    struct stat *status = answer;
    if (!strcmp(path, "/sys/module/nvidia")) {
        errno = ENOENT;
        return -1;
    }
    if (syscall(SYS_newfstatat, folder, path, status, flags))
        return -1;
    if (status->st_uid == (uid_t)syscall(SYS_geteuid))
        status->st_uid = accounts[0].pw_uid;
    status->st_ctim = status->st_mtim;
    return 0;
}

/* A Python that was built for a glibc before 2.33 calls the __x forms. */
#define STAT_CALLS(suffix)                                                                                            \
    int stat##suffix(const char *p, struct stat##suffix *s) { return status_of(AT_FDCWD, p, s, 0); }                  \
    int lstat##suffix(const char *p, struct stat##suffix *s) { return status_of(AT_FDCWD, p, s, AT_SYMLINK_NOFOLLOW); } \
    int fstat##suffix(int d, struct stat##suffix *s) { return status_of(d, "", s, AT_EMPTY_PATH); }                   \
    int fstatat##suffix(int d, const char *p, struct stat##suffix *s, int f) { return status_of(d, p, s, f); }        \
    int __xstat##suffix(int v, const char *p, struct stat##suffix *s) { return stat##suffix(p, s); }                  \
    int __lxstat##suffix(int v, const char *p, struct stat##suffix *s) { return lstat##suffix(p, s); }                \
    int __fxstat##suffix(int v, int d, struct stat##suffix *s) { return fstat##suffix(d, s); }                        \
    int __fxstatat##suffix(int v, int d, const char *p, struct stat##suffix *s, int f) { return status_of(d, p, s, f); }

STAT_CALLS()
STAT_CALLS(64)

static time_t read_clock(void)
{
    char text[32] = "";
    int descriptor = open(getenv("MACHINE_CLOCK"), O_RDONLY | O_CLOEXEC);
    if (read(descriptor, text, sizeof text - 1) <= 0)
        abort();
    close(descriptor);
    return atol(text);
}

static _Thread_local time_t last_read, skipped_s;

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME) {
        last_read = read_clock();
        *now = (struct timespec){last_read - (clock == CLOCK_BOOTTIME ? atol(getenv("MACHINE_BOOTED")) : 0), 0};
        return 0;
    }
    int failed = (int)syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_MONOTONIC)
        now->tv_sec += skipped_s;
    return failed;
}

time_t time(time_t *place)
{
    return place ? *place = read_clock() : read_clock();
}

int gettimeofday(struct timeval *now, void *zone)
{
    *now = (struct timeval){last_read = read_clock(), 0};
    return 0;
}

/* A Python that was built for a glibc before 2.30 times its locks by the date. The kernel knows only the real one. */
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline)
{
    struct timespec real;
    syscall(SYS_clock_gettime, CLOCK_REALTIME, &real);
    long nanoseconds = real.tv_nsec + deadline->tv_nsec;
    real = (struct timespec){real.tv_sec + deadline->tv_sec - last_read + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return REAL(sem_timedwait)(semaphore, &real);
}

int sigtimedwait(const sigset_t *wanted, siginfo_t *info, const struct timespec *timeout)
{
    if (!getenv("MACHINE_PACED"))
        return REAL(sigtimedwait)(wanted, info, timeout);
    while (read_clock() == last_read) {
        int number = REAL(sigtimedwait)(wanted, info, &(struct timespec){0, 5000000});
        if (number > 0)
            return number;
    }
    skipped_s += timeout->tv_sec + 1;
    errno = EAGAIN;
    return -1;
}
