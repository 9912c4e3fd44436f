#include "process.h"

#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* PIDs that are reused while we climb could form a ring. */
#define MAX_ANCESTORS 1024

static const char *field(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? line + strlen(label) : "";
}

bool process_read(pid_t pid, process *out)
{
    char path[64];
    char status[16384];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (file_read_text(path, status, sizeof status) <= 0)
        return false;
    *out = (process){.pid = pid,
                     .parent = (pid_t)strtol(field(status, "\nPPid:"), NULL, 10),
                     .uid = strtoll(field(status, "\nUid:"), NULL, 10),
                     .pending_signals = strtoull(field(status, "\nShdPnd:"), NULL, 16),
                     .is_ending = !*field(status, "\nVmSize:")};
    text_copy(out->name, sizeof out->name, field(status, "Name:\t"));
    out->name[strcspn(out->name, "\n")] = '\0';
    char *rest;
    (void)strtol(field(status, "\nNSpid:"), &rest, 10);
    while (*rest == '\t')
        out->inner_pid = (pid_t)strtol(rest + 1, &rest, 10);
    return true;
}

bool process_has_ancestor(pid_t pid, bool (*test)(const process *each, const void *context),
                          const void *context)
{
    process each = {.parent = pid};
    for (int step = 0; step < MAX_ANCESTORS && process_read(each.parent, &each); step++)
        if (test(&each, context))
            return true;
    return false;
}

static bool is_root(const process *each, const void *context)
{
    const pid_list *roots = context;
    for (size_t i = 0; i < roots->count; i++)
        if (roots->items[i] == each->pid)
            return true;
    return false;
}

bool process_is_under(pid_t pid, const pid_list *roots)
{
    return process_has_ancestor(pid, is_root, roots);
}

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

/* All are found before any is signalled, since a parent's death cuts its children loose. */
void process_signal_trees(const pid_list *roots, int signal_number)
{
    pid_list all = list_others();
    size_t found = 0;
    for (size_t i = 0; i < all.count; i++)
        if (process_is_under(all.items[i], roots))
            all.items[found++] = all.items[i];
    for (size_t i = 0; i < found; i++) {
        kill(all.items[i], signal_number);
        kill(all.items[i], SIGCONT); /* a stopped process would not act on it */
    }
    free(all.items);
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
    return file_read_text(path, text, sizeof text) > 0 && strstr(field(text, "\nlock:"), "WRITE");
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
