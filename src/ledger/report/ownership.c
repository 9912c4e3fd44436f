#include "ledger/report/ownership.h"

#include "base/file.h"
#include "base/process.h"
#include "ledger/lease/reserve.h"
#include "ledger/store/locks.h"
#include "ledger/store/record.h"

#include <fcntl.h>

typedef struct ancestor_search {
    const owner_search *among;
    uint64_t pid_namespace;
} ancestor_search;

static bool has_joined(int folder_fd, const lease_record *holder, uint32_t pid)
{
    if (!(holder->flags & LEASE_COUNTED))
        return false;
    lease_name name = lease_name_of(holder, false);
    int fd = private_open(folder_fd, RECORD_NAME(&name), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    bool has_it = fd >= 0 && record_shows_pid(fd, pid);
    private_close(&fd);
    return has_it;
}

static bool is_owner(const process *each, void *context)
{
    const ancestor_search *search = context;
    for (size_t i = 0; i < search->among->holder_count; i++) {
        const lease_record *holder = search->among->holders[i];
        pid_t pid = holder->pid_namespace == search->pid_namespace ? each->pid : each->inner_pid;
        if (pid > 0 && lease_find_card(holder, search->among->key) &&
            ((uint64_t)pid == holder->pid || (uint64_t)pid == holder->owner_pid ||
             (!(holder->flags & LEASE_SUPERVISED) &&
              has_joined(search->among->folder_fd, holder, (uint32_t)pid))))
            return true;
    }
    return false;
}

owner_search reading_owner_search(const ledger_reading *view, unsigned card)
{
    return (owner_search){view->folder_fd, view->scan.holders.items, view->scan.holders.count,
                          view->ledger->cards[card].key};
}

bool owner_search_finds(const owner_search *self, uint32_t pid)
{
    if (process_has_ancestor((pid_t)pid, is_owner, &(ancestor_search){self, own_pid_namespace()}))
        return true;
    /* It may have outlived its owner, or be listed under the host's PID. */
    for (size_t i = 0; i < self->holder_count; i++)
        if (lease_find_card(self->holders[i], self->key) &&
            has_joined(self->folder_fd, self->holders[i], pid))
            return true;
    return false;
}
