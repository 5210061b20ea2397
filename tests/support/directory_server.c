/* Stands in for SSSD or LDAP. Its accounts are the lines of $DIRECTORY/passwd and, once the file $DIRECTORY/up exists,
 * `dana` with uid 70001. Every lookup of that uid, and every lookup by name, adds a byte to $DIRECTORY/lookups and
 * blocks while $DIRECTORY/slow exists. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *path_of(const char *name)
{
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DIRECTORY"), name);
    return path;
}

static void count_and_stall(void)
{
    int log = open(path_of("lookups"), O_WRONLY | O_APPEND | O_CREAT, 0666);
    dprintf(log, ".");
    close(log);
    while (!access(path_of("slow"), F_OK))
        usleep(5000);
}

/* By name, or by uid if `name` is NULL. */
static struct passwd *find(const char *name, uid_t uid, struct passwd *entry, char *buffer, size_t size)
{
    struct passwd *found = NULL;
    FILE *file = fopen(path_of("passwd"), "re");
    if (!file)
        return NULL;
    while (!fgetpwent_r(file, entry, buffer, size, &found))
        if (name ? !strcmp(name, entry->pw_name) : uid == entry->pw_uid)
            break;
    fclose(file);
    return found;
}

int getpwnam_r(const char *name, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
    count_and_stall();
    if ((*result = find(name, 0, entry, buffer, size)))
        return 0;
    return ((__typeof__(getpwnam_r) *)dlsym(RTLD_NEXT, "getpwnam_r"))(name, entry, buffer, size, result);
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
    if ((*result = find(NULL, uid, entry, buffer, size)))
        return 0;
    if (uid != 70001)
        return ((__typeof__(getpwuid_r) *)dlsym(RTLD_NEXT, "getpwuid_r"))(uid, entry, buffer, size, result);
    count_and_stall();
    *entry = (struct passwd){"dana", "x", uid, uid, "", "/home/dana", "/bin/sh"};
    *result = access(path_of("up"), F_OK) ? NULL : entry;
    return 0;
}
