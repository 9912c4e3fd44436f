#include "ledger/holding.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/folder.h"
#include "ledger/locks.h"
#include "ledger/record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHARED_MODE 0644

holding holding_make(claim *own, holding_role role)
{
    return (holding){.claim = own,
                     .role = role,
                     .name = claim_name_of(own, role == ROLE_WAITER),
                     .fd = -1,
                     .bell_fd = -1,
                     .gauge = GAUGE_CLOSED};
}

static bool write_claim(int fd, const claim *own)
{
    unsigned char bytes[RECORD_BODY_BYTES];
    size_t length = record_encode(own, bytes);
    ssize_t written = TEMP_FAILURE_RETRY(pwrite(fd, bytes, length, 0));
    if (written >= 0 && (size_t)written < length)
        errno = ENOSPC;
    return written == (ssize_t)length;
}

vrl_status holding_store(const holding *self)
{
    return write_claim(self->fd, self->claim) ? VRL_OK
                                              : FAIL_ERRNO("cannot write the ledger's record");
}

static bool is_file_at(int fd, int folder_fd, const char *name)
{
    struct stat ours;
    struct stat named;
    if (fd < 0 || fstat(fd, &ours) != 0 ||
        fstatat(folder_fd, name, &named, AT_SYMLINK_NOFOLLOW) != 0 || !file_is_same(&ours, &named))
        return false;
    if ((ours.st_mode & 0777) != SHARED_MODE)
        fchmod(fd, SHARED_MODE);
    return true;
}

bool holding_is_published(const holding *self, int folder_fd)
{
    return is_file_at(self->fd, folder_fd, RECORD_NAME(&self->name));
}

#define GROWN_NAME(self, bytes) grown_name((self), (bytes), (char[RECORD_NAME_BYTES]){0})

static const char *grown_name(const holding *self, uint64_t bytes, char out[RECORD_NAME_BYTES])
{
    claim_name name = self->name;
    name.bytes = bytes;
    return record_name_format(&name, out);
}

static bool has_its_grown_names(const holding *self, int folder_fd)
{
    const uint64_t grown[] = {self->earliest_grown_bytes, self->latest_grown_bytes};
    for (size_t i = 0; i < COUNT_OF(grown); i++)
        if (grown[i] && !is_file_at(self->fd, folder_fd, GROWN_NAME(self, grown[i])))
            return false;
    return true;
}

/* Others charge a lease by its names when they do not read it, or cannot. So one of them must cover
 * its budget, its bid and its use. Returns the size that a new name needs, or 0. */
static uint64_t unnamed_charge(const holding *self)
{
    uint64_t bytes = claim_name_of(self->claim, false).bytes;
    for (unsigned i = 0; i < self->claim->count; i++)
        bytes = max_u64(bytes, card_use_bytes(&self->claim->cards[i]));
    bool is_named = bytes <= self->name.bytes || bytes <= self->earliest_grown_bytes ||
                    bytes <= self->latest_grown_bytes;
    return is_named || self->role != ROLE_KEEPER ? 0 : bytes;
}

bool holding_is_intact(const holding *self, int folder_fd)
{
    unsigned char expected[RECORD_BODY_BYTES];
    unsigned char found[RECORD_BODY_BYTES];
    size_t length = record_encode(self->claim, expected);
    return holding_is_published(self, folder_fd) && has_its_grown_names(self, folder_fd) &&
           unnamed_charge(self) == 0 && pread(self->fd, found, length, 0) == (ssize_t)length &&
           memcmp(expected, found, length) == 0;
}

static bool take_seat(holding *self, int fd)
{
    return self->role == ROLE_MEMBER ? seat_take_any(fd, &self->seat) : seat_take(fd, KEEPER_SEAT);
}

static void replace_fd(int *held, int fd)
{
    if (*held != fd) /* equal if the program closed ours, and the number came round again */
        private_close(held);
    *held = fd;
}

bool holding_attach(holding *self, int folder_fd)
{
    int fd = private_open(folder_fd, RECORD_NAME(&self->name), O_RDWR | O_NOFOLLOW | O_NONBLOCK, 0);
    if (fd < 0)
        return false;
    /* A keeper must not write its claim into a file that another user put under its name. */
    struct stat about;
    errno = EPERM;
    if (fstat(fd, &about) != 0 || !S_ISREG(about.st_mode) ||
        (self->role != ROLE_MEMBER && about.st_uid != geteuid()) || !take_seat(self, fd)) {
        private_close(&fd);
        return false;
    }
    replace_fd(&self->fd, fd);
    return true;
}

/* It is locked and whole before it has its name, so that no scan takes it for dead. */
static bool create(holding *self, int folder_fd)
{
    char draft[RECORD_NAME_BYTES];
    record_side_name(RECORD_DRAFT_PREFIX, random_u64(), draft);
    int fd = private_open(folder_fd, draft, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0 && errno == EEXIST) /* after any other failure, the file may have been made */
        return false;
    if (fd >= 0 && take_seat(self, fd) && write_claim(fd, self->claim) &&
        fchmod(fd, SHARED_MODE) == 0 && folder_rename(folder_fd, draft, RECORD_NAME(&self->name))) {
        replace_fd(&self->fd, fd);
        return true;
    }
    int code = errno;
    unlinkat(folder_fd, draft, 0);
    private_close(&fd);
    errno = code;
    return false;
}

static void drop_grown_name(const holding *self, int folder_fd, uint64_t *bytes)
{
    if (*bytes)
        unlinkat(folder_fd, GROWN_NAME(self, *bytes), 0);
    *bytes = 0;
}

static bool name_the_charge(holding *self, int folder_fd)
{
    if (!has_its_grown_names(self, folder_fd)) {
        drop_grown_name(self, folder_fd, &self->earliest_grown_bytes);
        drop_grown_name(self, folder_fd, &self->latest_grown_bytes);
    }
    uint64_t bytes = unnamed_charge(self);
    if (bytes == 0)
        return true;
    /* The name is there already if it could not be dropped. */
    if (linkat(folder_fd, RECORD_NAME(&self->name), folder_fd, GROWN_NAME(self, bytes), 0) != 0 &&
        (errno != EEXIST || !is_file_at(self->fd, folder_fd, GROWN_NAME(self, bytes))))
        return false;
    drop_grown_name(self, folder_fd, &self->latest_grown_bytes);
    *(self->earliest_grown_bytes ? &self->latest_grown_bytes : &self->earliest_grown_bytes) = bytes;
    return true;
}

/* Without a bell, those behind fall back to polling, so a failure is not reported. */
static void hang_bell(holding *self, int folder_fd)
{
    const char *name = RECORD_BELL_NAME(self->name.rank.id);
    if (is_file_at(self->bell_fd, folder_fd, name) || mkfifoat(folder_fd, name, 0600) != 0)
        return;
    replace_fd(&self->bell_fd, private_open(folder_fd, name, O_RDWR | O_NONBLOCK | O_NOFOLLOW, 0));
    if (self->bell_fd < 0)
        unlinkat(folder_fd, name, 0);
    else
        fchmod(self->bell_fd, SHARED_MODE);
}

vrl_status holding_publish(holding *self, int folder_fd)
{
    bool is_new_file = !holding_is_published(self, folder_fd);
    bool is_written = is_new_file && create(self, folder_fd);
    if (is_new_file && !is_written && (errno != EEXIST || !holding_attach(self, folder_fd)))
        return FAIL_ERRNO("cannot put a record in the ledger's folder");
    if (self->role == ROLE_WAITER)
        hang_bell(self, folder_fd);
    else if (!name_the_charge(self, folder_fd))
        return FAIL_ERRNO("cannot add a name to the ledger's record");
    return is_written ? VRL_OK : holding_store(self);
}

void holding_withdraw(holding *self, const char *folder)
{
    if (self->bell_fd >= 0)
        folder_remove(folder, RECORD_BELL_NAME(self->name.rank.id));
    /* The smallest name first, so that those that are left still cover the charge. */
    if (self->fd >= 0)
        folder_remove(folder, RECORD_NAME(&self->name));
    if (self->earliest_grown_bytes)
        folder_remove(folder, GROWN_NAME(self, self->earliest_grown_bytes));
    if (self->latest_grown_bytes)
        folder_remove(folder, GROWN_NAME(self, self->latest_grown_bytes));
    holding_close(self);
}

void holding_close(holding *self)
{
    if (private_is_open(self->fd))
        seat_leave(self->fd);
    private_close(&self->fd);
    private_close(&self->bell_fd);
    gauge_close(&self->gauge);
    free(self->claim);
    self->claim = NULL;
}
