#include "history/state_folder.h"

#include "base/error.h"
#include "base/text.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#define PRIVATE_MODE 0700

static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    const struct passwd *user = home && *home == '/' ? NULL : getpwuid(geteuid());
    return user ? user->pw_dir : home;
}

vrl_status state_folder_find(state_folder *out)
{
    const char *base = getenv("XDG_STATE_HOME");
    bool is_given = base && *base == '/'; /* the standard has a relative one ignored */
    if (!is_given)
        base = home_folder();
    *out->path = '\0';
    if (!base || *base != '/')
        return FAIL(VRL_E_INVALID, "there is no home folder for the history; set XDG_STATE_HOME");
    struct utsname host;
    uname(&host);
    for (char *slash; (slash = strchr(host.nodename, '/'));)
        *slash = '_';
    int length = snprintf(out->path, sizeof out->path, "%s%s/vramlet/%s", base,
                          is_given ? "" : "/.local/state", host.nodename);
    return (size_t)length < sizeof out->path
               ? VRL_OK
               : FAIL(VRL_E_INVALID, "the path of the history's folder is too long");
}

const char *state_folder_join(const state_folder *self, char out[PATH_MAX], const char *format, ...)
{
    char *name = stpcpy(stpcpy(out, self->path), "/");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, PATH_MAX - (size_t)(name - out), format, arguments);
    va_end(arguments);
    return out;
}

static vrl_status fail_for_owner(const char *path)
{
    return FAIL(VRL_E_PERMISSION,
                "%.600s is another user's, so it cannot hold your history; set XDG_STATE_HOME",
                path);
}

vrl_status state_folder_check(const state_folder *self)
{
    struct stat about;
    if (stat(self->path, &about) != 0)
        return errno == ENOENT ? FAIL(VRL_E_NOT_FOUND, "you have run no job on this machine yet")
                               : FAIL_ERRNO("cannot open the history in %.600s", self->path);
    if (about.st_uid != geteuid())
        return fail_for_owner(self->path);
    /* A copy or a restored backup may have lost the mode. */
    return !(about.st_mode & (S_IRWXG | S_IRWXO)) || chmod(self->path, PRIVATE_MODE) == 0
               ? VRL_OK
               : FAIL_ERRNO("cannot close %.600s to other users", self->path);
}

static vrl_status make_with_parents(const char *path)
{
    struct stat about;
    if (stat(path, &about) == 0)
        return VRL_OK;
    char copy[PATH_MAX];
    text_copy(copy, sizeof copy, path);
    const char *parent = dirname(copy);
    vrl_status status = errno == ENOENT ? make_with_parents(parent) : VRL_OK;
    if (status != VRL_OK)
        return status;
    /* Under sudo, HOME may still be the user's, whom a folder of root's there would lock out. */
    if (stat(parent, &about) == 0 && about.st_uid != geteuid() && about.st_uid != 0 &&
        !(about.st_mode & (S_IWGRP | S_IWOTH)))
        return fail_for_owner(parent);
    return mkdir(path, PRIVATE_MODE) == 0 || errno == EEXIST
               ? VRL_OK
               : FAIL_ERRNO("cannot make %.600s for the history", path);
}

vrl_status state_folder_make(const state_folder *self)
{
    vrl_status status = make_with_parents(self->path);
    if (status == VRL_OK)
        status = state_folder_check(self);
    if (status == VRL_OK)
        status = make_with_parents(STATE_PATH(self, "live"));
    return status == VRL_OK ? make_with_parents(STATE_PATH(self, "logs")) : status;
}
