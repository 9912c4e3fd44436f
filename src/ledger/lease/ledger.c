#include "ledger/lease/ledger.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/sized.h"
#include "base/text.h"
#include "ledger/lease/env_lease.h"
#include "ledger/store/folder.h"

#include <stdlib.h>
#include <string.h>

#define DISCRETE_RESERVE_PPM 850000
#define UNIFIED_RESERVE_PPM 600000
#define KNOWN_FLAGS (VRL_LEDGER_PROFILE | VRL_LEDGER_WHOLE_CARD)

static vrl_status ledger_new(const char *folder, vrl_ledger **out)
{
    vrl_ledger *self = calloc(1, sizeof *self);
    *out = self;
    if (!self)
        return FAIL_HOST_OOM();
    pthread_mutex_init(&self->mutex, NULL);
    self->fork_generation = fork_generation();
    self->marks = MARK_WRITER_CLOSED;
    self->spare_watch_fd = -1;
    self->settings = settings_default();
    vrl_status status = folder_path(folder, &self->folder);
    return status == VRL_OK ? mark_writer_open(self->folder, &self->marks) : status;
}

static vrl_status finish_opening(vrl_status status, vrl_ledger **ledger)
{
    if (status != VRL_OK) {
        vrl_ledger_close(*ledger);
        *ledger = NULL;
    }
    return status;
}

static vrl_status read_options(const vrl_ledger_options *given, vrl_ledger_options *out)
{
    vrl_status status = sized_read(given, out, sizeof *out, "vrl_ledger_options");
    if (status != VRL_OK)
        return status;
    if (out->flags & ~(uint64_t)KNOWN_FLAGS)
        return FAIL(VRL_E_INVALID, "vrl_ledger_options has an unknown flag");
    double factor = out->reserve_factor;
    if (factor != 0 && !(factor >= 1.0 / WHOLE_PPM && factor <= 1))
        return FAIL(VRL_E_INVALID, "reserve_factor is %g: it must be above 0 and at most 1",
                    factor);
    return VRL_OK;
}

static void add_card(vrl_ledger *self, vrl_device *device)
{
    uint64_t ppm = self->settings.reserve_ppm;
    if (ppm == 0)
        ppm = device->is_unified ? UNIFIED_RESERVE_PPM : DISCRETE_RESERVE_PPM;
    lease_card *card = &self->cards[self->count];
    text_copy(card->uuid, sizeof card->uuid, device->uuid);
    card->key = card_key(card->uuid, 0);
    card->total_bytes = device->total_bytes;
    card->capacity_bytes = min_u64(share_of(device->total_bytes, ppm),
                                   sub_or_zero(device->total_bytes, device->driver_bytes));
    card->quota_bytes = share_of(card->capacity_bytes, self->settings.quota_ppm);
    self->has_no_device = !device->ops;
    self->drivers[self->count++] = device->ops && !device->is_host ? device : NULL;
}

static void enter_lease(vrl_ledger *self, unsigned index, vrl_lease_id id, uint64_t bytes)
{
    lease_card *card = &self->cards[index];
    if (!card->parent_id) {
        self->outer_cards[index] = *card;
        self->outer_drivers[index] = self->drivers[index];
    }
    card->parent_id = id;
    card->key = card_key(card->uuid, id);
    card->total_bytes = card->capacity_bytes = card->quota_bytes = bytes;

    self->drivers[index] = NULL;
}

void ledger_enter_job(vrl_ledger *self, unsigned index, const job_link *job)
{
    const lease_card *held = lease_find_card(job->record, self->cards[index].key);
    if (!held || !job_is_in_folder(job, self->marks.folder.fd))
        return;
    self->is_in_range |= lease_is_range(job->record);
    /* Promises add up to no more than the capacity, also inside a job that may itself pass it. */
    enter_lease(self, index, job->record->rank.id,
                lease_takes_turns(job->record) ? held->quota_bytes : card_size_bytes(held));
}

/* Its lease need not exist yet: the preload takes it before the card is used. */
static void enter_env_lease(vrl_ledger *self, unsigned index, const env_lease *env_job)
{
    const lease_card *card = &self->cards[index];
    uint64_t bytes = env_lease_size_on(env_job, card).bytes;
    if (bytes)
        enter_lease(self, index, env_lease_id(env_job, card->uuid), bytes);
}

static vrl_status enter_enclosing_jobs(vrl_ledger *self)
{
    job_chain chain;
    env_lease env_job;
    bool has_env_lease = env_lease_read_enforced(&env_job);
    vrl_status status = job_chain_load_live(self->drivers[0], &chain);
    for (unsigned i = 0; i < self->count && status == VRL_OK; i++) {
        size_t depth = has_env_lease && self->drivers[i]
                           ? env_lease_depth(&env_job, &chain, self->cards[i].uuid)
                           : SIZE_MAX;
        for (size_t level = 0; level <= chain.count; level++) {
            if (level == depth)
                enter_env_lease(self, i, &env_job);
            if (level < chain.count)
                ledger_enter_job(self, i, &chain.items[level]);
        }
    }
    job_chain_free(&chain);
    return status;
}

vrl_status ledger_open_devices(vrl_device *const *devices, size_t count,
                               const vrl_ledger_options *options, vrl_ledger **out)
{
    *out = NULL;
    vrl_ledger_options chosen;
    settings machine;
    vrl_status status = read_options(options, &chosen);
    if (status == VRL_OK)
        status = settings_load(&machine);
    if (status == VRL_OK && count > MAX_CARDS)
        status = FAIL(VRL_E_INVALID, "%zu cards were named; the limit is %d", count, MAX_CARDS);
    if (status == VRL_OK)
        status = ledger_new(chosen.folder, out);
    if (status != VRL_OK)
        return finish_opening(status, out);

    vrl_ledger *self = *out;
    self->settings = machine;
    if (chosen.reserve_factor != 0)
        self->settings.reserve_ppm = (uint64_t)(chosen.reserve_factor * 2 * WHOLE_PPM + 1) / 2;
    self->lease_ns = chosen.lease_ns ? min_u64(chosen.lease_ns, MAX_DURATION_NS) : DAY;
    self->profile.is_on = chosen.flags & VRL_LEDGER_PROFILE;
    for (size_t i = 0; i < count; i++)
        add_card(self, devices[i]);
    if (!(chosen.flags & VRL_LEDGER_WHOLE_CARD))
        status = enter_enclosing_jobs(self);
    return finish_opening(status, out);
}

vrl_status ledger_open_cards(const char *folder, const lease_card *cards, unsigned count,
                             vrl_ledger **out)
{
    vrl_status status = ledger_new(folder, out);
    if (status == VRL_OK) {
        memcpy((*out)->cards, cards, count * sizeof *cards);
        (*out)->count = count;
    }
    return finish_opening(status, out);
}

void ledger_narrow(vrl_ledger *self, const lease_record *own)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < self->count; i++) {
        if (lease_find_card(own, self->cards[i].key)) {
            self->cards[kept] = self->cards[i];
            self->drivers[kept] = self->drivers[i];
            self->outer_cards[kept] = self->outer_cards[i];
            self->outer_drivers[kept++] = self->outer_drivers[i];
        }
    }
    self->count = kept;
}

vrl_status vrl_ledger_open(vrl_device *device, const vrl_ledger_options *options, vrl_ledger **out)
{
    if (!out)
        return FAIL_NULL();
    *out = NULL;
    vrl_device *found = NULL;
    vrl_status status = device ? VRL_OK : vrl_device_open(NULL, &found);
    if (status == VRL_OK)
        status = ledger_open_devices(device ? &device : &found, 1, options, out);
    if (status == VRL_OK)
        (*out)->owned_device = found;
    else
        vrl_device_close(found);
    return status;
}

vrl_status vrl_ledger_open_uuid(const char *uuid, uint64_t total_bytes,
                                const vrl_ledger_options *options, vrl_ledger **out)
{
    if (out)
        *out = NULL;
    if (!uuid || !out)
        return FAIL_NULL();
    size_t length = 0;
    while (uuid[length] >= ' ' && uuid[length] <= '~')
        length++;
    if (length == 0 || length >= DEVICE_UUID_BYTES || uuid[length])
        return FAIL(VRL_E_INVALID, "a UUID is 1 to %d printable ASCII characters, unlike \"%.80s\"",
                    DEVICE_UUID_BYTES - 1, uuid);
    if (total_bytes == 0 || total_bytes > VRL_MAX_BYTES)
        return FAIL(VRL_E_INVALID, "total_bytes must be above 0 and at most 128 TiB");
    vrl_device described = {.total_bytes = total_bytes};
    text_copy(described.uuid, sizeof described.uuid, uuid);
    vrl_device *device = &described;
    return ledger_open_devices(&device, 1, options, out);
}

/* The descriptors were closed by the fork, and the mutex may belong to a thread left behind. */
static void forget_parent(vrl_ledger *self, unsigned generation)
{
    fork_lock();
    if (self->fork_generation != generation) {
        bool was_at_rest = pthread_mutex_trylock(&self->mutex) == 0;
        if (was_at_rest) {
            pthread_mutex_unlock(&self->mutex);
            for (size_t i = 0; i < self->leases.count; i++)
                free(self->leases.items[i].record);
            free(self->leases.items);
        } else {
            pthread_mutex_init(&self->mutex, NULL);
        }
        memset(&self->leases, 0, sizeof self->leases);
        self->marks.folder.fd = self->marks.parent.fd = -1;
        self->id_bits = 0;
        self->spare_watch_fd = -1;
        self->fork_generation = generation;
    }
    fork_unlock();
}

void ledger_lock(vrl_ledger *self)
{
    unsigned generation = fork_generation();
    if (self->fork_generation != generation)
        forget_parent(self, generation);
    pthread_mutex_lock(&self->mutex);
}

void ledger_unlock(vrl_ledger *self)
{
    pthread_mutex_unlock(&self->mutex);
}

static void mark_others(vrl_ledger *self, const lease_record *own)
{
    for (size_t i = 0; i < self->leases.count; i++) {
        const lease_file *each = &self->leases.items[i];
        if (each->record && each->record != own)
            marks_set(&self->marks, each->record, 0, each->name.bytes);
    }
}

void ledger_mark(vrl_ledger *self, const lease_file *lease, uint64_t least_bytes)
{
    if (mark_writer_follow(&self->marks, self->folder))
        mark_others(self, lease->record);
    marks_set(&self->marks, lease->record, least_bytes, lease->name.bytes);
}

void ledger_unmark(vrl_ledger *self, const lease_record *own)
{
    if (!marks_clear(&self->marks, own) && mark_writer_follow(&self->marks, self->folder))
        mark_others(self, own);
}

void vrl_ledger_close(vrl_ledger *ledger)
{
    if (!ledger)
        return;
    ledger_lock(ledger);
    for (size_t i = 0; i < ledger->leases.count; i++) {
        ledger_unmark(ledger, ledger->leases.items[i].record);
        lease_file_withdraw(&ledger->leases.items[i], ledger->folder);
    }
    mark_writer_close(&ledger->marks);
    private_close(&ledger->spare_watch_fd);
    ledger_unlock(ledger);
    pthread_mutex_destroy(&ledger->mutex);
    vrl_device_close(ledger->owned_device);
    free(ledger->leases.items);
    free(ledger->folder);
    free(ledger);
}
