#include "history/log.h"

#include "base/units.h"
#include "ledger/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_FOLDER(folder, id) STATE_PATH((folder), "logs/%" PRIu64, (id))
#define PART_PATH(folder, id, part) STATE_PATH((folder), "logs/%" PRIu64 "/%" PRIu64, (id), (part))

static bool open_next_part(log_writer *self)
{
    uint64_t part = self->bytes / LOG_PART_BYTES;
    if (part >= LOG_MOST_PARTS)
        unlink(PART_PATH(self->folder, self->id, part - LOG_MOST_PARTS + 1));
    mkdir(LOG_FOLDER(self->folder, self->id), 0700);
    self->fd = open(PART_PATH(self->folder, self->id, part),
                    O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return self->is_open = self->fd >= 0;
}

/* Returns how many bytes it could not write. */
static size_t append(log_writer *self, const char *bytes, size_t length)
{
    while (length > 0 && (self->is_open || open_next_part(self))) {
        uint64_t room_bytes = LOG_PART_BYTES - self->bytes % LOG_PART_BYTES;
        ssize_t written = write(self->fd, bytes, min_u64(length, room_bytes));
        if (written <= 0)
            break;
        bytes += written;
        length -= (size_t)written;
        self->bytes += (uint64_t)written;
        if ((uint64_t)written == room_bytes) {
            close(self->fd);
            self->is_open = false;
        }
    }
    if (length > 0)
        self->loss_cause = errno;
    return length;
}

void log_write(log_writer *self, const char *bytes, size_t length)
{
    if (self->lost_bytes) {
        char note[256];
        snprintf(note, sizeof note, "\nvramlet: %s of output was lost here: %s\n",
                 SIZE_TEXT(self->lost_bytes), strerror(self->loss_cause));
        if (append(self, note, strlen(note)) == 0)
            self->lost_bytes = 0;
    }
    self->lost_bytes += self->lost_bytes ? length : append(self, bytes, length);
}

typedef struct part_search {
    int folder_fd;
    uint64_t lowest;
    uint64_t found; /* the first from `lowest` on, or UINT64_MAX */
    uint64_t bytes; /* of all */
    bool removes;
} part_search;

static vrl_status visit_part(void *context, const char *name)
{
    part_search *self = context;
    struct stat about;
    if (fstatat(self->folder_fd, name, &about, 0) != 0 || !S_ISREG(about.st_mode))
        return VRL_OK;
    uint64_t part = strtoull(name, NULL, 10);
    self->bytes += (uint64_t)about.st_size;
    if (part >= self->lowest)
        self->found = min_u64(self->found, part);
    if (self->removes)
        unlinkat(self->folder_fd, name, 0);
    return VRL_OK;
}

static part_search search_parts(const state_folder *folder, vrl_lease_id id, part_search self)
{
    self.found = UINT64_MAX;
    self.folder_fd = open(LOG_FOLDER(folder, id), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self.folder_fd >= 0) {
        (void)folder_each(self.folder_fd, visit_part, &self);
        close(self.folder_fd);
    }
    return self;
}

int log_open_part(const state_folder *folder, vrl_lease_id id, uint64_t *part)
{
    /* The writer may remove a part just after it was found. */
    for (uint64_t next = *part;; next++) {
        next = search_parts(folder, id, (part_search){.lowest = next}).found;
        errno = ENOENT;
        if (next == UINT64_MAX)
            return -1;
        int fd = open(PART_PATH(folder, id, next), O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            *part = next;
        if (fd >= 0 || errno != ENOENT)
            return fd;
    }
}

uint64_t log_stored_bytes(const state_folder *folder, vrl_lease_id id)
{
    return search_parts(folder, id, (part_search){0}).bytes;
}

void log_remove(const state_folder *folder, vrl_lease_id id)
{
    search_parts(folder, id, (part_search){.removes = true});
    rmdir(LOG_FOLDER(folder, id));
}
