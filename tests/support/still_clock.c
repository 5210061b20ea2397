/* Preloaded, so that two commands print the same ages: the wall clock stands at the epoch second $STILL_CLOCK. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_REALTIME)
        return (int)syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec){.tv_sec = atol(getenv("STILL_CLOCK"))};
    return 0;
}
