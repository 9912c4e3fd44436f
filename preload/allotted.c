#include "allotted.h"

#include "tell.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "device/cuda/load.h"
#include "ledger/allotment.h"
#include "ledger/folder.h"
#include "ledger/group.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A shorter wait is the usual one for a predecessor's memory, and no news. */
#define QUIET_WAIT_NS SECOND

struct allotted {
    char uuid[DEVICE_UUID_BYTES];
    allotted_budget budget;
    job_link job; /* its claim is only a wish until a lease has been seen */
    member member;
    bool has_joined;
    bool has_waited;
    allotted *next;
};

static allotment terms;
static char *folder;
static const job_chain *chain;
static allotted *cards;

/* By libc's own setenv: bash exports one that does not work before its main(). */
static vrl_status stamp_environment(void)
{
    __typeof__(setenv) *set = (__typeof__(setenv) *)libc_dlsym()(RTLD_NEXT, "setenv");
    return set && set(STAMP_VARIABLE, terms.stamp, 1) == 0 ? VRL_OK : FAIL_HOST_OOM();
}

vrl_status allotted_load(const job_chain *enclosing)
{
    chain = enclosing;
    vrl_status status = allotment_read(&terms);
    if (terms.is_set)
        status = folder_path(NULL, &folder);
    if (terms.is_set && status == VRL_OK && !terms.is_stamped)
        status = stamp_environment();
    terms.is_set &= status == VRL_OK;
    return status;
}

bool allotted_is_set(void)
{
    return terms.is_set;
}

void allotted_forget_parent(void)
{
    for (allotted *each = cards; each; each = each->next) {
        if (each->job.claim)
            member_forget_parent(&each->member);
        each->has_joined = each->has_waited = false;
    }
}

/* The ledger in which the lease belongs: the card's, or that of the job around this one. */
typedef struct venue {
    device_list devices;
    vrl_ledger *ledger;
} venue;

static void venue_close(venue *self)
{
    vrl_ledger_close(self->ledger);
    device_list_close(&self->devices);
}

/* Call venue_close() also on failure. */
static vrl_status venue_open(const char *uuid, venue *out)
{
    *out = (venue){0};
    vrl_status status = device_list_cards(&out->devices);
    if (status != VRL_OK)
        return status;
    size_t index = 0;
    while (index < out->devices.count && strcmp(out->devices.items[index]->uuid, uuid) != 0)
        index++;
    if (index == out->devices.count)
        return FAIL(VRL_E_NO_DEVICE, "%s is not a whole card that the driver lists", uuid);
    vrl_ledger_options options = {
        .struct_size = sizeof options, .folder = folder, .flags = VRL_LEDGER_WHOLE_CARD};
    status = ledger_open_devices(&out->devices.items[index], 1, &options, &out->ledger);
    size_t depth = status == VRL_OK ? allotment_depth(&terms, chain, uuid) : 0;
    for (size_t level = 0; level < depth; level++)
        ledger_enter_job(out->ledger, 0, &chain->items[level]);
    return status;
}

/* As `ps` shows it now, since a worker may have named itself after its task. */
static const char *name_task(char out[VRL_MAX_TASK_BYTES + 1])
{
    if (*terms.task)
        return terms.task;
    if (file_read_text("/proc/self/cmdline", out, VRL_MAX_TASK_BYTES + 1) <= 0 || !*out)
        return NULL;
    const char *last_slash = strrchr(out, '/');
    return text_trim(last_slash ? out + (last_slash - out) + 1 : out);
}

static demand make_demand(const allotted *self, char task[VRL_MAX_TASK_BYTES + 1])
{
    return (demand){.request = {.task = name_task(task)},
                    .id = allotment_lease_id(&terms, self->uuid),
                    .budget_bytes = {self->budget.bytes},
                    .need = 1,
                    .claim_flags = CLAIM_TALLIED};
}

static vrl_status describe(allotted *self, const vrl_ledger *ledger)
{
    self->budget = allotment_budget(&terms, &ledger->cards[0]);
    if (self->budget.bytes == 0)
        return VRL_OK;
    char task[VRL_MAX_TASK_BYTES + 1];
    demand asked = make_demand(self, task);
    self->job = (job_link){.folder = folder, .claim = ledger_make_wish(ledger, &asked)};
    self->member = member_make(&self->job);
    return self->job.claim ? VRL_OK : FAIL_HOST_OOM();
}

static vrl_status add_card(const char *uuid)
{
    allotted *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return FAIL_HOST_OOM();
    text_copy(fresh->uuid, sizeof fresh->uuid, uuid);
    venue place;
    vrl_status status = venue_open(uuid, &place);
    if (status == VRL_OK)
        status = describe(fresh, place.ledger);
    venue_close(&place);
    if (status != VRL_OK) {
        free(fresh);
        return status;
    }
    fresh->next = cards;
    cards = fresh;
    return VRL_OK;
}

vrl_status allotted_find(const char *uuid, allotted **out)
{
    *out = NULL;
    if (!terms.is_set)
        return VRL_OK;
    allotted *found = cards;
    while (found && strcmp(found->uuid, uuid) != 0)
        found = found->next;
    if (!found) {
        vrl_status status = add_card(uuid);
        if (status != VRL_OK)
            return status;
        found = cards;
    }
    *out = found->job.claim ? found : NULL;
    return VRL_OK;
}

member *allotted_member(allotted *self)
{
    return &self->member;
}

const char *allotted_variable(const allotted *self)
{
    return self->budget.variable;
}

static bool tell_of_wait(void *context, const vrl_wait_progress *progress)
{
    bool *has_told = context;
    if (*has_told || progress->waited_ns < QUIET_WAIT_NS)
        return true;
    char text[ERROR_MESSAGE_BYTES] = "";
    text_append(text, sizeof text, "waiting as %" PRIu64 ", place %" PRIu64 " in the queue: %s",
                progress->id, progress->place, progress->summary);
    tell_user(text);
    *has_told = true;
    return true;
}

vrl_status allotted_join(allotted *self)
{
    if (self->has_joined)
        return VRL_OK;
    char task[VRL_MAX_TASK_BYTES + 1];
    bool has_told = false;
    demand asked = make_demand(self, task);
    asked.timeout_ns = self->has_waited ? 0 : terms.timeout_ns;
    asked.waits = asked.timeout_ns > 0;
    asked.request.on_wait = tell_of_wait;
    asked.request.on_wait_context = &has_told;
    self->has_waited = true;

    venue place;
    vrl_status status = venue_open(self->uuid, &place);
    if (status == VRL_OK)
        status = group_join(place.ledger, &asked, &self->job, &self->member);
    venue_close(&place);
    self->has_joined = status == VRL_OK;
    return status;
}

void allotted_look(allotted *self)
{
    claim *known = self->job.claim;
    claim *found;
    if (self->has_joined || group_find_lease(folder, known->rank.id, &found) != VRL_OK)
        return;
    if (found)
        known->rank = found->rank; /* which completes the name of the record */
    free(found);
}
