/* System calls that the queue needs and Python's posix module lacks. */
#ifndef GPUWHO_SYSCALLS_H
#define GPUWHO_SYSCALLS_H

#include <stdbool.h>

/* A lock that lasts while any process has this descriptor open. Only a writer, and so only the owner, can take it. */
bool take_life_lock(int descriptor);
bool life_lock_is_held(int descriptor);

/* The bytes waiting in a FIFO, or -1. */
int unread_bytes(int descriptor);

/* Makes this process the parent of its descendants' orphans. */
bool adopt_orphans(void);

#endif
