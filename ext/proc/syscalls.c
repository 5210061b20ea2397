#include "syscalls.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

bool take_life_lock(int descriptor)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(descriptor, F_OFD_SETLK, &lock) == 0;
}

bool life_lock_is_held(int descriptor)
{
    struct flock lock = {.l_type = F_RDLCK};
    return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

int unread_bytes(int descriptor)
{
    int count;
    return ioctl(descriptor, FIONREAD, &count) == 0 ? count : -1;
}

bool adopt_orphans(void)
{
    return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}
