#include "ledger/store/folder.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/store/record.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 30)
#define getdents64(...) syscall(SYS_getdents64, __VA_ARGS__)
#endif

#define DEFAULT_FOLDER "/var/tmp/vramlet"
#define MAX_PATH_BYTES (PATH_MAX - RECORD_NAME_BYTES - 1)
#define LOCK_PATIENCE_NS (100 * MILLISECOND)
#define LISTING_BYTES (32 * KIB)

vrl_status folder_path(const char *given, char **out)
{
    *out = NULL;
    if (given && !*given)
        return FAIL(VRL_E_INVALID, "the ledger's folder is an empty string");
    if (!given)
        given = secure_getenv("VRAMLET_DIR");
    if (!given || !*given)
        given = DEFAULT_FOLDER;

    /* Absolute, because the program may change its directory while it holds a lease. */
    char here[PATH_MAX] = "";
    if (given[0] != '/' && !getcwd(here, sizeof here))
        return FAIL_ERRNO("cannot find the ledger's folder %.200s", given);
    if (strlen(here) + strlen(given) >= MAX_PATH_BYTES)
        return FAIL(VRL_E_INVALID, "the path of the ledger's folder is over %d bytes long",
                    MAX_PATH_BYTES - 1);
    int length = asprintf(out, "%s%s%s", here, *here ? "/" : "", given);
    if (length < 0) {
        *out = NULL;
        return FAIL_HOST_OOM();
    }
    while (length > 1 && (*out)[length - 1] == '/')
        (*out)[--length] = '\0';
    return VRL_OK;
}

/* It appears with its final mode, or another user could find it closed to them. */
static bool create(const char *path)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.%" PRIx64, path, random_u64());
    if (mkdir(draft, 0700) != 0)
        return false;
    bool made = chmod(draft, 01777) == 0 &&
                renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0;
    int code = errno;
    rmdir(draft);
    errno = code;
    return made || code == EEXIST;
}

vrl_status folder_open(const char *path, int *out_fd)
{
    *out_fd = private_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    /* It may be removed again before it is opened. */
    for (int attempt = 0; attempt < MAX_REMOVALS && *out_fd < 0 && errno == ENOENT; attempt++) {
        if (!create(path))
            return FAIL_ERRNO("cannot make the ledger's folder %.400s", path);
        *out_fd = private_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    }
    return *out_fd >= 0 ? VRL_OK : FAIL_ERRNO("cannot open the ledger's folder %.400s", path);
}

/* A blocking flock has no timeout short of a signal, so this polls. */
bool folder_lock(int folder_fd)
{
    uint64_t deadline_ns = clock_now_ns() + LOCK_PATIENCE_NS;
    uint64_t pause_ns = 50 * MICROSECOND;
    while (flock(folder_fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_now_ns() >= deadline_ns)
            return false;
        clock_sleep_up_to(pause_ns);
        pause_ns = min_u64(2 * pause_ns, 4 * MILLISECOND);
    }
    return true;
}

void folder_unlock(int folder_fd)
{
    flock(folder_fd, LOCK_UN);
}

vrl_status folder_each(int folder_fd, vrl_status (*visit)(void *context, const char *name),
                       void *context)
{
    char *entries = malloc(LISTING_BYTES);
    if (!entries)
        return FAIL_HOST_OOM();
    vrl_status status = VRL_OK;
    ssize_t length = lseek(folder_fd, 0, SEEK_SET) == 0 ? 1 : -1;
    while (status == VRL_OK && length > 0) {
        length = getdents64(folder_fd, entries, LISTING_BYTES);
        for (ssize_t at = 0; at < length && status == VRL_OK;) {
            const struct dirent64 *entry = (const struct dirent64 *)(void *)(entries + at);
            status = visit(context, entry->d_name);
            at += entry->d_reclen;
        }
    }
    /* A folder that has just been removed is an empty one. */
    if (length < 0 && errno != ENOENT)
        status = FAIL_ERRNO("cannot list the ledger's folder");
    free(entries);
    return status;
}

bool folder_rename(int folder_fd, const char *from, const char *to)
{
    return renameat2(folder_fd, from, folder_fd, to, RENAME_NOREPLACE) == 0;
}

void folder_remove(const char *path, const char *name)
{
    char full[PATH_MAX];
    snprintf(full, sizeof full, "%s/%s", path, name);
    unlink(full);
}
