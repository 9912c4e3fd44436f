/* tests/CMakeLists.txt reads the names from the lines that start with FAILS or WRAPPER. */
#include "calls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define MOST_DESCRIPTORS 128

static _Thread_local fault armed;
static _Thread_local const char *struck;
static _Atomic int64_t allocations, mapped_bytes, threads;

void fault_arm(fault plan)
{
    armed = plan;
    struck = NULL;
}

const char *fault_disarm(void)
{
    const char *name = struck;
    fault_arm((fault){0});
    return name;
}

static bool is_nth(const char *name)
{
    return armed.nth && (!armed.name || strcmp(armed.name, name) == 0) && --armed.nth == 0;
}

static bool fails(unsigned kind, const char *name, int code)
{
    if (armed.log && armed.log->count++ < MOST_LOGGED_CALLS)
        armed.log->names[armed.log->count - 1] = name;
    if (!(armed.kinds & kind) || !(struck ? armed.lasts : is_nth(name)))
        return false;
    struck = struck ? struck : name;
    if (armed.signal)
        raise(armed.signal);
    else
        errno = code;
    return !armed.signal;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
/* For a call that gives -1 and sets errno. */
#define FAILS(name, kind, code, type, parameters, arguments)                                       \
    WRAPPER(name, type, parameters)                                                                \
    {                                                                                              \
        return fails(FAULT_##kind, #name, code) ? -1 : __real_##name arguments;                    \
    }

/* clang-format off */
FAILS(openat, FOLDER, EMFILE, int, (int at, const char *name, int flags, mode_t mode), (at, name, flags, mode))
FAILS(pwrite, FOLDER, ENOSPC, ssize_t, (int fd, const void *from, size_t bytes, off_t at), (fd, from, bytes, at))
FAILS(linkat, FOLDER, ENOSPC, int, (int at, const char *from, int to_at, const char *to, int flags), (at, from, to_at, to, flags))
FAILS(renameat2, FOLDER, ENOSPC, int, (int at, const char *from, int to_at, const char *to, unsigned flags), (at, from, to_at, to, flags))
FAILS(getdents64, FOLDER, EIO, ssize_t, (int fd, void *out, size_t bytes), (fd, out, bytes))
FAILS(fchmod, FOLDER, EIO, int, (int fd, mode_t mode), (fd, mode))
FAILS(flock, FOLDER, ENOLCK, int, (int fd, int operation), (fd, operation))
FAILS(unlink, FOLDER, EIO, int, (const char *path), (path))

FAILS(open, OTHER, EMFILE, int, (const char *path, int flags, mode_t mode), (path, flags, mode))
FAILS(read, OTHER, EIO, ssize_t, (int fd, void *out, size_t bytes), (fd, out, bytes))
FAILS(pread, OTHER, EIO, ssize_t, (int fd, void *out, size_t bytes, off_t at), (fd, out, bytes, at))
FAILS(write, OTHER, ENOSPC, ssize_t, (int fd, const void *from, size_t bytes), (fd, from, bytes))
FAILS(lseek, OTHER, EIO, off_t, (int fd, off_t at, int whence), (fd, at, whence))
FAILS(ftruncate, OTHER, EIO, int, (int fd, off_t bytes), (fd, bytes))
FAILS(fcntl, OTHER, ENOLCK, int, (int fd, int command, void *argument), (fd, command, argument))
FAILS(stat, OTHER, ENOMEM, int, (const char *path, struct stat *out), (path, out))
FAILS(fstat, OTHER, ENOMEM, int, (int fd, struct stat *out), (fd, out))
FAILS(fstatat, OTHER, ENOMEM, int, (int at, const char *name, struct stat *out, int flags), (at, name, out, flags))
FAILS(unlinkat, OTHER, EIO, int, (int at, const char *name, int flags), (at, name, flags))
FAILS(mkdir, OTHER, ENOSPC, int, (const char *path, mode_t mode), (path, mode))
FAILS(rmdir, OTHER, EIO, int, (const char *path), (path))
FAILS(chmod, OTHER, EIO, int, (const char *path, mode_t mode), (path, mode))
FAILS(mkfifoat, OTHER, ENOSPC, int, (int at, const char *name, mode_t mode), (at, name, mode))
FAILS(poll, OTHER, ENOMEM, int, (struct pollfd *fds, nfds_t count, int ms), (fds, count, ms))
FAILS(ppoll, OTHER, ENOMEM, int, (struct pollfd *fds, nfds_t count, const void *time, const void *mask), (fds, count, time, mask))
FAILS(nanosleep, OTHER, EINTR, int, (const void *time, void *left), (time, left))
FAILS(epoll_create1, OTHER, EMFILE, int, (int flags), (flags))
FAILS(epoll_ctl, OTHER, ENOSPC, int, (int fd, int operation, int added, void *event), (fd, operation, added, event))
FAILS(timerfd_create, OTHER, EMFILE, int, (int clock, int flags), (clock, flags))
FAILS(inotify_init1, OTHER, EMFILE, int, (int flags), (flags))
FAILS(inotify_add_watch, OTHER, ENOSPC, int, (int fd, const char *path, uint32_t mask), (fd, path, mask))
FAILS(socket, OTHER, EMFILE, int, (int family, int type, int protocol), (family, type, protocol))
FAILS(bind, OTHER, ENOMEM, int, (int fd, const void *address, unsigned bytes), (fd, address, bytes))
FAILS(listen, OTHER, ENOMEM, int, (int fd, int backlog), (fd, backlog))
FAILS(accept4, OTHER, EMFILE, int, (int fd, void *address, void *bytes, int flags), (fd, address, bytes, flags))
FAILS(connect, OTHER, ENOMEM, int, (int fd, const void *address, unsigned bytes), (fd, address, bytes))
FAILS(getsockopt, OTHER, ENOBUFS, int, (int fd, int level, int name, void *out, void *bytes), (fd, level, name, out, bytes))
FAILS(sendmsg, OTHER, ENOBUFS, ssize_t, (int fd, const void *packet, int flags), (fd, packet, flags))
FAILS(recvmsg, OTHER, ENOMEM, ssize_t, (int fd, void *packet, int flags), (fd, packet, flags))
FAILS(getrandom, OTHER, EAGAIN, ssize_t, (void *out, size_t bytes, unsigned flags), (out, bytes, flags))
FAILS(getrlimit, OTHER, EPERM, int, (int which, struct rlimit *out), (which, out))
FAILS(sched_getaffinity, OTHER, EINVAL, int, (pid_t pid, size_t bytes, void *out), (pid, bytes, out))
FAILS(madvise, OTHER, ENOMEM, int, (void *start, size_t bytes, int advice), (start, bytes, advice))
FAILS(mprotect, OTHER, ENOMEM, int, (void *start, size_t bytes, int access), (start, bytes, access))
FAILS(mincore, OTHER, EAGAIN, int, (void *start, size_t bytes, unsigned char *out), (start, bytes, out))
FAILS(syscall, OTHER, ENOMEM, long, (long number, long a, long b, long c, long d, long e, long f), (number, a, b, c, d, e, f))

WRAPPER(getcwd, char *, (char *out, size_t bytes))
{
    return fails(FAULT_OTHER, "getcwd", ENOENT) ? NULL : __real_getcwd(out, bytes);
}

WRAPPER(fopen, FILE *, (const char *path, const char *mode))
{
    return fails(FAULT_OTHER, "fopen", EMFILE) ? NULL : __real_fopen(path, mode);
}

WRAPPER(getpwuid_r, int, (uid_t uid, struct passwd *entry, char *text, size_t bytes, struct passwd **out))
{
    *out = NULL;
    return fails(FAULT_OTHER, "getpwuid_r", EIO) ? EIO : __real_getpwuid_r(uid, entry, text, bytes, out);
}

/* A library that is not there, so that dlerror() has something to say. */
WRAPPER(dlopen, void *, (const char *name, int flags))
{
    return __real_dlopen(fails(FAULT_OTHER, "dlopen", ENOMEM) ? "/dev/null/library" : name, flags);
}

static void *count_new(void *made, const void *old)
{
    allocations += made && !old;
    return made;
}

#define ALLOCATE(name, old, arguments) \
    (fails(FAULT_MEMORY, #name, ENOMEM) ? NULL : count_new(__real_##name arguments, old))

WRAPPER(malloc, void *, (size_t bytes)) { return ALLOCATE(malloc, NULL, (bytes)); }
WRAPPER(calloc, void *, (size_t count, size_t bytes)) { return ALLOCATE(calloc, NULL, (count, bytes)); }
WRAPPER(realloc, void *, (void *old, size_t bytes)) { return ALLOCATE(realloc, old, (old, bytes)); }
WRAPPER(reallocarray, void *, (void *old, size_t count, size_t bytes)) { return ALLOCATE(reallocarray, old, (old, count, bytes)); }
WRAPPER(strdup, char *, (const char *text)) { return ALLOCATE(strdup, NULL, (text)); }
WRAPPER(strndup, char *, (const char *text, size_t bytes)) { return ALLOCATE(strndup, NULL, (text, bytes)); }

#define PRINT_TO_NEW_TEXT \
    va_list arguments; \
    va_start(arguments, format); \
    int length = fails(FAULT_MEMORY, "asprintf", ENOMEM) ? -1 : vasprintf(out, format, arguments); \
    va_end(arguments); \
    allocations += length >= 0; \
    return length

#pragma GCC diagnostic ignored "-Wformat-nonliteral"
WRAPPER(asprintf, int, (char **out, const char *format, ...)) { PRINT_TO_NEW_TEXT; }
/* Its name under _FORTIFY_SOURCE. */
WRAPPER(__asprintf_chk, int, (char **out, int level, const char *format, ...)) { (void)level; PRINT_TO_NEW_TEXT; }

WRAPPER(free, void, (void *old))
{
    allocations -= old != NULL;
    __real_free(old);
}

/* The library maps at a fixed address only inside a range that it has reserved. */
WRAPPER(mmap, void *, (void *start, size_t bytes, int access, int flags, int fd, off_t at))
{
    void *made = fails(FAULT_OTHER, "mmap", ENOMEM) ? MAP_FAILED : __real_mmap(start, bytes, access, flags, fd, at);
    mapped_bytes += made != MAP_FAILED && !(flags & MAP_FIXED) ? (int64_t)bytes : 0;
    return made;
}

WRAPPER(mremap, void *, (void *old, size_t old_bytes, size_t bytes, int flags, void *to))
{
    return fails(FAULT_OTHER, "mremap", ENOMEM) ? MAP_FAILED : __real_mremap(old, old_bytes, bytes, flags, to);
}

WRAPPER(munmap, int, (void *start, size_t bytes))
{
    mapped_bytes -= (int64_t)bytes;
    return __real_munmap(start, bytes);
}

WRAPPER(pthread_create, int, (pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *argument))
{
    int code = fails(FAULT_OTHER, "pthread_create", EAGAIN) ? EAGAIN : __real_pthread_create(thread, options, run, argument);
    threads += code == 0;
    return code;
}

WRAPPER(pthread_join, int, (pthread_t thread, void **out))
{
    threads--;
    return __real_pthread_join(thread, out);
}
/* clang-format on */

resources resources_held(void)
{
    resources now = {allocations, mapped_bytes, threads, 0};
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        now.descriptors += __real_fcntl(fd, F_GETFD, NULL) >= 0;
    return now;
}
/* NOLINTEND(bugprone-reserved-identifier) */
