#include "ledger/lease/env_lease.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "device/cuda/cards.h"
#include "ledger/lease/held.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_VARIABLE "VRAMLET_NAME"
#define TIMEOUT_VARIABLE "VRAMLET_TIMEOUT"
/* HAMi's names. Its device plugin gives each container a cache file of its own. */
#define LIMIT_VARIABLE "CUDA_DEVICE_MEMORY_LIMIT"
#define CACHE_VARIABLE "CUDA_DEVICE_MEMORY_SHARED_CACHE"

/* A scheduler has placed the job, so it should wait only for its predecessor's memory. */
#define DEFAULT_TIMEOUT_NS MINUTE
#define STAMP_PART_DIGITS 16

const char *env_lease_text(const char *variable)
{
    const char *text = secure_getenv(variable);
    return text && *text_skip_blanks(text) ? text : NULL;
}

static vrl_status blame(const char *variable, vrl_status status)
{
    return status == VRL_OK ? VRL_OK : FAIL(status, "%s: %s", variable, vrl_error_message());
}

static vrl_status read_vram(env_lease *self)
{
    const char *text = env_lease_text(VRAM_VARIABLE);
    self->is_auto = text && strcasecmp(text, VRAM_AUTO) == 0;
    if (!text || self->is_auto)
        return VRL_OK;
    uint64_t bytes = 0;
    vrl_status status = vrl_size_parse(text, VRL_MAX_BYTES, &bytes);
    if (status == VRL_OK && bytes == 0)
        status = FAIL(VRL_E_INVALID, "the budget is zero");
    if (status == VRL_OK && strlen(text) >= sizeof self->vram)
        status = FAIL(VRL_E_INVALID, "it is over %zu bytes long", sizeof self->vram - 1);
    text_copy(self->vram, sizeof self->vram, text);
    return blame(VRAM_VARIABLE, status);
}

/* As HAMi has it, a bare number is bytes, and 0 is no limit. */
static vrl_status read_limit(const char *variable, uint64_t *out_bytes)
{
    const char *text = env_lease_text(variable);
    if (!text)
        return VRL_OK;
    const char *number = text_skip_blanks(text);
    int digits = (int)strspn(number, "0123456789");
    char with_unit[ENV_LEASE_TEXT_BYTES];
    if (!*text_skip_blanks(number + digits) && digits < ENV_LEASE_TEXT_BYTES - 1) {
        snprintf(with_unit, sizeof with_unit, "%.*sB", digits, number);
        text = with_unit;
    }
    return blame(variable, vrl_size_parse(text, 0, out_bytes));
}

static void name_card_limit(unsigned index, char out[ENV_LEASE_TEXT_BYTES])
{
    snprintf(out, ENV_LEASE_TEXT_BYTES, LIMIT_VARIABLE "_%u", index);
}

static bool has_card_limits(const env_lease *self)
{
    for (unsigned i = 0; i < MAX_CARDS; i++)
        if (self->card_limit_bytes[i])
            return true;
    return false;
}

static vrl_status read_sizes(env_lease *self)
{
    vrl_status status = read_vram(self);
    if (status == VRL_OK)
        status = read_limit(LIMIT_VARIABLE, &self->limit_bytes);
    for (unsigned i = 0; i < MAX_CARDS && status == VRL_OK; i++) {
        char variable[ENV_LEASE_TEXT_BYTES];
        name_card_limit(i, variable);
        status = read_limit(variable, &self->card_limit_bytes[i]);
    }
    return status;
}

static vrl_status read_options(env_lease *self)
{
    const char *task = env_lease_text(NAME_VARIABLE);
    if (task && strlen(task) > VRL_MAX_TASK_BYTES)
        return FAIL(VRL_E_INVALID, NAME_VARIABLE ": it is over %d bytes long", VRL_MAX_TASK_BYTES);
    text_copy(self->task, sizeof self->task, task ? task : "");
    const char *timeout = env_lease_text(TIMEOUT_VARIABLE);
    self->timeout_ns = DEFAULT_TIMEOUT_NS;
    return timeout ? blame(TIMEOUT_VARIABLE, vrl_duration_parse(timeout, &self->timeout_ns))
                   : VRL_OK;
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return hash_bytes(text, strlen(text), seed);
}

/* 0 if nothing names one. */
static uint64_t read_named_group(const env_lease *self)
{
    const char *name = env_lease_text(GROUP_VARIABLE);
    if (name)
        return hash_text(name, 0);
    /* The same path is another file in another container. */
    const char *cache = *self->vram ? NULL : env_lease_text(CACHE_VARIABLE);
    struct stat mounts;
    return cache ? hash_text(cache, stat("/proc/self/ns/mnt", &mounts) == 0 ? mounts.st_ino : 1)
                 : 0;
}

/* A stamp is "TERMS.GROUP". A process whose terms are not its parent's starts a job of its own. */
static void settle_group(env_lease *self)
{
    const char *name = env_lease_text(GROUP_VARIABLE);
    uint64_t terms = hash_text(name ? name : "", hash_text(self->vram, self->limit_bytes));
    terms = hash_bytes(self->card_limit_bytes, sizeof self->card_limit_bytes, terms);
    int length = snprintf(self->stamp, sizeof self->stamp, "%016" PRIx64 ".", terms);

    const char *found = env_lease_text(STAMP_VARIABLE);
    self->is_stamped = found && strncmp(found, self->stamp, length) == 0 &&
                       strspn(found + length, "0123456789abcdef") == STAMP_PART_DIGITS;
    self->group = self->is_stamped ? strtoull(found + length, NULL, 16) : read_named_group(self);
    if (self->group == 0)
        self->group = random_u64();
    text_append(self->stamp, sizeof self->stamp, "%016" PRIx64, self->group);
}

vrl_status env_lease_read(env_lease *out)
{
    *out = (env_lease){0};
    vrl_status status = read_sizes(out);
    if (status != VRL_OK || !(*out->vram || out->limit_bytes || has_card_limits(out)))
        return status;
    out->is_auto = false; /* a limit is a size */
    status = read_options(out);
    if (status != VRL_OK)
        return status;
    settle_group(out);
    out->is_set = true;
    return VRL_OK;
}

bool env_lease_read_enforced(env_lease *out)
{
    if (!env_lease_text(STAMP_VARIABLE))
        return false;
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    bool is_enforced = env_lease_read(out) == VRL_OK && out->is_stamped;
    error_restore(cause);
    return is_enforced;
}

/* Only its owner can write a record, so each user has groups of their own. */
vrl_lease_id env_lease_id(const env_lease *self, const char *uuid)
{
    return lease_id_from(hash_text(uuid, self->group + geteuid()));
}

size_t env_lease_depth(const env_lease *self, const job_chain *chain, const char *uuid)
{
    uint32_t inner_key = card_key(uuid, env_lease_id(self, uuid));
    size_t depth = 0;
    while (depth < chain->count && !lease_find_card(chain->items[depth].record, inner_key))
        depth++;
    return depth;
}

/* By NVML's order, because a launcher inside the container may set CUDA_VISIBLE_DEVICES. */
static env_lease_size limit_on(const env_lease *self, const char *uuid)
{
    env_lease_size found = {.bytes = self->limit_bytes, .variable = LIMIT_VARIABLE};
    card_list cards;
    if (!has_card_limits(self) || cards_all(&cards) != VRL_OK)
        return found;
    for (unsigned i = 0; i < min_u64(cards.count, MAX_CARDS); i++) {
        if (self->card_limit_bytes[i] && strcmp(cards.items[i].uuid, uuid) == 0) {
            found.bytes = self->card_limit_bytes[i];
            name_card_limit(i, found.variable);
        }
    }
    free(cards.items);
    return found;
}

env_lease_size env_lease_size_on(const env_lease *self, const lease_card *whole)
{
    env_lease_size found = limit_on(self, whole->uuid);
    /* A container that asks for a whole card is given its full size as the limit. */
    found.bytes = min_u64(found.bytes, whole->capacity_bytes);
    uint64_t vram_bytes;
    if (*self->vram && vrl_size_parse(self->vram, whole->capacity_bytes, &vram_bytes) == VRL_OK &&
        (found.bytes == 0 || vram_bytes < found.bytes))
        found = (env_lease_size){.bytes = max_u64(vram_bytes, 1), .variable = VRAM_VARIABLE};
    if (whole->parent_id && found.bytes >= whole->capacity_bytes)
        found.bytes = 0;
    return found;
}
