/* The checkpoint calls. As with the real driver, the process's restore thread answers them, so a stopped one hangs them. */
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

#include "context.h"

socklen_t restore_address(pid_t pid, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "gpuwho-simulated-cuda-%d", pid);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int ask(pid_t pid, struct request request, int *value)
{
    struct sockaddr_un address;
    struct reply reply;
    socklen_t length = restore_address(pid, &address);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(connection, (struct sockaddr *)&address, length) ||
        send(connection, &request, sizeof request, MSG_NOSIGNAL) < 0 ||
        recv(connection, &reply, sizeof reply, 0) != sizeof reply)
        reply = (struct reply){.code = NOT_INITIALIZED};
    close(connection);
    if (value && reply.code == SUCCESS)
        *value = reply.value;
    return reply.code;
}

EXPORTED int cuCheckpointProcessGetRestoreThreadId(int pid, int *thread)
{
    return ask(pid, (struct request){.action = GET_RESTORE_THREAD}, thread);
}

EXPORTED int cuCheckpointProcessGetState(int pid, int *state)
{
    return ask(pid, (struct request){.action = GET_STATE}, state);
}

EXPORTED int cuCheckpointProcessLock(int pid, const unsigned int *timeout_ms)
{
    return ask(pid, (struct request){LOCK, timeout_ms ? *timeout_ms : 0}, NULL);
}

#define PLAIN_CALL(name, which)                                       \
    EXPORTED int cuCheckpointProcess##name(int pid, void *reserved) \
    {                                                                 \
        (void)reserved;                                               \
        return ask(pid, (struct request){.action = which}, NULL);     \
    }

PLAIN_CALL(Checkpoint, CHECKPOINT)
PLAIN_CALL(Restore, RESTORE)
PLAIN_CALL(Unlock, UNLOCK)
