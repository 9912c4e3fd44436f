/* The table of segments, and its validator. */
#include "support.h"

#include "vmm/table.h"

#include <string.h>

/* Two segments. The first is mapped twice, around the second. */
typedef struct sample {
    segment_table table;
    segment segments[2];
    mapping mappings[3];
} sample;

static void fill_sample(sample *self)
{
    *self = (sample){0};
    table_add_segment(&self->table, &self->segments[0], 7);
    table_add_segment(&self->table, &self->segments[1], 0);
    for (size_t i = 0; i < 3; i++) {
        self->mappings[i] = (mapping){
            .start = 100 + 20 * i, .end = 110 + 20 * i, .segment = &self->segments[i % 2]};
        table_add_mapping(&self->table, &self->mappings[i]);
    }
    assert_null(table_validate(&self->table));
}

static void mappings_are_found_by_overlap_and_segments_by_handle(void **state)
{
    (void)state;
    sample own;
    fill_sample(&own);
    assert_ptr_equal(table_find_mapping(&own.table, 0, UINT64_MAX), &own.mappings[0]);
    assert_ptr_equal(table_find_mapping(&own.table, 109, 200), &own.mappings[0]);
    assert_ptr_equal(table_find_mapping(&own.table, 110, 121), &own.mappings[1]);
    assert_null(table_find_mapping(&own.table, 110, 120));
    assert_null(table_find_mapping(&own.table, 105, 105));
    assert_null(table_find_mapping(&own.table, UINT64_MAX, 0));

    assert_ptr_equal(table_find_segment(&own.table, 7), &own.segments[0]);
    assert_null(table_find_segment(&own.table, 0));
    table_set_handle(&own.table, &own.segments[0], 9);
    assert_null(table_find_segment(&own.table, 7));
    assert_ptr_equal(table_find_segment(&own.table, 9), &own.segments[0]);
}

static void a_segment_is_used_until_its_last_handle_and_alias_have_gone(void **state)
{
    (void)state;
    sample own;
    fill_sample(&own);
    own.segments[0].handles--;
    table_remove_mapping(&own.table, &own.mappings[2]);
    assert_false(segment_is_unused(&own.segments[0]));
    table_remove_mapping(&own.table, &own.mappings[0]);
    assert_true(segment_is_unused(&own.segments[0]));
    assert_non_null(strstr(table_validate(&own.table), "not released"));
    table_remove_segment(&own.table, &own.segments[0]);
    assert_null(table_validate(&own.table));
}

#define ASSERT_FAULT(words, ...)                                                                   \
    do {                                                                                           \
        fill_sample(&own);                                                                         \
        __VA_ARGS__;                                                                               \
        assert_non_null(table_validate(&own.table));                                               \
        assert_non_null(strstr(table_validate(&own.table), words));                                \
    } while (0)

static void the_validator_names_each_broken_invariant(void **state)
{
    (void)state;
    sample own;
    segment *second = &own.segments[1];
    ASSERT_FAULT("overlaps", own.mappings[1].start = 109);
    ASSERT_FAULT("empty", own.mappings[1].start = 130);
    ASSERT_FAULT("another's mapping", own.mappings[0].segment = second);
    ASSERT_FAULT("no segment lists", LIST_REMOVE(&own.mappings[1], aliases));
    ASSERT_FAULT("nowhere", second->state = SEGMENT_IN_TRANSIT);
    ASSERT_FAULT("must stay", second->state = SEGMENT_IN_TRANSIT, second->pieces = (void *)&own);
    ASSERT_FAULT("suspended", own.mappings[1].state = MAPPING_SUSPENDED);
    ASSERT_FAULT("suspended", second->state = SEGMENT_SWAPPED, second->pieces = (void *)&own,
                 second->is_movable = true);
    ASSERT_FAULT("not leaving", own.mappings[1].timeline = (struct timeline *)&own);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mappings_are_found_by_overlap_and_segments_by_handle),
        cmocka_unit_test(a_segment_is_used_until_its_last_handle_and_alias_have_gone),
        cmocka_unit_test(the_validator_names_each_broken_invariant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
