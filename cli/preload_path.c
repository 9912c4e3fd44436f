#include "preload_path.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Only the folder is resolved: a preload is known by its name. */
static bool is_found_in(const char *base, const char *place, const char *name, char out[PATH_MAX])
{
    char folder[PATH_MAX] = "";
    text_append(folder, sizeof folder, "%s/%s", *place == '/' ? "" : base, place);
    if (!realpath(folder, out))
        return false;
    text_append(out, PATH_MAX, "/%s", name);
    return access(out, R_OK) == 0;
}

/* Where a prefix's bin is a link to elsewhere, its ".." is not the prefix. The path by which the
 * command was started still names that. */
static bool is_found_above_link(const char *own, const char *place, const char *name,
                                char out[PATH_MAX])
{
    const char *started = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    char folder[PATH_MAX];
    text_copy(folder, sizeof folder, started ? started : "");
    char *base = dirname(folder);
    if (!realpath(base, out) || strcmp(out, own) != 0)
        return false;
    for (; strncmp(place, "../", strlen("../")) == 0; place += strlen("../"))
        base = dirname(base);
    return is_found_in(base, place, name, out);
}

/* From install.cmake. They are relative to the command, so that an installation can be moved, and
 * never takes the preload of another. */
static const char *const places[] = {PRELOAD_FOLDERS};

vrl_status preload_find(const char *name, char out[PATH_MAX])
{
    char own[PATH_MAX] = "";
    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0)
        return FAIL_ERRNO("cannot find %s: /proc/self/exe", name);
    *strrchr(own, '/') = '\0';
    bool is_found = is_found_in(own, ".", name, out); /* as in a build folder */
    for (size_t i = 0; i < COUNT_OF(places) && !is_found; i++)
        is_found = is_found_in(own, places[i], name, out) ||
                   is_found_above_link(own, places[i], name, out);
    if (!is_found)
        return FAIL(VRL_E_SYSTEM, "the cap needs %s in %.400s or in %s", name, own, places[0]);
    if (strpbrk(out, ":;"))
        return FAIL(VRL_E_INVALID, "the loader cannot preload %.400s, for its ':' or ';'", out);
    return VRL_OK;
}
