/* Records in a row, as a folder's holders and waiters. Another user can write any of them, and no
 * such set may crash a reader or get a claim past the capacity. */
#include "fuzz.h"

#include "ledger/explain.h"
#include "ledger/listing.h"
#include "ledger/record.h"

#define MOST_CLAIMS 8
#define NOW_NS (1000 * SECOND)
#define CAPACITY_BYTES (10 * GIB)

static int by_rank(const void *a, const void *b)
{
    return rank_compare(&(*(claim *const *)a)->rank, &(*(claim *const *)b)->rank);
}

static size_t decode_all(const char *input, size_t bytes, claim *out[MOST_CLAIMS])
{
    unsigned char *records = (unsigned char *)copy_of(input, bytes);
    size_t count = 0;
    for (size_t at = 0, length;
         count < MOST_CLAIMS && (length = seal_record(records + at, bytes - at)); at += length)
        count += record_decode(records + at, length, &out[count]) == VRL_OK;
    free(records);
    qsort(out, count, sizeof(claim *), by_rank);
    return count;
}

/* An odd PID makes it a waiter, and the keeper's stands for the file's owner. */
static void add_claim(scan *claims, claim *each)
{
    each->uid = (int64_t)(each->keeper_pid % 2);
    if (each->pid % 2)
        CHECK(ARRAY_PUSH(&claims->waiters, (queue_entry){claim_name_of(each, true), each, true}));
    else
        CHECK(ARRAY_PUSH(&claims->holders, each));
}

static void check_listing(survey *view, bool of_waiters)
{
    vrl_listing *listing;
    CHECK(listing_make(view, view->ledger->cards[0].key, of_waiters, &listing) == VRL_OK);
    for (size_t i = 0; i < vrl_listing_count(listing); i++) {
        const vrl_reservation *row = vrl_listing_at(listing, i);
        CHECK((row->state == VRL_LEASE_WAITING) == of_waiters);
        CHECK(row->id <= UINT64_C(1) << 53);
        CHECK(row->target_bytes <= row->ceiling_bytes);
        CHECK(row->budget_bytes <= VRL_MAX_BYTES && row->held_bytes <= VRL_MAX_BYTES);
    }
    vrl_listing_free(listing);
}

static void check_newcomer(survey *view, uint64_t flags)
{
    claim *wish = claim_new(1);
    CHECK(wish);
    *wish = (claim){.rank = {0, NOW_NS, (UINT64_C(1) << 53) + 1},
                    .flags = flags,
                    .need = 1,
                    .floor_bytes = flags ? 2 * GIB : 0,
                    .ceiling_bytes = flags ? 6 * GIB : 0,
                    .count = 1};
    wish->cards[0] = view->ledger->cards[0];
    wish->cards[0].budget_bytes = 2 * GIB;
    books in = survey_books(view);
    verdict result;
    CHECK(policy_decide(&in, wish, &result) == VRL_OK);
    if (result.chosen) {
        CHECK(survey_usage(view, 0).reserved_bytes + 2 * GIB <= CAPACITY_BYTES);
    } else {
        char words[EXPLANATION_BYTES];
        explain(view, wish, &result, false, words);
        CHECK(*words && is_printable(words));
        policy_lookout(&in, wish);
    }
    uint64_t target_bytes = 0;
    CHECK(!flags || policy_target(&in, wish, &target_bytes) == VRL_OK);
    CHECK(target_bytes >= wish->floor_bytes && target_bytes <= wish->ceiling_bytes);
    free(wish);
}

void fuzz(const char *input, size_t bytes)
{
    vrl_ledger ledger = {.settings = settings_default(),
                         .count = 1,
                         .cards = {{.uuid = "card",
                                    .key = card_key("card", 0),
                                    .total_bytes = CAPACITY_BYTES,
                                    .capacity_bytes = CAPACITY_BYTES,
                                    .quota_bytes = CAPACITY_BYTES}}};
    survey view = survey_make(&ledger);
    view.scan = (scan){.folder_fd = -1, .now_ns = NOW_NS};
    claim *claims[MOST_CLAIMS];
    size_t count = decode_all(input, bytes, claims);
    for (size_t i = 0; i < count; i++)
        add_claim(&view.scan, claims[i]);
    check_listing(&view, false);
    check_listing(&view, true);
    check_newcomer(&view, 0);
    check_newcomer(&view, CLAIM_ELASTIC);
    survey_free(&view);
}
