#include "process.h"

#include "base/error.h"
#include "base/file.h"
#include "ledger/internal.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static pid_list list_others(void)
{
    pid_list all = {0};
    DIR *folder = opendir("/proc");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid != getpid())
            (void)ARRAY_PUSH(&all, pid);
    }
    if (folder)
        closedir(folder);
    return all;
}

typedef struct job_search {
    const pid_list *roots;
    bool is_found;
} job_search;

static bool ends_search(const process *each, void *context)
{
    job_search *search = context;
    for (size_t i = 0; i < search->roots->count; i++)
        search->is_found |= search->roots->items[i] == each->pid;
    return search->is_found || strcmp(each->name, KEEPER_PROCESS_NAME) == 0;
}

bool process_is_in_job(pid_t pid, const pid_list *roots)
{
    job_search search = {.roots = roots};
    return process_has_ancestor(pid, ends_search, &search) && search.is_found;
}

static bool is_in_job_and_group(pid_t pid, const pid_list *roots)
{
    pid_t group = getpgid(pid);
    for (size_t i = 0; i < roots->count; i++)
        if (getpgid(roots->items[i]) == group &&
            process_is_in_job(pid, &(pid_list){.items = &roots->items[i], .count = 1}))
            return true;
    return false;
}

/* All are found before any is signalled, since a parent's death cuts its children loose. */
static void signal_all(bool (*is_meant)(pid_t pid, const pid_list *roots), const pid_list *roots,
                       int signal_number)
{
    pid_list all = list_others();
    size_t found = 0;
    for (size_t i = 0; i < all.count; i++)
        if (is_meant(all.items[i], roots))
            all.items[found++] = all.items[i];
    for (size_t i = 0; i < found; i++) {
        kill(all.items[i], signal_number);
        kill(all.items[i], SIGCONT); /* a stopped process would not act on it */
    }
    free(all.items);
}

void process_signal_trees(const pid_list *roots, int signal_number)
{
    signal_all(process_is_in_job, roots, signal_number);
}

void process_signal_trees_within_groups(const pid_list *roots, int signal_number)
{
    signal_all(is_in_job_and_group, roots, signal_number);
}

static bool is_locking_fd(pid_t pid, const char *fd, const struct stat *file, const char *name_part)
{
    char path[PATH_MAX];
    char text[PATH_MAX] = "";
    struct stat opened;
    snprintf(path, sizeof path, "/proc/%d/fd/%s", pid, fd);
    /* By name first: stat can hang on somebody's file on a dead network mount. */
    if (readlink(path, text, sizeof text - 1) < 0 || !strstr(text, name_part) ||
        stat(path, &opened) != 0 || !file_is_same(&opened, file))
        return false;
    snprintf(path, sizeof path, "/proc/%d/fdinfo/%s", pid, fd);
    const char *lock = file_read_text(path, text, sizeof text) > 0 ? strstr(text, "\nlock:") : NULL;
    return lock && strstr(lock, "WRITE");
}

void process_find_lockers(const struct stat *file, const char *name_part, pid_list *out)
{
    pid_list all = list_others();
    for (size_t i = 0; i < all.count; i++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd", all.items[i]);
        DIR *folder = opendir(path);
        if (!folder)
            continue;
        struct dirent *entry;
        do
            entry = readdir(folder);
        while (entry && !is_locking_fd(all.items[i], entry->d_name, file, name_part));
        if (entry)
            (void)ARRAY_PUSH(out, all.items[i]);
        closedir(folder);
    }
    free(all.items);
}

static vrl_status close_if_inherited(void *listing_fd, const char *name)
{
    int fd = (int)strtol(name, NULL, 10);
    if (fd > STDERR_FILENO && fd != *(int *)listing_fd && !(fcntl(fd, F_GETFD) & FD_CLOEXEC))
        close(fd);
    return VRL_OK;
}

vrl_status process_close_inherited(void)
{
    int listing_fd = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (listing_fd < 0)
        return FAIL_ERRNO("cannot list this process's descriptors");
    vrl_status status = folder_each(listing_fd, close_if_inherited, &listing_fd);
    close(listing_fd);
    return status;
}

void process_null_streams(int first_fd, int last_fd)
{
    int null_fd = open("/dev/null", O_RDWR);
    for (int fd = first_fd; fd <= last_fd && null_fd >= 0; fd++)
        dup2(null_fd, fd);
    if (null_fd > STDERR_FILENO)
        close(null_fd);
}

void process_become_keeper(void)
{
    setsid();
    prctl(PR_SET_NAME, KEEPER_PROCESS_NAME);
    /* `nohup` and `&` leave some ignored, and a job could then not be interrupted. */
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    process_null_streams(STDIN_FILENO, STDERR_FILENO);
}
