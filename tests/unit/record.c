/* The stored format. */
#include "support.h"

#include "base/hash.h"
#include "base/text.h"
#include "ledger/lease/job.h"
#include "ledger/store/keep_free.h"
#include "ledger/store/record.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* As format 1 first wrote the sample below, in the folder /ledger. Every release must read it. */
static const char format_1_name[] = "lease.1234567890.-5.1000.10737418241.b5fa82d168ef7dd9";
static const char format_1_job[] =
    "2f6c6564676572:56524d4c01001a01c66991d1abbe505602fbffffffd202964900000000e803000000000000050"
    "00000000000000b000000000000000c000000000000000d000000000000000e000000000000000f0000000000000"
    "01000000000000000110000000000000012000000000000001300000000000000140000000000000002000000000"
    "0000008747261696e20ff0a054750552d61000000000000000015000000000000001600000000000000170000000"
    "00000000000008002000000180000000000000019000000000000001a00000000000000054750552d62010000000"
    "00000001500000000000000160000000000000017000000000000000100008002000000180000000000000019000"
    "000000000001a00000000000000,";

static lease_record *sample(void)
{
    lease_record *self = lease_new(2);
    *self = (lease_record){.rank = {.priority = -5, .arrival_ns = 1000, .id = 1234567890},
                           .flags = LEASE_SERVICE | LEASE_COUNTED,
                           .pid = 11,
                           .owner_pid = 12,
                           .pid_namespace = 13,
                           .lease_ns = 14,
                           .expiry_ns = 15,
                           .heartbeat_ns = 16,
                           .first_since_ns = 17,
                           .crowded_since_ns = 18,
                           .start_unix_ns = 19,
                           .expiry_unix_ns = 20,
                           .need = 2,
                           .task = "train \xff\n",
                           .count = 2};
    for (unsigned i = 0; i < 2; i++) {
        self->cards[i] = (lease_card){.parent_id = i,
                                      .total_bytes = 21,
                                      .capacity_bytes = 22,
                                      .quota_bytes = 23,
                                      .min_bytes = 10 * GIB + i,
                                      .max_bytes = 10 * GIB + i,
                                      .charge_bytes = 10 * GIB + i,
                                      .pending_bytes = 24,
                                      .reported_bytes = 25,
                                      .outside_bytes = 26};
        text_copy(self->cards[i].uuid, DEVICE_UUID_BYTES, i ? "GPU-b" : "GPU-a");
        self->cards[i].key = card_key(self->cards[i].uuid, i);
    }
    return self;
}

static void format_1_reads_whole(void **state)
{
    (void)state;
    lease_record *expected = sample();
    job_chain chain;
    assert_ok(job_chain_parse(format_1_job, &chain));
    assert_int_equal(chain.count, 1);
    assert_string_equal(chain.items[0].folder, "/ledger");
    const lease_record *read = chain.items[0].record;
    assert_int_equal(rank_compare(&read->rank, &expected->rank), 0);
    assert_memory_equal(&read->flags, &expected->flags,
                        offsetof(lease_record, uid) - offsetof(lease_record, flags));
    for (unsigned i = 0; i < 2; i++)
        assert_memory_equal(&read->cards[i], &expected->cards[i], offsetof(lease_card, key) + 4);

    lease_name name = lease_name_of(read, false);
    assert_string_equal(RECORD_NAME(&name), format_1_name);
    assert_true(record_name_parse(format_1_name, &name));
    assert_string_equal(RECORD_NAME(&name), format_1_name);
    job_chain_free(&chain);
    free(expected);
}

static void an_elastic_lease_and_a_keep_free_setting_read_whole(void **state)
{
    (void)state;
    lease_record *self = sample();
    lease_record *read;
    unsigned char bytes[RECORD_BODY_BYTES];
    size_t rigid_length = record_encode(self, bytes);
    size_t extension_bytes = 1 + 4 * 8 + 4 + 8;
    self->gives_way = GIVES_WAY_BY_SHRINKING;
    self->cards[0].min_bytes = 27;
    self->cards[0].max_bytes = 28;
    self->step_bytes = 29;
    self->asked_since_ns = 30;
    assert_int_equal(record_encode(self, bytes), rigid_length + 32);
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(bytes[rigid_length - extension_bytes + 8 * i], 27 + i);
    assert_ok(record_decode(bytes, sizeof bytes, &read));
    assert_true(lease_shrinks(read) && read->cards[0].min_bytes == 27 &&
                read->cards[0].max_bytes == 28 && read->step_bytes == 29 &&
                read->asked_since_ns == 30);
    free(read);
    self->cards[0].min_bytes = 29;
    assert_status(record_decode(bytes, record_encode(self, bytes), &read), VRL_E_INVALID);
    free(self);

    keep_free kept;
    assert_true(keep_name_parse("keep.1.77.8589934592.5.1798000000000000000.b5fa82d1", &kept));
    assert_true(kept.key == 0xb5fa82d1 && kept.bytes == 8 * GIB && kept.outside_bytes == 5 &&
                kept.expiry_unix_ns == 1798000000 * SECOND);
    assert_false(keep_name_parse("keep.2.77.1.5.0.b5fa82d1", &kept));
    assert_false(keep_name_parse("keep.1.77.99999999999999999.5.0.b5fa82d1", &kept));
    assert_false(keep_name_parse("keep.1.77.1", &kept));
}

static void every_setting_of_a_job_reads_back(void **state)
{
    (void)state;
    static const uint64_t limits[][2] = {{10 * GIB, 10 * GIB}, {GIB, 20 * GIB}, {22, NO_LIMIT}};
    for (unsigned i = 0; i < 3 * 2 * 3; i++) {
        lease_record *self = sample();
        lease_record *read;
        unsigned char bytes[RECORD_BODY_BYTES];
        self->gives_way = i % 2 ? GIVES_WAY_WHEN_IDLE : GIVES_WAY_BY_SWAPPING;
        self->state = (lease_state)(i / 2 % 3);
        self->granted_ns = 31;
        self->queued_ns = 32;
        self->retry_ns = 33;
        self->stays = VRL_STAYS_MANAGED;
        for (lease_card *card = self->cards; card < self->cards + 2; card++) {
            card->charge_bytes = card->min_bytes = limits[i / 6][0];
            card->max_bytes = limits[i / 6][1];
            card->fixed_bytes = 34;
            card->swapped_bytes = 35;
            card->ram_bytes = 36 * MIB;
            card->disk_bytes = 37 * GIB;
            card->staying_bytes = 38 * MIB;
        }
        assert_ok(record_decode(bytes, record_encode(self, bytes), &read));
        assert_memory_equal(&read->flags, &self->flags,
                            offsetof(lease_record, uid) - offsetof(lease_record, flags));
        assert_memory_equal(&read->cards[1], &self->cards[1], offsetof(lease_card, key));
        assert_true(read->stays == VRL_STAYS_MANAGED && read->cards[1].disk_bytes == 37 * GIB);
        free(read);
        free(self);
    }
}

static void the_figures_of_a_batch_job_with_no_size_read_back(void **state)
{
    (void)state;
    lease_record *self = sample();
    lease_record *read;
    unsigned char bytes[RECORD_BODY_BYTES];
    self->gives_way = GIVES_WAY_IN_TURNS;
    self->flags |= LEASE_HAS_CACHE | LEASE_BATCH;
    self->estimate_bytes = 52;
    lease_set_priority(self, -53);
    self->clock = (turn_clock){41, 42, 43, 1, 44, 45, 46, 47};
    self->host_bytes = 48;
    self->paused_ns = 49;
    self->switching_ns = 50;
    self->switch_count = 51;
    for (unsigned i = 0; i < 2; i++) {
        self->cards[i].charge_bytes = self->cards[i].min_bytes = GIB;
        self->cards[i].max_bytes = self->cards[i].total_bytes = (16 + i) * GIB;
    }
    assert_ok(record_decode(bytes, record_encode(self, bytes), &read));
    assert_memory_equal(&read->flags, &self->flags,
                        offsetof(lease_record, uid) - offsetof(lease_record, flags));
    for (unsigned i = 0; i < 2; i++)
        assert_int_equal(read->cards[i].max_bytes, (16 + i) * GIB);
    assert_int_equal(read->estimate_bytes, 52);
    assert_int_equal(read->rank.priority, -53);
    assert_int_equal(lease_named_rank(read).priority, lease_named_rank(self).priority);
    free(read);
    free(self);
}

static void any_flipped_bit_or_cut_is_found(void **state)
{
    (void)state;
    lease_record *self = sample();
    lease_record *read;
    unsigned char bytes[RECORD_BODY_BYTES] = {0};
    size_t length = record_encode(self, bytes);
    assert_ok(record_decode(bytes, length, &read));
    free(read);
    for (size_t bit = 0; bit < 8 * length; bit++) {
        bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
        assert_status(record_decode(bytes, sizeof bytes, &read), VRL_E_INVALID);
        bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
    }
    for (size_t cut = 0; cut < length; cut++)
        assert_status(record_decode(bytes, cut, &read), VRL_E_INVALID);
    free(self);
}

static void impossible_figures_are_refused_despite_a_good_checksum(void **state)
{
    (void)state;
    for (int fault = 0; fault < 3; fault++) {
        lease_record *self = sample();
        lease_record *read;
        unsigned char bytes[RECORD_BODY_BYTES];
        self->cards[0].charge_bytes = fault == 0 ? UINT64_MAX : 1;
        self->need = fault == 1 ? 3 : 1;
        self->count = fault == 2 ? 0 : 2;
        assert_status(record_decode(bytes, record_encode(self, bytes), &read), VRL_E_INVALID);
        free(self);
    }
}

static void a_text_with_a_nul_is_refused_and_not_cut_short(void **state)
{
    (void)state;
    char job[sizeof format_1_job];
    job_chain chain;
    for (size_t digit = 0; digit < 2 * strlen("/ledger"); digit += 2) {
        memcpy(job, format_1_job, sizeof job);
        memset(job + digit, '0', 2);
        assert_status(job_chain_parse(job, &chain), VRL_E_INVALID);
        job_chain_free(&chain);
    }

    lease_record *self = sample();
    const char *texts[] = {self->task, self->cards[1].uuid};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        lease_record *read;
        unsigned char bytes[RECORD_BODY_BYTES];
        size_t length = record_encode(self, bytes);
        memset(memmem(bytes, length, texts[i], strlen(texts[i])), 0, 1);
        uint64_t checksum = htole64(hash_bytes(bytes + 16, length - 16, 1));
        memcpy(bytes + 8, &checksum, sizeof checksum);
        assert_status(record_decode(bytes, length, &read), VRL_E_INVALID);
    }
    free(self);
}

static void foreign_names_are_not_records(void **state)
{
    (void)state;
    static const char *const names[] = {"lease.",
                                        "lease.1.0.1.1.",
                                        "lease.01.0.1.1.0123abcd",
                                        "lease.1.-0.1.1.0123abcd",
                                        "lease.1.0.1.1.0123abc",
                                        "lease.1.0.1.1.0123abcd~",
                                        "wait.1.0.1.99999999999999999999999.0123abcd",
                                        "wait.1.1000001.1.1.0123abcd",
                                        "bell.1"};
    lease_name name;
    assert_true(record_name_parse("lease.1.0.1.1.0123abcd", &name));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_false(record_name_parse(names[i], &name));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(format_1_reads_whole),
        cmocka_unit_test(an_elastic_lease_and_a_keep_free_setting_read_whole),
        cmocka_unit_test(every_setting_of_a_job_reads_back),
        cmocka_unit_test(the_figures_of_a_batch_job_with_no_size_read_back),
        cmocka_unit_test(any_flipped_bit_or_cut_is_found),
        cmocka_unit_test(impossible_figures_are_refused_despite_a_good_checksum),
        cmocka_unit_test(a_text_with_a_nul_is_refused_and_not_cut_short),
        cmocka_unit_test(foreign_names_are_not_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
