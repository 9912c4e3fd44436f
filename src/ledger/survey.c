#include "ledger/survey.h"

#include "base/arith.h"
#include "base/file.h"
#include "ledger/folder.h"
#include "ledger/locks.h"

survey survey_make(vrl_ledger *ledger)
{
    return (survey){.ledger = ledger, .folder_fd = -1};
}

void survey_free(survey *self)
{
    scan_free(&self->scan);
    scan_free(&self->before_driver);
    private_close(&self->folder_fd);
    self->outside_count = 0;
}

static vrl_status read_folder(const survey *self, scan_depth depth, scan *out)
{
    vrl_ledger *ledger = self->ledger;
    uint64_t began = profile_begin(&ledger->profile);
    vrl_status status = scan_take(self->folder_fd, ledger->cards, ledger->count, depth, out);
    profile_end(&ledger->profile, VRL_PHASE_READ, began);
    return status;
}

static uint64_t unexplained_bytes(const scan *claims, uint32_t key, uint64_t driver_used_bytes)
{
    return policy_outside_bytes(claims->holders.items, claims->holders.count, key,
                                driver_used_bytes);
}

static vrl_status ask_driver(survey *self, unsigned index)
{
    vrl_ledger *ledger = self->ledger;
    const claim_card *card = &ledger->cards[index];
    uint64_t free_bytes;
    uint64_t began = profile_begin(&ledger->profile);
    vrl_status status = vrl_device_free_bytes(ledger->drivers[index], &free_bytes);
    profile_end(&ledger->profile, VRL_PHASE_DEVICE_QUERY, began);
    if (status != VRL_OK)
        return status == VRL_E_UNSUPPORTED ? VRL_OK : status;
    uint64_t used = sub_or_zero(card->total_bytes, free_bytes);
    self->driver_used_bytes[self->outside_count] = used;
    self->outside[self->outside_count++] =
        (outside_use){card->key, unexplained_bytes(&self->scan, card->key, used)};
    return VRL_OK;
}

vrl_status survey_take(survey *self, scan_depth depth)
{
    survey_free(self);
    vrl_status status = folder_open(self->ledger->folder, &self->folder_fd);
    /* Leases first: what a job allocates in between then counts twice, which is the safe side. */
    if (status == VRL_OK)
        status = read_folder(self, depth, &self->scan);
    for (unsigned i = 0; i < self->ledger->count && status == VRL_OK; i++)
        if (self->ledger->drivers[i])
            status = ask_driver(self, i);
    return status;
}

/* The driver's figure is older than `later`. A lease can account for no more of it than it used
 * at both readings: one that has ended may have left its memory behind. */
static void keep_lesser_use(scan *earlier, const scan *later)
{
    size_t next = 0;
    for (size_t i = 0; i < earlier->holders.count; i++) {
        claim *then = earlier->holders.items[i];
        while (next < later->holders.count &&
               rank_compare(&later->holders.items[next]->rank, &then->rank) < 0)
            next++;
        const claim *now = next < later->holders.count ? later->holders.items[next] : NULL;
        for (claim_card *card = then->cards; card < then->cards + then->count; card++) {
            const claim_card *same =
                now && now->rank.id == then->rank.id ? claim_find_card(now, card->key) : NULL;
            if (same && now->is_damaged)
                continue; /* it is charged all that it might still be using */
            card->tally_bytes = min_u64(card_use_bytes(card), same ? card_use_bytes(same) : 0);
            card->reported_bytes = 0;
            card->budget_bytes = min_u64(card->budget_bytes, same ? same->budget_bytes : 0);
        }
    }
}

vrl_status survey_refresh(survey *self, scan_depth depth)
{
    if (self->outside_count > 0 && self->before_driver.now_ns == 0)
        self->before_driver = self->scan;
    else
        scan_free(&self->scan);
    vrl_status status = read_folder(self, depth, &self->scan);
    keep_lesser_use(&self->before_driver, &self->scan);
    for (unsigned i = 0; i < self->outside_count; i++)
        self->outside[i].bytes = unexplained_bytes(&self->before_driver, self->outside[i].key,
                                                   self->driver_used_bytes[i]);
    return status;
}

static const claim *open_waiter(void *context, size_t index)
{
    return scan_waiter(context, index);
}

books survey_books(survey *self)
{
    return (books){.holders = self->scan.holders.items,
                   .holder_count = self->scan.holders.count,
                   .waiters = self->scan.waiters.items,
                   .waiter_count = self->scan.waiters.count,
                   .open_waiter = open_waiter,
                   .context = &self->scan,
                   .outside = self->outside,
                   .outside_count = self->outside_count,
                   .keeps = self->scan.keeps.items,
                   .keep_count = self->scan.keeps.count,
                   .now_ns = self->scan.now_ns,
                   .patience_ns = self->ledger->settings.patience_ns};
}

static const outside_use *find_outside(const survey *self, uint32_t key)
{
    for (unsigned i = 0; i < self->outside_count; i++)
        if (self->outside[i].key == key)
            return &self->outside[i];
    return NULL;
}

uint64_t survey_outside_bytes(const survey *self, uint32_t key)
{
    const outside_use *outside = find_outside(self, key);
    return outside ? outside->bytes : 0;
}

keep_free survey_keep_free(const survey *self, uint32_t key)
{
    return keep_largest(self->scan.keeps.items,
                        self->ledger->has_no_device ? 0 : self->scan.keeps.count, key);
}

bool survey_has_id(const survey *self, vrl_lease_id id)
{
    for (size_t i = 0; i < self->scan.holders.count; i++)
        if (mark_short_id(self->scan.holders.items[i]->rank.id) == mark_short_id(id))
            return true;
    for (size_t i = 0; i < self->scan.waiters.count; i++)
        if (mark_short_id(self->scan.waiters.items[i].name.rank.id) == mark_short_id(id))
            return true;
    return false;
}

vrl_usage survey_usage(const survey *self, unsigned card)
{
    const claim_card *ours = &self->ledger->cards[card];
    vrl_usage usage = {.struct_size = sizeof usage,
                       .total_bytes = ours->total_bytes,
                       .capacity_bytes = ours->capacity_bytes};
    uint64_t used = 0;
    for (size_t i = 0; i < self->scan.holders.count; i++) {
        const claim *holder = self->scan.holders.items[i];
        const claim_card *held = claim_find_card(holder, ours->key);
        if (held) {
            usage.reserved_bytes += claim_held_bytes(holder, held, self->scan.now_ns);
            used += card_use_bytes(held);
        }
    }
    const outside_use *outside = find_outside(self, ours->key);
    if (outside) {
        usage.outside_bytes = outside->bytes;
        used = self->driver_used_bytes[outside - self->outside];
    }
    keep_free kept = survey_keep_free(self, ours->key);
    usage.keep_free_bytes = kept.bytes;
    uint64_t room = card_room_bytes(ours, max_u64(usage.outside_bytes, keep_set_aside_bytes(kept)));
    usage.available_bytes = sub_or_zero(room, usage.reserved_bytes);
    usage.free_bytes = sub_or_zero(usage.total_bytes, used);
    return usage;
}
