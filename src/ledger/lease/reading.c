#include "ledger/lease/reading.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "ledger/store/folder.h"

ledger_reading reading_make(vrl_ledger *ledger)
{
    return (ledger_reading){.ledger = ledger, .folder_fd = -1, .former_folder_fd = -1};
}

static void forget_readings(ledger_reading *self)
{
    scan_free(&self->scan);
    scan_free(&self->before_driver);
    plan_free(&self->whole_plan);
    self->outside_count = 0;
}

void reading_free(ledger_reading *self)
{
    forget_readings(self);
    private_close(&self->folder_fd);
    private_close(&self->former_folder_fd);
}

/* A holder in a container may have its marks on the old folder alone, so a waiter keeps that. */
static vrl_status open_folder(ledger_reading *self)
{
    int earlier_fd = self->folder_fd;
    struct stat earlier;
    struct stat now;
    vrl_status status = folder_open(self->ledger->folder, &self->folder_fd);
    if (status == VRL_OK && earlier_fd >= 0 && self->former_folder_fd < 0 &&
        fstat(earlier_fd, &earlier) == 0 && fstat(self->folder_fd, &now) == 0 &&
        !file_is_same(&earlier, &now))
        self->former_folder_fd = earlier_fd;
    else
        private_close(&earlier_fd);
    return status;
}

static vrl_status read_folder(const ledger_reading *self, scan_depth depth, scan *out)
{
    vrl_ledger *ledger = self->ledger;
    uint64_t began = profile_begin(&ledger->profile);
    mark_reader marks;
    vrl_status status = mark_reader_open(ledger->folder, self->folder_fd, &marks);
    marks.former_folder_fd = self->former_folder_fd;
    uint32_t keys[2 * MAX_CARDS];
    unsigned count = 0;
    for (unsigned i = 0; i < ledger->count; i++) {
        keys[count++] = ledger->cards[i].key;
        if (ledger->is_in_range && ledger->cards[i].parent_id)
            keys[count++] = ledger->outer_cards[i].key;
    }
    if (status == VRL_OK)
        status = scan_take_cards(&marks, keys, count, depth, out);
    mark_reader_close(&marks);
    profile_end(&ledger->profile, VRL_PHASE_READ, began);
    return status;
}

static vrl_status read_names(ledger_reading *self)
{
    uint64_t began = profile_begin(&self->ledger->profile);
    vrl_status status = scan_take(self->folder_fd, SCAN_NAMES, &self->scan);
    profile_end(&self->ledger->profile, VRL_PHASE_READ, began);
    return status;
}

static uint64_t unexplained_bytes(const scan *records, uint32_t key, uint64_t driver_used_bytes)
{
    if (driver_used_bytes == OUTSIDE_UNKNOWN)
        return OUTSIDE_UNKNOWN;
    return policy_outside_bytes(records->holders.items, records->holders.count, key,
                                driver_used_bytes);
}

static vrl_status ask_driver(ledger_reading *self, vrl_device *driver, const lease_card *card)
{
    vrl_ledger *ledger = self->ledger;

    uint64_t free_bytes;
    uint64_t began = profile_begin(&ledger->profile);
    vrl_status status = vrl_device_free_bytes(driver, &free_bytes);
    profile_end(&ledger->profile, VRL_PHASE_DEVICE_QUERY, began);
    bool is_silent = status == VRL_E_DRIVER || status == VRL_E_NO_DEVICE;
    if (status != VRL_OK && !is_silent)
        return status == VRL_E_UNSUPPORTED ? VRL_OK : status;
    uint64_t used = is_silent ? OUTSIDE_UNKNOWN : sub_or_zero(card->total_bytes, free_bytes);
    self->driver_used_bytes[self->outside_count] = used;
    self->outside[self->outside_count++] =
        (outside_use){card->key, unexplained_bytes(&self->scan, card->key, used)};
    return VRL_OK;
}

vrl_status reading_take(ledger_reading *self, scan_depth depth)
{
    forget_readings(self);
    vrl_status status = open_folder(self);
    /* Leases first: what a job allocates in between then counts twice, which is the safe side. */
    if (status == VRL_OK)
        status = depth == SCAN_NAMES ? read_names(self) : read_folder(self, depth, &self->scan);
    const vrl_ledger *ledger = self->ledger;
    for (unsigned i = 0; i < ledger->count && status == VRL_OK; i++) {
        if (ledger->drivers[i])
            status = ask_driver(self, ledger->drivers[i], &ledger->cards[i]);
        else if (ledger->is_in_range && ledger->outer_drivers[i])
            status = ask_driver(self, ledger->outer_drivers[i], &ledger->outer_cards[i]);
    }
    return status;
}

/* How many more readings it takes to believe this one. */
static int readings_to_confirm(const ledger_reading *view)
{
    int readings = 0;
    for (unsigned i = 0; i < view->ledger->count; i++) {
        vrl_usage usage = reading_usage(view, i);
        if (usage.reserved_bytes > usage.capacity_bytes)
            return 8;
        readings = usage.deficit_bytes ? 2 : readings;
    }
    return readings;
}

/* A reader takes no lock, so that it never delays a hand-over, and so it can catch both sides of
 * one, or of an allocation. A total that is still over after several readings is real. */
vrl_status reading_take_settled(ledger_reading *view)
{
    vrl_status status = reading_take(view, SCAN_FIGURES);
    for (int attempt = 0; status == VRL_OK && attempt < readings_to_confirm(view); attempt++)
        status = reading_take(view, SCAN_FIGURES);
    return status;
}

/* `likely` is its place unless it has ended, or the scans differ on its priority. */
static const lease_record *find_again(const scan *later, const lease_record *then, size_t likely)
{
    for (size_t i = 0; i < later->holders.count; i++) {
        const lease_record *each = later->holders.items[(likely + i) % later->holders.count];
        if (each->rank.id == then->rank.id)
            return each;
    }
    return NULL;
}

/* The driver's figure is older than `later`. A lease can account for no more of it than it used
 * at both readings: one that has ended may have left its memory behind. */
static void keep_lesser_use(scan *earlier, const scan *later)
{
    size_t next = 0;
    for (size_t i = 0; i < earlier->holders.count; i++) {
        lease_record *then = earlier->holders.items[i];
        while (next < later->holders.count &&
               rank_compare(&later->holders.items[next]->rank, &then->rank) < 0)
            next++;
        const lease_record *now = find_again(later, then, next);
        for (lease_card *card = then->cards; card < then->cards + then->count; card++) {
            const lease_card *same = now ? lease_find_card(now, card->key) : NULL;
            if (same && now->is_damaged)
                continue; /* it is charged all that it might still be using */
            card->counted_bytes = min_u64(card_use_bytes(card), same ? card_use_bytes(same) : 0);
            card->reported_bytes = 0;
            card->charge_bytes = min_u64(card->charge_bytes, same ? same->charge_bytes : 0);
        }
    }
}

vrl_status reading_refresh(ledger_reading *self, scan_depth depth)
{
    if (self->outside_count > 0 && self->before_driver.now_ns == 0)
        self->before_driver = self->scan;
    else
        scan_free(&self->scan);
    self->scan = (scan){.folder_fd = -1};
    vrl_status status = read_folder(self, depth, &self->scan);
    keep_lesser_use(&self->before_driver, &self->scan);
    for (unsigned i = 0; i < self->outside_count; i++)
        self->outside[i].bytes = unexplained_bytes(&self->before_driver, self->outside[i].key,
                                                   self->driver_used_bytes[i]);
    return status;
}

policy_snapshot reading_snapshot(const ledger_reading *self)
{
    return (policy_snapshot){.holders = self->scan.holders.items,
                             .holder_count = self->scan.holders.count,
                             .waiters = self->scan.waiters.items,
                             .waiter_count = self->scan.waiters.count,

                             .outside = self->outside,
                             .outside_count = self->outside_count,
                             .keeps = self->scan.keeps.items,
                             .keep_count = self->scan.keeps.count,
                             .now_ns = self->scan.now_ns,
                             .patience_ns = self->ledger->settings.patience_ns};
}

static vrl_status make_plan(const policy_snapshot *in, lease_plan *out)
{
    return policy_plan(in, out) == VRL_OK ? VRL_OK : FAIL_HOST_OOM();
}

/* Returns whether it read any. */
static bool read_waiters(scan *records, const policy_snapshot *in, const lease_plan *draft,
                         size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < in->waiter_count && count < most; i++) {
        if (draft->waiters[i].must_be_read) {
            scan_waiter(records, i);
            count++;
        }
    }
    return count > 0;
}

/* The first few waiters usually make the rest irrelevant, so they are read in growing batches. */
vrl_status reading_plan(ledger_reading *self, const policy_snapshot *in, lease_plan *out)
{
    vrl_status status = make_plan(in, out);
    for (size_t batch = 1; status == VRL_OK && read_waiters(&self->scan, in, out, batch);
         batch *= 8) {
        plan_free(out);
        status = make_plan(in, out);
    }
    return status;
}

vrl_status reading_plan_holder(ledger_reading *self, const lease_rank *holder, holder_plan *out)
{
    *out = (holder_plan){0};
    policy_snapshot in = reading_snapshot(self);
    lease_plan planned;
    vrl_status status = reading_plan(self, &in, &planned);
    for (size_t i = 0; status == VRL_OK && i < in.holder_count; i++) {
        const plan_entry *entry = &planned.holders[i];
        if (!rank_is_same(&in.holders[i]->rank, holder))
            continue;
        out->must_swap = entry->must_swap;
        out->must_drop = entry->must_drop;
        out->awaits_caches = entry->awaits_caches;
        out->is_blocked = entry->is_blocked;
        out->has_used_turn = entry->has_used_turn;
        out->is_wake_chosen = entry->chosen_request;
        for (unsigned card = 0; card < entry->count; card++) {
            out->target_bytes[card] = entry->cards[card].target_bytes;
            out->fill_bytes[card] = entry->cards[card].fill_bytes;
        }
    }
    plan_free(&planned);
    return status;
}

vrl_status reading_whole_plan(ledger_reading *self, const lease_plan **out)
{
    *out = &self->whole_plan;
    if (self->whole_plan.holders)
        return VRL_OK;
    for (size_t i = 0; i < self->scan.waiters.count; i++)
        scan_waiter(&self->scan, i);
    policy_snapshot in = reading_snapshot(self);
    vrl_status status = self->scan.waiter_status;
    if (status == VRL_OK)
        status = make_plan(&in, &self->whole_plan);
    if (status != VRL_OK)
        plan_free(&self->whole_plan);
    return status;
}

static const outside_use *find_outside(const ledger_reading *self, uint32_t key)
{
    for (unsigned i = 0; i < self->outside_count; i++)
        if (self->outside[i].key == key)
            return &self->outside[i];
    return NULL;
}

uint64_t reading_outside_bytes(const ledger_reading *self, uint32_t key)
{
    const outside_use *outside = find_outside(self, key);
    return outside ? outside->bytes : 0;
}

vrl_status reading_check_answer(const ledger_reading *self, unsigned card)
{
    const lease_card *asked = &self->ledger->cards[card];
    return reading_outside_bytes(self, asked->key) == OUTSIDE_UNKNOWN
               ? FAIL(VRL_E_DRIVER, "%s does not answer", asked->uuid)
               : VRL_OK;
}

keep_free reading_keep_free(const ledger_reading *self, uint32_t key)
{
    return keep_largest(self->scan.keeps.items,
                        self->ledger->has_no_device ? 0 : self->scan.keeps.count, key,
                        reading_outside_bytes(self, key));
}

int32_t reading_priority_of(const ledger_reading *self, const lease_record *request)
{
    for (size_t i = 0; i < self->scan.holders.count; i++) {
        const lease_record *holder = self->scan.holders.items[i];
        if (holder->rank.id == request->rank.id && !holder->is_damaged &&
            lease_find_card(holder, request->cards[0].key))
            return holder->rank.priority;
    }
    return request->rank.priority;
}

bool reading_has_id(const ledger_reading *self, vrl_lease_id id)
{
    for (size_t i = 0; i < self->scan.holders.count; i++)
        if (mark_short_id(self->scan.holders.items[i]->rank.id) == mark_short_id(id))
            return true;
    for (size_t i = 0; i < self->scan.waiters.count; i++)
        if (mark_short_id(self->scan.waiters.items[i].name.rank.id) == mark_short_id(id))
            return true;
    return false;
}

vrl_usage reading_usage(const ledger_reading *self, unsigned card)
{
    const lease_card *ours = &self->ledger->cards[card];
    vrl_usage usage = {.struct_size = sizeof usage,
                       .total_bytes = ours->total_bytes,
                       .capacity_bytes = ours->capacity_bytes};
    uint64_t used = 0;
    uint64_t owed = 0;     /* promised, and not used yet */
    uint64_t doubtful = 0; /* that of damaged records, which may be in the outside use too */
    for (size_t i = 0; i < self->scan.holders.count; i++) {
        const lease_record *holder = self->scan.holders.items[i];
        const lease_card *held = lease_find_card(holder, ours->key);
        if (held) {
            uint64_t bytes = lease_held_bytes(holder, held, self->scan.now_ns);
            usage.reserved_bytes += bytes;
            used += card_use_bytes(held);
            *(holder->is_damaged ? &doubtful : &owed) += bytes - card_use_bytes(held);
        }
    }
    keep_free kept = reading_keep_free(self, ours->key);
    usage.keep_free_bytes = kept.bytes;
    usage.keep_free_uid = kept.uid;
    const outside_use *outside = find_outside(self, ours->key);
    if (outside && outside->bytes == OUTSIDE_UNKNOWN)
        return usage;
    if (outside) {
        usage.outside_bytes = outside->bytes;
        used = self->driver_used_bytes[outside - self->outside];
    }
    uint64_t room = card_room_bytes(
        ours, max_u64(usage.outside_bytes, keep_set_aside_bytes(kept, usage.outside_bytes)));
    usage.available_bytes = sub_or_zero(room, usage.reserved_bytes);
    usage.free_bytes = sub_or_zero(usage.total_bytes, used);
    usage.deficit_bytes =
        min_u64(owed, sub_or_zero(usage.reserved_bytes - doubtful + usage.outside_bytes,
                                  usage.total_bytes));
    return usage;
}
