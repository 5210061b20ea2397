/* The `gpuwho` command: runs the script gpuwho-python, which stands beside it.
 *
 * Starting the driver takes twice as long as starting Python. So for a single snapshot, a child asks the driver
 * while Python starts, and hands the answer over. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "nvidia/handover.h"

#define SCRIPT_NAME "/gpuwho-python"

/* Only a guess at whether an early survey will be used: Python parses the arguments in any case. */
static bool is_plain_snapshot(char **arguments)
{
    static const char *const flags[] = {"--json", "--no-color", "--no-ignore", "-g", "--gpu", NULL};
    if (*arguments && !strcmp(*arguments, "status"))
        arguments++;
    for (; *arguments; arguments++) {
        const char *const *flag = flags;
        while (*flag && strcmp(*flag, *arguments))
            flag++;
        if (!*flag && (*arguments)[strspn(*arguments, "0123456789,")])
            return false;
    }
    return true;
}

static void survey_in_child(void)
{
    int ends[2];
    /* With a standard stream closed, the pipe would take its place. */
    if (fcntl(0, F_GETFD) < 0 || fcntl(1, F_GETFD) < 0 || fcntl(2, F_GETFD) < 0 || pipe(ends))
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
    char script[PATH_MAX + sizeof SCRIPT_NAME];
    if (count < 1 || !(realpath("/proc/self/exe", script) || realpath((const char *)getauxval(AT_EXECFN), script))) {
        fprintf(stderr, "gpuwho: cannot find where this command is installed\n");
        return 1;
    }
    strcpy(strrchr(script, '/'), SCRIPT_NAME);

    unsetenv(HANDOVER_VARIABLE);
    if (is_plain_snapshot(arguments + 1))
        survey_in_child();
    run_without_site(script, count, arguments);
    execv(script, arguments);
    fprintf(stderr, "gpuwho: cannot run %s, which must stand beside this command, or the Python that it names: %s\n",
            script, strerror(errno));
    return 1;
}
