#include "base/process.h"

#include "base/file.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* PIDs that are reused during the walk could form a cycle. */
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

bool process_has_ancestor(pid_t pid, bool (*test)(const process *each, void *context),
                          void *context)
{
    process each = {.parent = pid};
    for (int step = 0; step < MAX_ANCESTORS && process_read(each.parent, &each); step++)
        if (test(&each, context))
            return true;
    return false;
}

bool process_maps_file(pid_t pid, const char *name_part)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return true;
    char *line = NULL;
    size_t line_bytes = 0;
    bool is_mapped = false;
    while (!is_mapped && getline(&line, &line_bytes, maps) >= 0)
        is_mapped = strstr(line, name_part);
    is_mapped |= ferror(maps);
    free(line);
    fclose(maps);
    return is_mapped;
}
