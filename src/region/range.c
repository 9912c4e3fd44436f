#include "region/range.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

vrl_status range_open(account *owner, uint64_t bytes, range **out)
{
    range *self = malloc(sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    device_address start;
    vrl_status status = owner->device->ops->reserve(owner->device, bytes, &start);
    if (status != VRL_OK) {
        free(self);
        return status;
    }
    *self = (range){.account = owner, .start = start, .end = start + bytes, .next = owner->ranges};
    *out = owner->ranges = self;
    return VRL_OK;
}

void range_close(range *self, timeline *users, uint64_t tick)
{
    span_release((span){self, self->start, self->end}, users, tick);
    self->is_closed = true;
}

size_t range_search(const range *self, device_address address)
{
    size_t low = 0;
    for (size_t high = self->mappings.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (self->mappings.items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool span_is_vacant(span where)
{
    size_t at = range_search(where.range, where.start);
    return at == where.range->mappings.count || where.range->mappings.items[at].start >= where.end;
}

static vrl_status unmap_leaving(span where, bool is_final);

/* A rollback that could not unmap has left its mapping at addresses that count as free. */
static vrl_status clear_leftovers(span where)
{
    range *self = where.range;
    if (span_is_vacant(where))
        return VRL_OK;
    size_t first = range_search(self, where.start);
    size_t last = first;
    while (last + 1 < self->mappings.count && self->mappings.items[last + 1].start < where.end)
        last++;
    return unmap_leaving(
        (span){self, self->mappings.items[first].start, self->mappings.items[last].end}, false);
}

static vrl_status map(range *self, device_address start, segment *backing)
{
    account *owner = self->account;
    vrl_device *device = owner->device;
    uint64_t bytes = backing->memory.bytes;
    if (!array_make_room(&self->mappings.items, &self->mappings.capacity, self->mappings.count,
                         sizeof(mapping)))
        return FAIL_HOST_OOM();
    vrl_status status = clear_leftovers((span){self, start, start + bytes});
    if (status == VRL_OK)
        status = device->ops->map(device, start, backing->memory);
    if (status != VRL_OK)
        return status;
    for (size_t i = 0; i < owner->peers.count && status == VRL_OK; i++)
        status = device->ops->allow(device, start, bytes, owner->peers.items[i]);
    if (status != VRL_OK) {
        device->ops->unmap(device, start, bytes);
        return status;
    }
    size_t at = range_search(self, start);
    mapping *slot = &self->mappings.items[at];
    memmove(slot + 1, slot, (self->mappings.count++ - at) * sizeof *slot);
    *slot = (mapping){.start = start, .end = start + bytes, .segment = backing};
    backing->mappings++;
    owner->counts.maps++;
    return VRL_OK;
}

static vrl_status create(account *owner, uint64_t bytes, segment **out)
{
    segment *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    vrl_status status = owner->device->ops->create(owner->device, bytes, &self->memory);
    if (status != VRL_OK) {
        free(self);
        return status;
    }
    owner->counts.creates++;
    *out = self;
    return VRL_OK;
}

static void destroy(account *owner, segment *self)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    owner->device->ops->destroy(owner->device, self->memory);
    error_restore(cause);
    owner->counts.releases++;
    free(self);
}

/* All are created before any is mapped, so that running out of memory unmaps nothing. */
static vrl_status create_and_map(span where, uint64_t segment_bytes, segment **made, size_t count)
{
    account *owner = where.range->account;
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < count && status == VRL_OK; i++)
        status = create(owner, min_u64(segment_bytes, where.end - where.start - i * segment_bytes),
                        &made[i]);
    size_t mapped = 0;
    while (mapped < count && status == VRL_OK) {
        status = map(where.range, where.start + mapped * segment_bytes, made[mapped]);
        mapped += status == VRL_OK;
    }
    if (status == VRL_OK)
        return VRL_OK;
    for (size_t i = mapped; i < count && made[i]; i++)
        destroy(owner, made[i]);
    device_address mapped_end = where.start + mapped * segment_bytes;
    span_undo((span){where.range, where.start, mapped_end});
    account_refund(owner, where.end - mapped_end);
    return status;
}

vrl_status span_back(span where, uint64_t segment_bytes)
{
    account *owner = where.range->account;
    uint64_t bytes = where.end - where.start;
    size_t count = round_up(bytes, segment_bytes) / segment_bytes;
    vrl_status status = account_charge(owner, bytes);
    if (status != VRL_OK)
        return status;
    segment **made = calloc(count, sizeof(segment *));
    if (!made) {
        account_refund(owner, bytes);
        return FAIL_HOST_OOM();
    }
    status = create_and_map(where, segment_bytes, made, count);
    free(made);
    if (status == VRL_OK) {
        owner->created_bytes += bytes;
        owner->peak_held_bytes = max_u64(owner->peak_held_bytes, owner->held_bytes);
    }
    return status;
}

vrl_status range_alias(range *self, device_address start, const span *sources, size_t count)
{
    device_address to = start;
    for (const span *source = sources; source < sources + count; source++) {
        for (device_address from = source->start; from < source->end;) {
            segment *backing = range_mapping_at(source->range, from)->segment;
            vrl_status status = map(self, to, backing);
            if (status != VRL_OK) {
                span_undo((span){self, start, to});
                return status;
            }
            from += backing->memory.bytes;
            to += backing->memory.bytes;
        }
    }
    return VRL_OK;
}

void span_release(span where, timeline *users, uint64_t tick)
{
    range *self = where.range;
    self->account->is_tidy = false;
    for (size_t i = range_search(self, where.start); i < self->mappings.count; i++) {
        mapping *each = &self->mappings.items[i];
        if (each->start >= where.end)
            break;
        if (each->is_leaving)
            continue;
        each->is_leaving = true;
        each->timeline = timeline_hold(users);
        each->tick = tick;
        self->leaving_count++;
    }
}

/* Returns the bytes that the device got back. */
static uint64_t forget(range *self, const mapping *gone)
{
    self->account->counts.unmaps++;
    self->leaving_count--;
    timeline_drop(gone->timeline);
    if (--gone->segment->mappings)
        return 0;
    destroy(self->account, gone->segment);
    return gone->end - gone->start;
}

/* A mapping that the driver will not unmap stays, to be tried again, unless `is_final`. */
static vrl_status unmap_leaving(span where, bool is_final)
{
    range *self = where.range;
    vrl_device *device = self->account->device;
    vrl_status status = VRL_OK;
    uint64_t returned_bytes = 0;
    size_t kept = 0;
    for (size_t i = 0; i < self->mappings.count; i++) {
        const mapping *each = &self->mappings.items[i];
        bool may_go = each->is_leaving && each->start >= where.start && each->end <= where.end &&
                      (is_final || timeline_has_passed(each->timeline, each->tick));
        if (may_go && status == VRL_OK)
            status = device->ops->unmap(device, each->start, each->end - each->start);
        if (may_go && (status == VRL_OK || is_final))
            returned_bytes += forget(self, each);
        else
            self->mappings.items[kept++] = *each;
    }
    self->mappings.count = kept;
    account_refund(self->account, returned_bytes);
    return status;
}

void span_undo(span where)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    span_release(where, NULL, 0);
    unmap_leaving(where, false);
    error_restore(cause);
}

static vrl_status poll_users(const range *self)
{
    const timeline *polled = NULL;
    vrl_status status = VRL_OK;
    for (size_t i = 0; i < self->mappings.count && status == VRL_OK; i++) {
        const mapping *each = &self->mappings.items[i];
        if (each->timeline != polled && !timeline_has_passed(each->timeline, each->tick)) {
            status = timeline_poll(each->timeline);
            polled = each->timeline;
        }
    }
    return status;
}

static void unlink_range(range **link)
{
    range *self = *link;
    vrl_device *device = self->account->device;
    *link = self->next;
    device->ops->unreserve(device, self->start, self->end - self->start);
    free(self->mappings.items);
    free(self);
}

vrl_status ranges_collect(account *owner, bool *out_is_pending)
{
    *out_is_pending = false;
    if (owner->is_tidy)
        return VRL_OK;
    for (range **link = &owner->ranges; *link;) {
        range *self = *link;
        if (self->leaving_count) {
            vrl_status status = poll_users(self);
            if (status == VRL_OK)
                status = unmap_leaving((span){self, self->start, self->end}, false);
            if (status != VRL_OK)
                return status;
            *out_is_pending |= self->leaving_count > 0;
        }
        if (self->is_closed && self->mappings.count == 0)
            unlink_range(link);
        else
            link = &self->next;
    }
    owner->is_tidy = !*out_is_pending;
    return VRL_OK;
}

vrl_status ranges_allow_peer(account *owner, vrl_device *peer)
{
    vrl_device *device = owner->device;
    bool is_allowed = strcmp(device->uuid, peer->uuid) == 0;
    for (size_t i = 0; i < owner->peers.count; i++)
        is_allowed |= strcmp(owner->peers.items[i]->uuid, peer->uuid) == 0;
    if (is_allowed)
        return VRL_OK;
    if (device->is_host || peer->is_host)
        return FAIL(VRL_E_UNSUPPORTED, "peer access is between cards, and the host device is none");
    vrl_status status = device->ops->check_peer(device, peer);
    for (const range *self = owner->ranges; self; self = self->next) {
        for (size_t i = 0; i < self->mappings.count && status == VRL_OK; i++) {
            const mapping *each = &self->mappings.items[i];
            status = device->ops->allow(device, each->start, each->end - each->start, peer);
        }
    }
    return status == VRL_OK && !ARRAY_PUSH(&owner->peers, peer) ? FAIL_HOST_OOM() : status;
}

void ranges_destroy(account *owner)
{
    vrl_device *device = owner->device;
    if (device->streams && owner->held_bytes) {
        device->streams->finish_all(device);
        for (size_t i = 0; i < owner->peers.count; i++)
            device->streams->finish_all(owner->peers.items[i]);
    }
    while (owner->ranges) {
        range *self = owner->ranges;
        range_close(self, NULL, 0);
        unmap_leaving((span){self, self->start, self->end}, true);
        unlink_range(&owner->ranges);
    }
    free(owner->peers.items);
    bulletin_close(&owner->bulletin);
}
