/* Stands in for SSSD or LDAP: uid 70001 is `dana`, once the file $DIRECTORY/up exists.
 * Every lookup of that uid adds a byte to $DIRECTORY/lookups, and blocks while $DIRECTORY/slow exists. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *path_of(const char *name)
{
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DIRECTORY"), name);
    return path;
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
    if (uid != 70001)
        return ((__typeof__(getpwuid_r) *)dlsym(RTLD_NEXT, "getpwuid_r"))(uid, entry, buffer, size, result);
    int log = open(path_of("lookups"), O_WRONLY | O_APPEND | O_CREAT, 0666);
    dprintf(log, ".");
    close(log);
    while (!access(path_of("slow"), F_OK))
        usleep(5000);
    *entry = (struct passwd){"dana", "x", uid, uid, "", "/home/dana", "/bin/sh"};
    *result = access(path_of("up"), F_OK) ? NULL : entry;
    return 0;
}
