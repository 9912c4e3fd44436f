#include "vmm/table.h"

#include "base/invariant.h"

#define RECORDS_CHECKED_PER_CHANGE 16

static void count_change(segment_table *self, int added_records)
{
    self->record_count += added_records;
    self->unchecked_changes++;
}

void table_add_segment(segment_table *self, segment *added, uint64_t handle)
{
    added->handles = 1;
    tree_add(&self->segments, &added->node, (tree_key){handle, (uintptr_t)added});
    count_change(self, 1);
}

void table_set_handle(segment_table *self, segment *changed, uint64_t handle)
{
    tree_remove(&self->segments, &changed->node);
    tree_add(&self->segments, &changed->node, (tree_key){handle, (uintptr_t)changed});
    count_change(self, 0);
}

void table_remove_segment(segment_table *self, segment *removed)
{
    CHECK_INVARIANT(segment_is_unused(removed));
    tree_remove(&self->segments, &removed->node);
    count_change(self, -1);
}

segment *table_find_segment(const segment_table *self, uint64_t handle)
{
    segment *found = (segment *)tree_from(&self->segments, (tree_key){handle, 0});
    return handle && found && segment_handle(found) == handle ? found : NULL;
}

segment *table_next_segment(const segment_table *self, const segment *previous)
{
    tree_key from = {0};
    if (previous)
        from = (tree_key){segment_handle(previous), previous->node.key.minor + 1};
    return (segment *)tree_from(&self->segments, from);
}

void table_add_mapping(segment_table *self, mapping *added)
{
    CHECK_INVARIANT(!table_find_mapping(self, added->start, added->end));
    tree_add(&self->mappings, &added->node, (tree_key){added->end, 0});
    LIST_INSERT_HEAD(&added->segment->mappings, added, aliases);
    count_change(self, 1);
}

void table_remove_mapping(segment_table *self, mapping *removed)
{
    tree_remove(&self->mappings, &removed->node);
    LIST_REMOVE(removed, aliases);
    count_change(self, -1);
}

mapping *table_find_mapping(const segment_table *self, device_address start, device_address end)
{
    mapping *found = (mapping *)tree_from(&self->mappings, (tree_key){start, 1});
    return found && start < end && found->start < end ? found : NULL;
}

static const char *validate_mapping(const segment_table *self, const segment *owner,
                                    const mapping *each)
{
    if (each->start >= each->end || table_find_mapping(self, each->start, each->end) != each)
        return "a mapping is empty, overlaps another, or is not in the table";
    if (each->segment != owner)
        return "a segment lists another's mapping";
    if (owner->state != SEGMENT_IN_TRANSIT &&
        (each->state == MAPPING_SUSPENDED) != (owner->state == SEGMENT_SWAPPED))
        return "a mapping is suspended and its segment resident, or the reverse";
    if (each->timeline && each->state != MAPPING_LEAVING)
        return "a mapping waits for a timeline, but is not leaving";
    return NULL;
}

static const char *validate_segment(const segment *each)
{
    if (segment_is_unused(each))
        return "an unused segment was not released";
    if (each->state != SEGMENT_RESIDENT && !each->pieces)
        return "a segment's bytes are nowhere";
    if (each->state != SEGMENT_RESIDENT && (!each->is_movable || each->stays))
        return "a segment that must stay has moved";
    return NULL;
}

const char *table_validate(const segment_table *self)
{
    const char *fault = NULL;
    size_t listed = 0;
    for (const segment *owner = NULL; !fault && (owner = table_next_segment(self, owner));) {
        fault = validate_segment(owner);
        listed++;
        for (const mapping *each = LIST_FIRST(&owner->mappings); each && !fault;
             each = LIST_NEXT(each, aliases), listed++)
            fault = validate_mapping(self, owner, each);
    }
    return fault || listed == self->record_count ? fault : "no segment lists a mapping";
}

void table_check(segment_table *self)
{
    if ((self->unchecked_changes + 1) * RECORDS_CHECKED_PER_CHANGE < self->record_count)
        return;
    self->unchecked_changes = 0;
    CHECK_INVARIANT(table_validate(self) == NULL);
}

bool access_list_set(access_list *self, cu_access access)
{
    for (size_t i = 0; i < self->count; i++) {
        cu_access *known = &self->items[i];
        if (known->location.type == access.location.type &&
            known->location.id == access.location.id) {
            *known = access;
            return true;
        }
    }
    return ARRAY_PUSH(self, access);
}
