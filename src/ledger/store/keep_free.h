/* Keep-free: room that is set aside for programs outside the ledger. A setting is an empty file
 * that needs no lock, and whose name says all. So it cannot be garbled, and a scan need not open
 * it. */
#ifndef VRL_LEDGER_STORE_KEEP_FREE_H
#define VRL_LEDGER_STORE_KEEP_FREE_H

#include "base/array.h"
#include "ledger/policy/snapshot.h"

#define KEEP_PREFIX "keep."

typedef ARRAY(keep_free) keep_list;

bool keep_name_parse(const char *file, keep_free *out);
bool keep_is_expired(const keep_free *self);

/* Fills in the owner of a setting that was found in the folder. */
void keep_inspect(int folder_fd, const char *file, keep_free *setting);

vrl_status keep_create(int folder_fd, const keep_free *setting);
/* Unless `of_all_users`, it leaves another user's alone. One that has gone is no failure. */
vrl_status keep_remove(int folder_fd, const keep_free *setting, bool of_all_users);

#endif
