#include "env_job.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "device/cuda/load.h"
#include "ledger/internal.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct env_job {
    char uuid[DEVICE_UUID_BYTES];
    env_lease_size budget;
    job_link job; /* its record is a stand-in until a lease has been seen */
    member member;
    bool has_joined;
    bool has_waited;
    env_job *next;
};

static env_lease terms;
static char *folder;
static const job_chain *chain;
static env_job *cards;

/* By libc's own setenv: bash exports one that does not work before its main(). */
static vrl_status stamp_environment(void)
{
    __typeof__(setenv) *set = (__typeof__(setenv) *)libc_dlsym()(RTLD_NEXT, "setenv");
    return set && set(STAMP_VARIABLE, terms.stamp, 1) == 0 ? VRL_OK : FAIL_HOST_OOM();
}

vrl_status env_job_load(const job_chain *enclosing)
{
    chain = enclosing;
    vrl_status status = env_lease_read(&terms);
    if (terms.is_set)
        status = folder_path(NULL, &folder);
    if (terms.is_set && status == VRL_OK && !terms.is_stamped)
        status = stamp_environment();
    terms.is_set &= status == VRL_OK;
    return status;
}

bool env_job_is_set(void)
{
    return terms.is_set;
}

bool env_job_is_auto(void)
{
    return terms.is_auto;
}

void env_job_forget_parent(void)
{
    for (env_job *each = cards; each; each = each->next) {
        if (each->job.record)
            member_forget_parent(&each->member);
        each->has_joined = each->has_waited = false;
    }
}

/* The ledger in which the lease belongs: the card's, or that of the job around this one. */
typedef struct env_ledger {
    device_list devices;
    vrl_ledger *ledger;
} env_ledger;

static void env_ledger_close(env_ledger *self)
{
    vrl_ledger_close(self->ledger);
    device_list_close(&self->devices);
}

/* Call env_ledger_close() also on failure. */
static vrl_status env_ledger_open(const char *uuid, env_ledger *out)
{
    *out = (env_ledger){0};
    vrl_status status = device_list_cards(&out->devices);
    size_t index = 0;
    if (status == VRL_OK)
        status = device_list_find_card(&out->devices, uuid, &index);
    if (status != VRL_OK)
        return status;
    vrl_ledger_options options = {
        .struct_size = sizeof options, .folder = folder, .flags = VRL_LEDGER_WHOLE_CARD};
    status = ledger_open_devices(&out->devices.items[index], 1, &options, &out->ledger);
    size_t depth = status == VRL_OK ? env_lease_depth(&terms, chain, uuid) : 0;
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

static lease_options make_options(const env_job *self, char task[VRL_MAX_TASK_BYTES + 1])
{
    return (lease_options){.request = {.task = name_task(task)},
                           .id = env_lease_id(&terms, self->uuid),
                           .min_bytes = {self->budget.bytes},
                           .need = 1,
                           .lease_flags = LEASE_COUNTED};
}

static vrl_status describe(env_job *self, const vrl_ledger *ledger)
{
    self->budget = env_lease_size_on(&terms, &ledger->cards[0]);
    if (self->budget.bytes == 0)
        return VRL_OK;
    char task[VRL_MAX_TASK_BYTES + 1];
    lease_options asked = make_options(self, task);
    self->job = (job_link){.folder = folder, .record = ledger_make_request(ledger, &asked)};
    self->member = member_make(&self->job);
    if (!self->job.record)
        return FAIL_HOST_OOM();
    self->job.record->cards[0].want_bytes = 0;
    self->job.record->cards[0].charge_bytes = self->budget.bytes;
    return VRL_OK;
}

static vrl_status add_card(const char *uuid)
{
    env_job *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return FAIL_HOST_OOM();
    text_copy(fresh->uuid, sizeof fresh->uuid, uuid);
    env_ledger place;
    vrl_status status = env_ledger_open(uuid, &place);
    if (status == VRL_OK)
        status = describe(fresh, place.ledger);
    env_ledger_close(&place);
    if (status != VRL_OK) {
        free(fresh);
        return status;
    }
    fresh->next = cards;
    cards = fresh;
    return VRL_OK;
}

vrl_status env_job_find(const char *uuid, env_job **out)
{
    *out = NULL;
    if (!terms.is_set)
        return VRL_OK;
    env_job *found = cards;
    while (found && strcmp(found->uuid, uuid) != 0)
        found = found->next;
    if (!found) {
        vrl_status status = add_card(uuid);
        if (status != VRL_OK)
            return status;
        found = cards;
    }
    *out = found->job.record ? found : NULL;
    return VRL_OK;
}

member *env_job_member(env_job *self)
{
    return &self->member;
}

const char *env_job_variable(const env_job *self)
{
    return self->budget.variable;
}

vrl_status env_job_join(env_job *self, const wait_hooks *hooks)
{
    if (self->has_joined)
        return VRL_OK;
    char task[VRL_MAX_TASK_BYTES + 1];

    lease_options asked = make_options(self, task);
    asked.timeout_ns = self->has_waited || !hooks ? 0 : terms.timeout_ns;
    asked.waits = asked.timeout_ns > 0;
    asked.hooks = hooks ? *hooks : (wait_hooks){0};

    env_ledger place;
    vrl_status status = env_ledger_open(self->uuid, &place);
    if (status == VRL_OK)
        status = group_join(place.ledger, &asked, &self->job, &self->member);
    env_ledger_close(&place);
    self->has_waited |= hooks != NULL;
    self->has_joined |= status == VRL_OK;
    return self->has_joined ? VRL_OK : status;
}

void env_job_look(env_job *self)
{
    lease_record *known = self->job.record;
    lease_record *found;
    if (self->has_joined || group_find_lease(folder, known->rank.id, &found) != VRL_OK)
        return;
    if (found)
        known->rank = lease_named_rank(found); /* which completes the name of the record */
    free(found);
}
