#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "view.h"

#define SOCKET_NAME "gpuwho-agent.socket"

static long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* No two mount namespaces share a mount's id. */
static long first_mount_id(void)
{
    char line[16] = "";
    int descriptor = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    ssize_t length = read(descriptor, line, sizeof line - 1);
    close(descriptor);
    return length > 0 ? atol(line) : -1;
}

static void write_request(struct text *request, const char *script, char **arguments)
{
    describe_process(request, script);
    text_add(request, "%c", 0);
    describe_files(request);
    struct winsize size;
    int columns = ioctl(1, TIOCGWINSZ, &size) == 0 ? size.ws_col : -1;
    text_add(request, "%c%ld%c%ju%c%d", 0, first_mount_id(), 0, (uintmax_t)effective_capabilities(), 0, columns);
    text_add(request, "%c%s%c%s", 0, variable_or("TERM", ""), 0, variable_or("NO_COLOR", ""));
    /* An empty TZ means UTC, and no TZ the machine's zone. */
    text_add(request, "%c%s%s", 0, getenv("TZ") ? "=" : "", variable_or("TZ", ""));
    for (; *arguments; arguments++)
        text_add(request, "%c%s", 0, *arguments);
}

/* Returns 0 or an errno. Connecting is what makes systemd start the agent, for the next caller. */
static int reach(int connection, int folder, int patience_ms, bool waits_for_start)
{
    /* A socket's path is limited to 107 bytes, which the folder's may exceed. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET_NAME, folder);
    struct timeval patience = {patience_ms / 1000, patience_ms % 1000 * 1000};
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(connection, (struct sockaddr *)&address, sizeof address))
        return errno == EAGAIN ? EAGAIN : ENOENT;

    /* The kernel names whoever made the socket listen: root for the package's, though that agent is not root. */
    struct ucred maker;
    socklen_t size = sizeof maker;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &maker, &size) || (maker.uid != 0 && maker.uid != geteuid()))
        return EPERM;
    /* An agent locks its folder once it is ready. Waiting for one to start would be slower than going alone. */
    struct flock lock = {.l_type = F_WRLCK};
    return !waits_for_start && fcntl(folder, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK ? EINPROGRESS : 0;
}

static ssize_t exchange(int connection, const struct text *request, long deadline_ms, char **reply)
{
    if (request->overflowed || send(connection, request->bytes, request->length, MSG_NOSIGNAL) < 0)
        return -EMSGSIZE;
    struct pollfd readable = {.fd = connection, .events = POLLIN};
    long left_ms = deadline_ms - now_ms();
    if (left_ms <= 0 || poll(&readable, 1, (int)left_ms) != 1)
        return -EAGAIN;
    /* A reply is one message, so it is either whole or absent. */
    ssize_t length = recv(connection, NULL, 0, MSG_PEEK | MSG_TRUNC);
    if (length <= 0)
        return -ECONNRESET;
    free(*reply);
    *reply = malloc((size_t)length);
    return *reply && recv(connection, *reply, (size_t)length, 0) == length ? length : -ENOMEM;
}

ssize_t ask_agent(const char *script, char **arguments, int patience_ms, bool waits_for_start, char **reply)
{
    const char *folders[] = {variable_or("XDG_RUNTIME_DIR", ""), runtime_dir()};
    long deadline_ms = now_ms() + patience_ms;
    ssize_t outcome = -ENOENT;
    static struct text request;
    request.length = request.overflowed = 0;
    *reply = NULL;
    for (int i = 0; i < 2 && (patience_ms = (int)(deadline_ms - now_ms())) > 0; i++) {
        int folder = open(folders[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder < 0)
            continue;
        int connection = faccessat(folder, SOCKET_NAME, W_OK, 0) ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        int error = connection < 0 ? ENOENT : reach(connection, folder, patience_ms, waits_for_start);
        if (!error && !request.length)
            write_request(&request, script, arguments);
        if (error != ENOENT)
            outcome = error ? -error : exchange(connection, &request, deadline_ms, reply);
        close(connection);
        close(folder);
        if (outcome > 0 && **reply == REPLY_OUTPUT)
            break;
    }
    return outcome;
}
