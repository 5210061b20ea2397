/* The `gpuwho` command: runs the script gpuwho-python, which stands beside it.
 *
 * It does without Python where it can: a prompt is filled from the collector's line, and a snapshot is asked of the agent.
 * With no agent, a child asks the driver while Python starts, which takes half as long, and hands the answer over. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/client.h"
#include "nvidia/handover.h"
#include "prompt.h"

#define SCRIPT_NAME "/gpuwho-python"
#define AGENT_PATIENCE_MS 50

/* Only a guess: Python parses the arguments in any case, here or in the agent. */
static bool is_plain_snapshot(char **arguments)
{
    static const char *const flags[] = {"--json", "--no-color", "--no-ignore", "-g", "--gpu", "-l", "--long", "status", NULL};
    for (; *arguments; arguments++) {
        const char *const *flag = flags;
        while (*flag && strcmp(*flag, *arguments))
            flag++;
        if (!*flag && (*arguments)[strspn(*arguments, "0123456789,")])
            return false;
    }
    return true;
}

/* Returns 0 or an errno. As for Python, a reader that has left is no error. */
static int print(const char *output, size_t length)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    while (length) {
        ssize_t written = write(1, output, length);
        if (written >= 0)
            output += written, length -= (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = 1, .events = POLLOUT}, 1, -1);
        else
            return errno == EPIPE ? 0 : errno;
    }
    return 0;
}

/* These two return only if the command is left to Python. */
static void try_published_prompt(int count, char **arguments)
{
    static struct text output;
    bool has_format = count == 4 && !strcmp(arguments[2], "--format") && arguments[3][0] != '-';
    if ((count == 2 || has_format) && python_uses_utf8() &&
        fill_prompt(&output, has_format ? arguments[3] : "{free}/{total} free")) {
        print(output.bytes, output.length);
        _exit(0);
    }
}

static void try_agent(const char *script, char **arguments)
{
    char *reply = NULL;
    ssize_t length = python_uses_utf8() ? ask_agent(script, arguments, AGENT_PATIENCE_MS, false, &reply) : 0;
    if (length > 0 && *reply == REPLY_OUTPUT) {
        int error = print(reply + 1, (size_t)length - 1);
        if (error)
            dprintf(2, "gpuwho: cannot write the output: %s\n", strerror(error));
        _exit(error != 0);
    }
    free(reply);
}

static void survey_in_child(char **arguments)
{
    int ends[2];
    if (pipe(ends))
        return;
    signal(SIGCHLD, SIG_IGN);
    pid_t parent = getpid();
    if (fork() == 0) {
        /* A driver call can hang: neither outlive the command, nor keep its output open. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(1);
        int nowhere = open("/dev/null", O_WRONLY);
        dup2(nowhere, 1);
        dup2(nowhere, 2);
        close(ends[0]);
        static struct survey survey;
        for (; *arguments; arguments++)
            survey.with_details |= !strcmp(*arguments, "-l") || !strcmp(*arguments, "--long");
        survey_run(&survey);
        _exit(!handover_send(&survey, ends[1]));
    }
    close(ends[1]);
    char number[16];
    snprintf(number, sizeof number, "%d", ends[0]);
    setenv(HANDOVER_VARIABLE, number, 1);
}

/* Runs the interpreter that the installer wrote into the script, with -S. Returns if that line is of another kind. */
static void run_without_site(char *script, int count, char **arguments)
{
    char line[256] = "";
    int descriptor = open(script, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || read(descriptor, line, sizeof line - 1) < 0)
        return;
    size_t length = strcspn(line, " \t\n");
    if (strncmp(line, "#!/", 3) || line[length] != '\n')
        return;
    line[length] = '\0';
    char **command = calloc((size_t)count + 3, sizeof *command);
    if (!command || strncmp(strrchr(line, '/'), "/python", 7))
        return;
    command[0] = line + 2;
    command[1] = "-S";
    command[2] = script;
    memcpy(command + 3, arguments + 1, (size_t)(count - 1) * sizeof *command);
    execv(command[0], command);
}

int main(int count, char **arguments)
{
    /* With a standard stream closed, a socket or a pipe would take its place. */
    bool has_streams = fcntl(0, F_GETFD) >= 0 && fcntl(1, F_GETFD) >= 0 && fcntl(2, F_GETFD) >= 0;
    if (has_streams && count > 1 && !strcmp(arguments[1], "prompt"))
        try_published_prompt(count, arguments);

    static char script[PATH_MAX + sizeof SCRIPT_NAME];
    bool is_found = readlink("/proc/self/exe", script, PATH_MAX) > 0 || realpath((const char *)getauxval(AT_EXECFN), script);
    if (count < 1 || !is_found) {
        fprintf(stderr, "gpuwho: cannot find where this command is installed\n");
        return 1;
    }
    strcpy(strrchr(script, '/'), SCRIPT_NAME);

    unsetenv(HANDOVER_VARIABLE);
    if (has_streams && is_plain_snapshot(arguments + 1)) {
        try_agent(script, arguments + 1);
        survey_in_child(arguments + 1);
    }
    run_without_site(script, count, arguments);
    execv(script, arguments);
    fprintf(stderr, "gpuwho: cannot run %s, which must stand beside this command, or the Python that it names: %s\n",
            script, strerror(errno));
    return 1;
}
